"""Adverts and hellos on the wire, and the check of a node's uplink."""

import random
import unittest

import msgpack

from l3_route_agent.dataplane import adverts, hellos
from l3_route_agent.model.peers import MOST_DEAD_NEXTHOPS, Hello, Uplink
from l3_route_agent.model.uplink_checks import UplinkChecks

# Router 5 at priority 50, from 169.254.192.7.
ADVERT = bytes.fromhex(
    "45c0002800010000ff7000 00a9fec007e00000122105320100020000a9fe0005 0000000000000000"
)
SOURCE = bytes([169, 254, 192, 9])


def sums_to_zero(data):
    total = sum(int.from_bytes(data[n : n + 2]) for n in range(0, len(data), 2))
    while total > 0xFFFF:
        total = (total & 0xFFFF) + (total >> 16)
    return total == 0xFFFF


class AdvertTest(unittest.TestCase):
    def test_priority_zero_changes_only_the_sender_and_the_priority(self):
        packet = adverts.priority_zero(ADVERT, SOURCE, "")
        self.assertEqual((50, 0), (adverts.priority(ADVERT), adverts.priority(packet)))
        self.assertEqual(SOURCE, packet[12:16])
        self.assertEqual(bytes([169, 254, 0, 5]), adverts.active_address(packet))
        # The version, the router's number, and then the interval and the password.
        for same in (slice(20, 22), slice(23, 26), slice(28, None)):
            self.assertEqual(ADVERT[same], packet[same])
        self.assertTrue(sums_to_zero(packet[:20]) and sums_to_zero(packet[20:]))

    def test_one_that_is_short_or_routed_is_not_read(self):
        self.assertEqual(ADVERT, adverts.read(ADVERT + bytes(6)))
        for length in range(len(ADVERT)):
            self.assertIsNone(adverts.read(ADVERT[:length]))
        self.assertIsNone(adverts.read(ADVERT[:8] + b"\xfe" + ADVERT[9:]))


class HelloTest(unittest.TestCase):
    def test_the_largest_fits_the_least_mtu(self):
        dead = tuple(n.to_bytes(16) for n in range(MOST_DEAD_NEXTHOPS))
        hello = Hello("h" * 64, True, uplink=2, dead_nexthops=dead)
        self.assertEqual(hello, hellos.decode(hellos.encode(hello)))
        self.assertLess(len(hellos.encode(hello)), 1280)

    def test_another_releases_fields_are_passed_over(self):
        data = b"l3ra" + msgpack.packb({"host": "a", "later": 1})
        self.assertEqual(Hello("a"), hellos.decode(data))

    def test_damage_raises_nothing(self):
        pick, whole = random.Random(1), hellos.encode(Hello("a", uplink=1))
        for _ in range(3000):
            data = bytearray(whole[: pick.randint(1, 2 * len(whole))])
            data[pick.randrange(len(data))] = pick.randrange(256)
            self.assertIsInstance(hellos.decode(bytes(data)), Hello | None)
        self.assertIsNone(hellos.decode(b"l3ra" + msgpack.packb({"priority": "x"})))


class UplinkTest(unittest.TestCase):
    KEY = "public", bytes([198, 18, 0, 1])

    def setUp(self):
        self.places = [(f"qrouter-{n}", f"qg-{n}") for n in range(500)]
        self.checks = UplinkChecks()
        self.checks.watch({self.KEY: [(place, b"mac") for place in self.places]})

    def run_rounds(self, count, answered):
        """Returns the verdicts, and how many probes were sent."""
        verdicts, sent = [], 0
        for _ in range(count):
            probes = self.checks.next_probes(0, at_once=False)
            sent += len(probes)
            answers = {p: {self.KEY[1]: b"router"} for p in probes if p in answered}
            self.checks.conclude(answers, ())
            verdicts.append(self.checks.verdict([self.KEY]))
        return verdicts, sent

    def test_500_routers_share_a_probe_in_five_rounds(self):
        self.run_rounds(5, self.places)
        self.assertEqual(([Uplink.UP] * 50, 10), self.run_rounds(50, self.places))

    def test_one_broken_port_is_no_lost_uplink(self):
        self.run_rounds(5, self.places)
        self.assertEqual({Uplink.UP}, set(self.run_rounds(50, self.places[1:])[0]))
        self.assertEqual(Uplink.DOWN, self.run_rounds(9, ())[0][-1])

    def test_answers_that_a_busy_switch_delays_are_no_lost_uplink(self):
        """A handover takes eight rounds of that verdict."""
        for delay in range(1, 10):
            self.setUp()
            self.run_rounds(5, self.places)
            asked, verdicts = [], ""
            for now in range(200):
                asked.append(self.checks.next_probes(now, at_once=False))
                late = asked[-1 - delay] if now >= delay else {}
                open_ = self.checks.places().keys() & late
                self.checks.conclude({p: {self.KEY[1]: b"router"} for p in open_}, ())
                verdicts += self.checks.verdict([self.KEY]).name[0]
            self.assertNotIn("D" * 8, verdicts, delay)

    def test_a_responder_to_broadcasts_hides_no_lost_uplink(self):
        for count in (1, 500):
            self.checks.watch({self.KEY: [(p, b"mac") for p in self.places[:count]]})
            self.run_rounds(20, self.places)
            for now in range(60):
                probes = self.checks.next_probes(now, at_once=False)
                found = (p for p, ((_, mac),) in probes.items() if not mac)
                self.checks.conclude({p: {self.KEY[1]: b"router"} for p in found}, ())
                if now > 12:
                    self.assertEqual(Uplink.DOWN, self.checks.verdict([self.KEY]))
