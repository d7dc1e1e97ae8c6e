"""A pass over the shares that have changed does what a whole pass would."""

import random

import testtools

from l3_route_agent.model import ip, placement
from l3_route_agent.model.kernel import Link, Rule
from l3_route_agent.model.parts import desire_parts
from l3_route_agent.model.router import Settings
from l3_route_agent.model.shares import can_change_in_part, merge_shares
from l3_route_agent.plan import steps
from tests import payloads
from tests.test_planner import Agent

SETTINGS = Settings(host="compute", agent_mode="dvr")
AGENT_PORT = payloads.port(9, "198.18.0.3/24")
ROUTERS = 4


def share(number, floating=(), coming=(), nexthops=(), pair=None):
    """The last three hold host numbers on the external network."""
    places = {n: {"host": "compute"} for n in floating}
    places |= {n: {"host": "elsewhere", "dest_host": "compute"} for n in coming}
    payload = payloads.router(
        payloads.port(1, "10.1.0.1/24"),
        gateway=payloads.port(9, "198.18.0.2/24"),
        floating_ips=[
            payloads.floating_ip(f"198.18.0.{n}", f"10.1.0.{n}") | place
            for n, place in places.items()
        ],
        routes=[payloads.route("172.16.0.0/16", f"198.18.0.{n}") for n in nexthops],
    )
    facts = {placement.VETH_PAIR_KEY: f"169.254.64.{2 * (pair or number)}"}
    payload = payloads.distributed(payload, "network") | {
        "id": f"{number:08}-0000-4000-8000-000000000000",
        placement.AGENT_PORTS_KEY: [AGENT_PORT],
        placement.NODE_KEY: facts,
    }
    return desire_parts(payload, SETTINGS).namespaces[-1]


def random_share(chance, number):
    """Now and then it has another router's address, as while one is being moved."""
    hosts = [*range(20 + 5 * number, 25 + 5 * number), *[99] * (chance.random() < 0.2)]
    first, second, *rest = chance.sample(hosts, len(hosts))
    return share(
        number,
        floating=[first, *rest[: chance.randrange(4)]],
        coming=[second] * chance.randrange(2),
        nexthops=chance.sample(range(10, 14), chance.randrange(3)),
        pair=number + ROUTERS * (chance.random() < 0.2),
    )


class Node(Agent):
    def __init__(self, narrows):
        super().__init__()
        self._narrows, self._shares = narrows, {}
        self.whole = merge_shares([], share(1))
        self.run(self.whole)
        self.partial_passes = 0

    def admit(self, *changed):
        """Returns the addresses that it announces."""
        for each in changed:
            self._shares[each.router.id] = each
            (pair,) = each.policy.veth_pairs
            link = Link(pair.device, bytes(6), 1500, True, 1500, b"\2" * 6)
            self.kernel.links[pair.device] = link
        newest = changed[-1]
        in_part = self._narrows and can_change_in_part(self.whole, newest)
        self.partial_passes += in_part
        self.whole = merge_shares(list(self._shares.values()), newest)
        return announced(
            self.run(merge_shares(changed, newest, True) if in_part else self.whole)
        )

    def holds(self):
        kernel = self.kernel
        return (
            set(kernel.routes),
            set(kernel.rules),
            kernel.addresses,
            kernel.neighbours,
        )

    def set_wired(self, wired):
        self.kernel.rows = {
            name: row._replace(wired=wired) for name, row in self.kernel.rows.items()
        }


def announced(taken):
    steps_ = (each for each in taken if isinstance(each, steps.Announce))
    return {ip.show(each.address) for step in steps_ for each in step.addresses}


class PartialPassTest(testtools.TestCase):
    def test_it_equals_a_whole_pass(self):
        partial_passes = 0
        for seed in range(60):
            chance, ours, plain = random.Random(seed), Node(True), Node(False)
            for _ in range(10):
                numbers = chance.sample(range(1, 1 + ROUTERS), chance.choice((1, 1, 2)))
                changed = [random_share(chance, each) for each in numbers]
                told, expected = ours.admit(*changed), plain.admit(*changed)
                # One that two routers have may go to either.
                self.assertEqual(
                    expected - {"198.18.0.99"}, told - {"198.18.0.99"}, seed
                )
                statuses = ours.result.statuses
                self.assertLessEqual(statuses.items(), plain.result.statuses.items())
                for each in changed:
                    self.assertLessEqual(
                        each.router.reported_statuses.keys(), statuses.keys()
                    )
                if can_change_in_part(ours.whole, changed[-1]):
                    self.assertEqual(plain.holds(), ours.holds(), seed)
                    self.assertEqual(plain.memory.routes, ours.memory.routes, seed)
            if can_change_in_part(ours.whole, changed[-1]):
                self.assertEqual([], ours.run(ours.whole, confirmed=False), seed)
            partial_passes += ours.partial_passes
        self.assertGreater(partial_passes, 500)

    def test_a_port_that_is_wired_meanwhile_is_announced_for_every_share(self):
        node = Node(True)
        node.admit(share(1, [21]), share(2, [22]))
        node.set_wired(False)
        self.assertEqual(set(), node.admit(share(1, [21, 23])))
        node.set_wired(True)
        node.admit(share(1, [21, 23, 24]))
        self.assertIn("198.18.0.22", announced(node.run(node.whole, confirmed=False)))

    def test_it_leaves_a_lost_port_to_a_whole_pass(self):
        node = Node(True)
        node.admit(share(1, [21]), share(2, [22]))
        device = node.whole.way_out.device
        node.kernel.set_down(device)
        node.admit(share(1, [21, 23]))
        self.assertEqual({device}, node.result.lost)
        self.assertFalse(node.kernel.links[device].up)

    def test_a_stray_rule_does_not_take_another_routers_table_along(self):
        node, first, second = Node(True), share(1, [21]), share(2, [22])
        node.admit(first, second)
        before = node.holds()
        (ours,), (theirs,) = first.policy.rules, second.policy.rules
        node.kernel.rules.append(Rule(5, theirs.table, bytes(4), 0, ours.device))
        node.admit(first)
        self.assertEqual(before, node.holds())
