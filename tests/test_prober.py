"""The prober's rounds, driven by hand with a clock and a wire of the test's."""

import types

import fixtures
import testtools

from l3_route_agent.agent.nexthops import prober
from l3_route_agent.model.candidates import Candidate, in_tiers
from l3_route_agent.model.health import Health
from l3_route_agent.model.kernel import Leg
from l3_route_agent.model.router import FixedIp
from l3_route_agent.plan.choice import choose_legs

DEVICE, SOURCE, ROUND = "qr-00000000-00", FixedIp(bytes([10, 0, 0, 1]), 8), 0.2
A, B = LEGS = tuple(Leg(DEVICE, bytes([10, 0, 0, n])) for n in (2, 3))


class ProberTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.clock, self.sent, self.silent = 0.0, {}, set()
        self.members = list(LEGS)
        self.candidates = in_tiers(Candidate(1, leg) for leg in LEGS)
        self.patch(prober, "time", types.SimpleNamespace(monotonic=lambda: self.clock))
        self.patch(prober, "entrypoints", self)
        self.patch(prober, "Timers", lambda _: self)
        self.prober = prober.Prober(dead_after=2, rejoin_after=5)

    def call_later(self, _delay, call):
        self.next_round = call

    def send_probes(self, probes, _keep):
        self.sent, self.sent_at = probes, self.clock

    def collect_answers(self):
        return {
            wire: {
                target: b"mac" + target[1:]
                for _, target, _ in probes
                if target not in self.silent
            }
            for wire, probes in self.sent.items()
        }

    def run_rounds(self, count, seconds=ROUND):
        for _ in range(count):
            self.clock += seconds
            self.next_round()

    def watch(self, *legs):
        peers = {A: [B], B: [A]}
        self.prober.watch("ns", dict.fromkeys(legs, SOURCE), peers, self.steer)
        self.prober.note_working("ns", [DEVICE])

    def steer(self, _changes):
        latest_health = self.prober.latest_health("ns")
        self.members = list(
            choose_legs(
                self.candidates,
                self.members,
                lambda x: latest_health.get(x, Health.UNKNOWN),
            )
        )

    def start(self, offset):
        """Both legs are up, and are probed `offset` rounds apart."""
        self.silent, self.members = set(), list(LEGS)
        self.watch()
        self.watch(A)
        self.run_rounds(5 + offset)
        self.watch(A, B)
        self.run_rounds(10)

    def test_a_dead_leg_leaves_within_two_seconds_in_any_phase(self):
        for offset in range(5):
            for delay in range(5):
                self.start(offset)
                self.run_rounds(delay)
                self.silent = {B.nexthop}
                self.run_rounds(9)
                self.assertEqual([A], self.members)

    def assertOutagesMoveNothing(self, members):
        for offset in range(5):
            for rounds in (3, 5, 8, 12, 23, 40):
                self.start(offset)
                for silent, count in (({A.nexthop, B.nexthop}, rounds), (set(), 40)):
                    self.silent = silent
                    for _ in range(count):
                        self.run_rounds(1)
                        self.assertEqual(members, set(self.members), (offset, rounds))

    def test_an_outage_that_silences_all_legs_moves_none(self):
        self.assertOutagesMoveNothing(set(LEGS))

    def test_a_backup_takes_over_in_two_seconds_and_yields_after_the_hold(self):
        self.candidates = in_tiers([Candidate(1, A, 1), Candidate(2, B, 1)])
        for offset in range(5):
            self.start(offset)
            self.assertEqual([A], self.members)
            for silent, rounds, expected in (
                ({A.nexthop}, 9, B),
                (set(), 20, B),
                (set(), 15, A),
            ):
                self.silent = silent
                self.run_rounds(rounds)
                self.assertEqual([expected], self.members, (offset, rounds))

    def test_an_outage_that_silences_the_backup_too_moves_nothing(self):
        self.candidates = in_tiers([Candidate(1, A, 1), Candidate(2, B, 1)])
        self.assertOutagesMoveNothing({A})

    def test_a_starved_node_declares_nothing_dead(self):
        self.start(0)
        self.silent = {B.nexthop}
        self.run_rounds(50, seconds=1)
        self.assertEqual(Health.UP, self.prober.health("ns")[B])
        self.run_rounds(9)
        self.assertEqual(Health.DOWN, self.prober.health("ns")[B])

    def test_a_round_that_fails_is_logged_and_declares_nothing_dead(self):
        log = self.useFixture(fixtures.FakeLogger("l3_route_agent"))
        self.start(0)
        with fixtures.MockPatchObject(self, "send_probes", side_effect=OSError("gone")):
            self.run_rounds(50)
        self.assertRegex(log.output, "Cannot probe nexthops.*gone")
        self.assertEqual({Health.UP}, set(self.prober.health("ns").values()))
        self.silent = {B.nexthop}
        self.run_rounds(9)
        self.assertEqual([A], self.members)

    def test_a_port_that_is_not_wired_yet_is_not_probed(self):
        self.watch(A)
        self.prober.note_working("ns", [])
        self.run_rounds(20)
        self.assertEqual(
            ({}, {A: Health.UNKNOWN}), (self.sent, self.prober.health("ns"))
        )

    def test_a_lone_nexthop_is_probed_less_until_it_has_a_rival(self):
        lone = Leg(DEVICE, bytes([10, 0, 0, 9]))
        for delay in range(20):
            self.silent = set()
            self.watch()
            self.watch(lone)
            self.run_rounds(20 + delay)
            asked = 0
            for _ in range(100):
                self.run_rounds(1)
                asked += self.sent_at == self.clock
            self.assertEqual(5, asked)
            self.silent = {lone.nexthop}
            self.run_rounds(25)
            self.assertEqual({lone: Health.DOWN}, self.prober.health("ns"))

        self.silent = set()
        self.prober.watch("ns", {B: SOURCE}, {}, self.steer)
        self.run_rounds(10)
        self.silent = {B.nexthop}
        self.watch(A, B)
        self.run_rounds(9)
        self.assertEqual([A], self.members)

    def test_lone_nexthops_that_fall_due_together_delay_no_failover(self):
        lone = [Leg(DEVICE, bytes([10, 1, n // 256, n % 256])) for n in range(2400)]
        for delay in range(20):
            self.start(0)
            self.watch(A, B, *lone)
            self.run_rounds(25 + delay)
            self.silent = {B.nexthop}
            self.run_rounds(9)
            self.assertEqual([A], self.members, delay)

    def test_a_round_is_bounded_and_the_rest_wait_without_a_miss(self):
        self.watch(
            *(Leg(DEVICE, bytes([10, 1, n // 256, n % 256])) for n in range(4000))
        )
        for _ in range(40):
            self.run_rounds(1)
            self.assertLessEqual(sum(map(len, self.sent.values())), 500)
        self.assertEqual({Health.UP}, set(self.prober.health("ns").values()))

    def test_silent_nexthops_delay_no_failover_of_their_own_router_or_another(self):
        silent = [Leg(DEVICE, bytes([10, 1, n // 256, n % 256])) for n in range(15_000)]
        for namespace in ("other", "ns"):
            self.start(0)
            self.silent = {leg.nexthop for leg in silent}
            if namespace == "ns":
                self.watch(A, B, *silent)
            else:
                self.prober.watch(namespace, dict.fromkeys(silent, SOURCE), {}, len)
                self.prober.note_working(namespace, [DEVICE])
            self.run_rounds(10)
            self.silent.add(B.nexthop)
            self.run_rounds(9)
            self.assertEqual([A], self.members)
