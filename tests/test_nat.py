import copy
import itertools

import testtools

from l3_route_agent.dataplane.conntrack import dump_requests
from l3_route_agent.model import ip
from l3_route_agent.model.desired import desire
from l3_route_agent.model.forwards import PAYLOAD_KEY
from l3_route_agent.model.nat import Set
from l3_route_agent.model.payload import parse_router
from l3_route_agent.model.router import Settings
from l3_route_agent.plan import conntrack
from l3_route_agent.plan.nat import plan_table
from tests import payloads
from tests.observations import holding
from tests.random_routers import History

GATEWAY_IP, FLOATING, FORWARDED = "198.18.0.2", "198.18.0.50", "198.18.0.70"
VM, OTHER_VM, CLIENT = "10.1.0.10", "10.1.0.11", "198.18.0.1"


def wanting(fixed=VM, gateway=GATEWAY_IP, **fields):
    payload = payloads.router(
        payloads.port(1, "10.1.0.1/24"),
        gateway=payloads.port(100, f"{gateway}/24"),
        floating_ips=[payloads.floating_ip(FLOATING, fixed)] if fixed else [],
        **fields,
    )
    return desire(parse_router(payload), Settings())


def connection(
    source, destination, new_source=None, new_destination=None, answered=True
):
    ends = source, destination, new_source or source, new_destination or destination
    return conntrack.Connection(*map(ip.parse_address, ends), answered, 0)


CONNECTIONS = {
    "inbound": connection(CLIENT, FLOATING, None, VM),
    "outbound": connection(VM, CLIENT, FLOATING),
    "hairpin": connection(OTHER_VM, FLOATING, GATEWAY_IP, VM),
    "snat": connection(OTHER_VM, CLIENT, GATEWAY_IP),
    "east-west": connection(VM, OTHER_VM, answered=False),
    "another extension's": connection(CLIENT, FORWARDED, None, OTHER_VM),
    "redirect": connection(VM, "192.0.2.1", None, "10.1.0.1"),
    "exempt": connection(VM, CLIENT),
    "router's own": connection(GATEWAY_IP, CLIENT, answered=False),
}
UNTRANSLATED = {
    "early client": connection(CLIENT, FLOATING, answered=False),
    "early VM": connection(VM, CLIENT, answered=False),
    "routed": connection(OTHER_VM, CLIENT),
}


def dropped(sweep, desired, connections, has_exemptions=True):
    local = {entry.address for entry in desired.addresses + desired.aliases}
    local.add(ip.parse_address(FORWARDED))
    routes = desired.selection.routes.items()
    devices = ip.PrefixTable((prefix, route.legs[0].device) for prefix, route in routes)
    judge = conntrack.Judge(
        sweep,
        desired.elements,
        local,
        lambda to: "" if to in local else devices.get(to),
        lambda: [conntrack.Exemption(ip.DEFAULT_V4, ip.DEFAULT_V4)] * has_exemptions,
    )
    stale = {name for name, each in connections.items() if judge.is_stale(each)}
    if (suspects := sweep.suspects()) is not None:
        for name in stale:
            assert set(suspects) & {*connections[name]._asdict().items()}, name
    return stale


def dropped_by(before, after, connections=CONNECTIONS):
    sweep = conntrack.sweep_for_table(before.elements, after.elements)
    return dropped(sweep, after, connections)


class SweepTest(testtools.TestCase):
    def test_filters_are_only_for_a_few_addresses_and_a_kernel_that_obeys_them(self):
        for release, entries, addresses, dumps in (
            ("6.1.0-18-amd64", 100_000, 1, 2),
            ("5.16.0", 100_000, 3, 6),
            ("6.1.0-18-amd64", 100_000, 4, 1),
            ("6.1.0-18-amd64", 1000, 1, 1),
            ("5.15.0-91-generic", 100_000, 1, 1),
            ("5.8.0", 100_000, 1, 1),
        ):
            sweep = conntrack.Sweep(tuple(n.to_bytes(4) for n in range(addresses)))
            requests = list(dump_requests(sweep, entries, release))
            self.assertEqual(dumps, len(requests), (release, entries, addresses))

    def test_a_change_of_one_floating_ip_suspects_all_that_it_can_make_stale(self):
        addresses = GATEWAY_IP, FLOATING, FORWARDED, VM, OTHER_VM, CLIENT
        every = {
            (*ends, answered): connection(*ends, answered=answered)
            for ends in itertools.product(addresses, repeat=4)
            for answered in (False, True)
        }
        states = [wanting(fixed) for fixed in (None, VM, OTHER_VM)]
        for before, after in itertools.permutations(states, 2):
            sweep = conntrack.sweep_for_table(before.elements, after.elements)
            self.assertIn(len(sweep.suspects()), (2, 3))
            self.assertNotEqual(set(), dropped(sweep, after, every))
        self.assertIsNone(conntrack.full_sweep(after).suspects())

    def test_each_change_drops_its_own_connections_whether_seen_or_not(self):
        floating = {"inbound", "outbound", "hairpin"}
        for after, expected in (
            (wanting(), set()),
            (wanting(fixed=None), floating),
            (wanting(fixed="10.1.0.12"), floating),
            (wanting(enable_snat=False), {"snat"}),
            (wanting(gateway="198.18.0.3"), {"snat", "hairpin"}),
        ):
            self.assertEqual(expected, dropped_by(wanting(), after))
            others = {k: v for k, v in CONNECTIONS.items() if k != "router's own"}
            self.assertEqual(
                expected, dropped(conntrack.full_sweep(after), after, others)
            )

    def test_an_association_drops_flows_that_were_waiting_for_it(self):
        before, after = (wanting(fixed, enable_snat=False) for fixed in (None, VM))
        self.assertEqual(
            {"early client", "early VM"}, dropped_by(before, after, UNTRANSLATED)
        )

    def test_a_start_drops_what_is_stuck_untranslated_unless_it_may_be_exempt(self):
        sweep, stuck = (
            conntrack.full_sweep(wanting()),
            {"stuck": UNTRANSLATED["routed"]},
        )
        self.assertEqual({"stuck"}, dropped(sweep, wanting(), stuck, False))
        self.assertEqual(set(), dropped(sweep, wanting(), stuck, True))

    def test_turning_snat_on_drops_what_left_untranslated(self):
        found = dropped_by(wanting(enable_snat=False), wanting(), UNTRANSLATED)
        self.assertEqual({"early VM", "routed"}, found)


def forwarding(*forwards):
    return wanting(**{PAYLOAD_KEY: [payloads.forward(FORWARDED, *f) for f in forwards]})


def calling(port, new_destination=None, new_port=None, **fields):
    return connection(CLIENT, FORWARDED, None, new_destination)._replace(
        protocol=17, port=port, new_port=new_port or port, **fields
    )


class ForwardSweepTest(testtools.TestCase):
    def test_each_change_drops_its_own_connections_whether_seen_or_not(self):
        single, ranged = (80, VM, 8080), ("1000:3000", VM)
        connections = {
            "single": calling(80, VM, 8080),
            "in a block": calling(2000, VM),
            "waiting": calling(81, answered=False),
            "helped": calling(5000, VM, expected=True),
            "helped out": connection(VM, CLIENT, FORWARDED)._replace(expected=True),
            "snat": CONNECTIONS["snat"],
        }
        for after, expected in (
            (forwarding(single, ranged, (82, VM)), set()),
            (forwarding(single, ranged, (81, VM)), {"waiting"}),
            (forwarding(single, ranged, (81, VM, 81, "tcp")), set()),
            (forwarding((80, VM, 8081), ranged), {"single"}),
            (forwarding(single, ("1000:3000", OTHER_VM)), {"in a block"}),
            (forwarding(single), {"in a block"}),
        ):
            before = forwarding(single, ranged)
            self.assertEqual(expected, dropped_by(before, after, connections))
            sweep = conntrack.full_sweep(after)
            self.assertEqual(expected, dropped(sweep, after, connections))
        self.assertEqual(
            {"single", "in a block", "helped", "helped out"},
            dropped_by(before, forwarding(), connections),
        )


class TableTest(testtools.TestCase):
    def test_scopes_are_numbered_as_a_new_stock_agent_would(self):
        inner = payloads.port(1, "10.1.0.1/24", scopes=("inner", None))
        outer = payloads.port(100, "198.18.0.2/24", scopes=("outer", None))
        for snat, first in ((True, "qg-"), (False, "qr-")):
            payload = payloads.router(inner, gateway=outer, enable_snat=snat)
            marks = desire(parse_router(payload), Settings()).elements[Set.PORT_SCOPE]
            by_prefix = {device[:3]: mark for (_, device), mark in marks.items()}
            self.assertEqual({0x4010000, 0x4020000}, set(by_prefix.values()))
            self.assertEqual(0x4010000, by_prefix[first])

    def test_any_history_ends_at_the_wanted_elements(self):
        for seed in range(150):
            history, live = History(seed), None
            for _ in range(8):
                desired = desire(
                    parse_router(history.step() | history.additions()), Settings()
                )
                observed = holding(elements=copy.deepcopy(live))
                change = plan_table(desired.elements, observed)
                self.assertEqual(live == desired.elements, change is None)
                if change:
                    live = {name: {} for name in Set} if change.rebuild else live
                    live.update({name: {} for name in change.flush})
                    for name, keys in change.delete.items():
                        for key in keys:
                            del live[name][key]
                    for name, elements in change.add.items():
                        self.assertFalse(elements.keys() & live[name].keys())
                        live[name].update(elements)
                self.assertEqual(desired.elements, live)
