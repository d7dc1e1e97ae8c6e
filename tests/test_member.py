"""What an HA router remembers of a drain, whichever news comes first."""

from unittest import mock

import fixtures
import testtools

from l3_route_agent.agent.ha.drain import Drain
from l3_route_agent.agent.ha.member import HaSettings, Member
from l3_route_agent.model.peers import Hello, Received, Uplink
from l3_route_agent.state import State
from tests import payloads


class DrainTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.state = State(self.useFixture(fixtures.TempDir()).path)
        self.state.occupy()
        self.addCleanup(self.state.leave)
        self.id = payloads.new_id()
        owner = mock.Mock(router_id=self.id, ha_priority=50, dead_nexthops=())
        owner.is_paused.return_value = False
        self.drain = Drain(self.state, 1)
        settings = HaSettings("here", 2, "", False)
        self.member = Member(owner, settings, self.drain, mock.Mock(), mock.Mock())
        self.member.is_active = True
        self.state.drained.add(self.id)
        self.step()

    def step(self, **peers_facts):
        self.drain.read()
        hellos = {bytes(5) + b"\1": Hello("there", is_ready=True, **peers_facts)}
        self.member.step(1, Received([], hellos, False), Uplink.UNKNOWN, 0)

    def undrain(self):
        self.state.drained.discard(self.id)
        for _ in range(2):
            self.step(is_active=not self.member.is_active)

    def test_a_role_comes_back_though_its_successor_spoke_before_our_pass(self):
        self.step(is_active=True)
        self.member.is_active = False
        self.undrain()
        self.assertTrue(self.drain.wants_back(self.id))

    def test_a_role_that_has_stayed_is_forgotten(self):
        self.undrain()
        self.assertEqual([], self.state.moved.ids())
