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
        self.router_id = payloads.new_id()
        owner = mock.Mock(router_id=self.router_id, ha_priority=50, dead_nexthops=())
        owner.is_paused.return_value = False
        self.drain = Drain(self.state, 1)
        settings = HaSettings("here", 2, "", False)
        self.member = Member(owner, settings, self.drain, mock.Mock(), mock.Mock())
        self.member.is_active = True
        self.state.drained.add(self.router_id)
        self.step(1)

    def step(self, now, **peers_facts):
        self.drain.read()
        hellos = {bytes(5) + b"\1": Hello("there", is_ready=True, **peers_facts)}
        self.member.step(now, Received([], hellos, False), Uplink.UNKNOWN, 0)

    def test_a_role_comes_back_though_undrain_and_its_successor_preceded_our_pass(self):
        self.state.drained.discard(self.router_id)
        for now in (2, 3):
            self.step(now, is_active=True)
        self.member.is_active = False
        self.step(20, is_active=True)
        self.assertTrue(self.drain.wants_back(self.router_id))

    def test_no_return_holds_amid_a_handover(self):
        self.state.moved.discard(self.router_id)
        self.state.drained.discard(self.router_id)
        self.member.is_active = False
        self.step(2, is_active=True)
        self.assertEqual([], self.state.moved.ids())

    def test_a_role_that_has_stayed_is_forgotten(self):
        self.assertEqual([self.router_id], self.state.moved.ids())
        self.state.drained.discard(self.router_id)
        for now in (2, 20):
            self.step(now)
        self.assertEqual([], self.state.moved.ids())
