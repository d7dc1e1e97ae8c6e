import queue

import testtools

from l3_route_agent.agent.nexthops import resolver
from l3_route_agent.model import ip
from l3_route_agent.model.nexthops import Kind, parse_port, resolve

ADDRESS = ip.parse_address("10.0.0.9")


def port(name, address, host="node", pairs=(), network="net"):
    return {
        "id": name,
        "network_id": network,
        "binding:host_id": host,
        "fixed_ips": [{"ip_address": address}],
        "allowed_address_pairs": [{"ip_address": pair} for pair in pairs],
    }


class ResolutionTest(testtools.TestCase):
    def test_what_stands_behind_an_address(self):
        placeholder = port("vip", "10.0.0.9", host="")
        exact, ranged = (
            port("a", "10.0.0.2", pairs=["10.0.0.9"]),
            port("b", "10.0.0.3", pairs=["10.0.0.9/28"]),
        )
        appliance = port("c", "10.0.0.4", pairs=["0.0.0.0/0"])
        for ports, expected in (
            ([port("vm", "10.0.0.9"), exact], (Kind.PORT, "vm", [])),
            (
                [placeholder, ranged, exact, appliance],
                (Kind.VIRTUAL, "vip", ["a", "b"]),
            ),
            ([exact], (Kind.VIRTUAL, None, ["a"])),
            ([placeholder], (Kind.PORT, "vip", [])),
            ([appliance], (Kind.UNKNOWN, None, [])),
        ):
            kind, owner, holders = resolve([ADDRESS], map(parse_port, ports))[ADDRESS]
            self.assertEqual(
                expected, (kind, owner and owner.id, [h.id for h in holders])
            )


class ResolverTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.patch(resolver, "_GATHER_SECONDS", 0.01)
        self.queries, self.ports = [], []
        self.changes = queue.Queue()
        self.resolver = resolver.Resolver(self.get_ports)
        self.addCleanup(self.resolver.stop)

    def get_ports(self, filters):
        self.queries.append(filters)
        return [p for p in self.ports if p["id"] in filters.get("id", [p["id"]])]

    def watch(self, keys):
        self.resolver.watch("router", frozenset(keys), lambda: self.changes.put(None))
        self.changes.get(timeout=10)

    def test_a_thousand_nexthops_take_two_queries(self):
        addresses = [f"10.0.{n // 250}.{n % 250}" for n in range(1000)]
        self.ports = [port(address, address) for address in addresses]
        self.watch(("net", ip.parse_address(address)) for address in addresses)
        self.assertEqual(2, len(self.queries))

    def test_the_same_address_on_another_network_is_another_port(self):
        self.ports = [port("other", "10.0.0.9", network="other")]
        self.watch([("net", ADDRESS)])
        self.assertEqual(Kind.UNKNOWN, self.resolver.resolution(("net", ADDRESS)).kind)

    def test_only_pushes_that_matter_cause_a_query(self):
        self.ports = [port("vm", "10.0.0.9")]
        self.watch([("net", ADDRESS)])
        self.ports, self.queries = [], []
        self.resolver.notice_port({"id": "stranger", "network_id": "other"})
        self.resolver.notice_port({"id": "vm"})
        self.changes.get(timeout=10)
        self.assertEqual({"id": ["vm"]}, self.queries[0])
        self.assertEqual(Kind.UNKNOWN, self.resolver.resolution(("net", ADDRESS)).kind)
