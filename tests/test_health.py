import random

import testtools

from l3_route_agent.model.health import ROUNDS_TO_DETECT, Health, Tracker

MAC, OTHER_MAC = b"aaaaaa", b"bbbbbb"


class Wire:
    """A nexthop at `mac`, or dead if that is None, and perhaps an ARP responder."""

    def __init__(self, responder=None):
        self.tracker = Tracker(hold=5)
        self.mac = MAC
        self.responder = responder
        self.round = 0
        self.sent = []
        self._outcome = ()

    def step(self, losing=False):
        self.round += 1
        for answer in self._outcome:
            self.tracker.conclude(self.round, answer)
        self._outcome = ()
        if self.tracker.due <= self.round:
            to = self.tracker.destination
            self.sent.append(to)
            answer = (
                (self.mac if to == self.mac else None)
                if to
                else (self.responder or self.mac)
            )
            self._outcome = (None if losing else answer,)
        return self.tracker.health

    def rounds_until(self, health):
        return next(n for n in range(1, 2000) if self.step() is health)


class TrackerTest(testtools.TestCase):
    def test_death_is_found_in_time_whenever_it_comes_and_whatever_ovs_answers(self):
        for responder in (None, MAC):
            for delay in range(12):
                wire = Wire(responder)
                wire.rounds_until(Health.UP)
                for _ in range(delay):
                    wire.step()
                wire.mac = None
                self.assertLess(wire.rounds_until(Health.DOWN), ROUNDS_TO_DETECT)
                self.assertEqual({Health.DOWN}, {wire.step() for _ in range(200)})

    def test_one_answer_proves_nothing(self):
        wire = Wire(responder=MAC)
        for _ in range(2):
            wire.step()
        wire.mac = None
        self.assertNotIn(Health.UP, {wire.step() for _ in range(30)})

    def test_an_address_that_moves_never_dies(self):
        wire = Wire()
        wire.rounds_until(Health.UP)
        wire.mac = OTHER_MAC
        self.assertEqual({Health.UP}, {wire.step() for _ in range(50)})

    def test_isolated_losses_are_no_death(self):
        chance, wire = random.Random(4), Wire()
        wire.rounds_until(Health.UP)
        for _ in range(100):
            losses = [True] * chance.randint(1, 2) + [False] * 12
            self.assertEqual({Health.UP}, set(map(wire.step, losses)))

    def test_each_death_doubles_the_wait_until_it_is_forgiven(self):
        wire = Wire()

        def probes_to_return():
            wire.mac = None
            wire.rounds_until(Health.DOWN)
            wire.step()
            wire.mac = MAC
            return round(wire.rounds_until(Health.UP) / 5)

        wire.rounds_until(Health.UP)
        self.assertEqual(
            [5, 10, 20, 40, 80, 80], [probes_to_return() for _ in range(6)]
        )
        for _ in range(1500):
            wire.step()
        self.assertEqual(5, probes_to_return())

    def test_a_nexthop_that_appears_later_is_not_held_back(self):
        wire = Wire()
        wire.mac = None
        wire.rounds_until(Health.DOWN)
        wire.mac = MAC
        self.assertLess(wire.rounds_until(Health.UP), 25)

    def test_rates_are_bounded_and_broadcasts_rare(self):
        for alive_at_first, alive, most, broadcasts in (
            (True, True, 200, 0),
            (True, False, 280, 70),
            (False, False, 70, 70),
        ):
            wire = Wire()
            wire.mac = MAC if alive_at_first else None
            wire.rounds_until(Health.UP if alive_at_first else Health.DOWN)
            wire.mac, wire.sent = MAC if alive else None, []
            for _ in range(1000):
                wire.step()
            self.assertLessEqual(len(wire.sent), most)
            self.assertLessEqual(wire.sent.count(b""), broadcasts)
