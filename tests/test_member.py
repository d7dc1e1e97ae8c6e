"""When a drain moves an HA router, and what the router remembers of its peers."""

from unittest import mock

import fixtures
import testtools

from l3_route_agent.agent.ha.drain import Drain
from l3_route_agent.agent.ha.member import HaSettings, Member
from l3_route_agent.model.peers import Hello, Received, Tunnels, Uplink
from l3_route_agent.model.succession import Progress
from l3_route_agent.state import State
from tests import payloads


class MemberTestCase(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.state = State(self.useFixture(fixtures.TempDir()).path)
        self.state.occupy()
        self.addCleanup(self.state.leave)
        self.router_id = payloads.new_id()
        owner = mock.Mock(router_id=self.router_id, ha_priority=50, dead_nexthops=())
        owner.is_paused.return_value = False
        self.owner, owner.tunnels = owner, Tunnels.ASKED
        self.drain = Drain(self.state, 1)
        settings = HaSettings("here", 2, "", False)
        self.member = Member(owner, settings, self.drain, mock.Mock(), mock.Mock())
        self.member.is_active = True
        self.state.drained.add(self.router_id)

    def step(self, now, own_uplink=Uplink.UNKNOWN, **peers_facts):
        self.drain.read()
        hellos = {bytes(5) + b"\1": Hello("there", is_ready=True, **peers_facts)}
        return self.member.step(now, Received([], hellos, False), own_uplink, 0)


class TunnelsTest(MemberTestCase):
    def progress(self, now, own_uplink=Uplink.UNKNOWN, **peers_facts):
        self.step(now, own_uplink, **peers_facts)
        return self.member.progress(now)

    def test_a_drain_waits_for_them_as_long_as_it_takes(self):
        for now in (1, 300):
            found = self.progress(now, tunnels=Tunnels.AWAITED)
            self.assertEqual((Progress.WAITING, None), found)
        self.assertEqual((Progress.MOVING, None), self.progress(301))

    def test_a_drain_is_stuck_while_the_standby_cannot_ask(self):
        progress, reason = self.progress(1, tunnels=Tunnels.CANNOT_ASK)
        self.assertEqual(Progress.STUCK, progress)
        self.assertIn("there cannot ask for its tunnels", reason)

    def test_only_a_move_to_a_better_uplink_does_not_wait(self):
        facts = {"own_uplink": Uplink.DOWN, "tunnels": Tunnels.AWAITED}
        for now, uplink, expected in (
            (1, Uplink.DOWN, Progress.WAITING),
            (10, Uplink.DOWN, Progress.WAITING),
            (11, Uplink.UP, Progress.WAITING),
            (20, Uplink.UP, Progress.MOVING),
        ):
            self.assertEqual(expected, self.progress(now, uplink=uplink, **facts)[0])

    def test_a_standby_tells_the_active_node_of_them(self):
        self.member.is_active, self.owner.tunnels = False, Tunnels.AWAITED
        ((_, hello),) = self.step(1, is_active=True)
        self.assertEqual(Tunnels.AWAITED, hello.tunnels)


class RivalTest(MemberTestCase):
    def test_a_rival_is_told_of_once(self):
        found = []
        for now, was_rival in enumerate((False, True, True), 1):
            self.step(now, was_rival=was_rival)
            found.append(self.member.take_rival())
        self.assertEqual([False, True, False], found)


class DrainTest(MemberTestCase):
    def setUp(self):
        super().setUp()
        self.step(1)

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
