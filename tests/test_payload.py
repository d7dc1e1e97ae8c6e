import ipaddress
import json
import random
from pathlib import Path

import testtools

from l3_route_agent.model import ip
from l3_route_agent.model.desired import desire
from l3_route_agent.model.payload import PayloadError, parse_router
from l3_route_agent.model.router import Settings
from tests import payloads
from tests.random_routers import History

JUNK = (
    None,
    "",
    "x\n\x1b[2J",
    "\0",
    "\ud800",
    -1,
    1.5,
    True,
    [],
    [None],
    {},
    {"id": {}},
)


def with_gateway(**fields):
    return payloads.router(gateway=payloads.port(100, "198.18.0.2/24"), **fields)


def places(value):
    """Every (container, key) in a payload."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


class PayloadTest(testtools.TestCase):
    def assertRefused(self, payload, cause):
        self.assertIn(
            cause, str(self.assertRaises(PayloadError, parse_router, payload))
        )

    def test_a_payload_from_a_real_server(self):
        sample = json.loads(Path(__file__).with_name("legacy-router.json").read_text())
        desired = desire(parse_router(sample), Settings())
        self.assertEqual(
            [
                "address 10.0.0.1/16 on qr-3d775f62-6c",
                "address 198.18.2.5/16 on qg-3a6333c3-f6",
                "address 198.18.1.219/32 on qg-3a6333c3-f6",
            ],
            list(map(str, desired.addresses + desired.aliases)),
        )
        self.assertEqual(
            {
                "route 10.0.0.0/16 via qr-3d775f62-6c",
                "route 198.18.0.0/16 via qg-3a6333c3-f6",
                "route 0.0.0.0/0 via 198.18.0.1",
                "route 10.9.0.0/24 via 10.0.0.222",
            },
            set(map(str, desired.selection.routes.values())),
        )

    def test_only_the_id_is_needed(self):
        router = parse_router({"id": payloads.new_id(), "unknown": object()})
        self.assertEqual(
            ((), (), (), True),
            (router.ports, router.routes, router.problems, router.snat),
        )

    def test_spelling_does_not_matter(self):
        port = payloads.port(1, "2001:db8::1/64", mac_address="fa:16:3e:0a:0b:0c")
        plain = payloads.router(
            port, routes=[payloads.route("2001:db8:f::/48", "2001:db8::9")]
        )
        loud = json.loads(
            json.dumps(plain)
            .replace("2001:db8::", "2001:0DB8:0:0:0:0:0:")
            .replace(":0:/64", ":0:0/64")
        )
        loud["id"] = loud["id"].upper()
        loud["_interfaces"][0].update(
            id=port["id"].upper(), mac_address="FA-16-3E-0A-0B-0C"
        )
        self.assertEqual(parse_router(plain), parse_router(loud))

    def test_limits_are_checked_before_any_item_is_read(self):
        for key, limit in (
            ("routes", 50_000),
            ("_floatingips", 10_000),
            ("_interfaces", 1_000),
        ):
            self.assertRefused({key: [None] * (limit + 1)}, f"the limit is {limit:,}")

    def test_a_router_at_every_limit_is_accepted(self):
        ports = [payloads.port(1, f"10.{n // 250}.{n % 250}.1/24") for n in range(999)]
        router = parse_router(
            payloads.router(
                *ports,
                gateway=payloads.port(100, "198.18.0.2/15"),
                routes=payloads.many_routes(50_000, "10.0.0.9"),
                floating_ips=payloads.many_floating_ips(
                    10_000, "198.19.0.0", "10.0.0.0"
                ),
            )
        )
        desired = desire(router, Settings())
        self.assertEqual((), router.problems)
        self.assertEqual(50_000 + 1_000 + 1, len(desired.selection.routes))

    def test_a_malformed_port_refuses_the_payload(self):
        for damage, cause in (
            ({"mac_address": "fa:16"}, "mac_address 'fa:16' is not a MAC address"),
            ({"mtu": "big"}, "mtu 'big' is not an MTU"),
            (
                {"fixed_ips": [{"ip_address": "10.0.0.1", "prefixlen": 33}]},
                "prefixlen 33",
            ),
            (
                {"subnets": [{"cidr": "::/0", "dns_nameservers": ["};"]}]},
                "dns_nameservers",
            ),
        ):
            self.assertRefused(payloads.router(payloads.port(1) | damage), cause)

    def test_a_malformed_route_fails_alone(self):
        good = payloads.route("10.9.0.0/24", "10.0.0.9")
        for bad, cause in (
            ({"nexthop": "10.0.0.9"}, "destination is missing"),
            (payloads.route("10.9.0.1/24", "10.0.0.9"), "its network is 10.9.0.0/24"),
            (payloads.route("10.9.0.0/24", "10.0.9"), "'10.0.9' is not an IP address"),
        ):
            router = parse_router(payloads.router(routes=[bad, good]))
            self.assertEqual(1, len(router.routes))
            self.assertIn(cause, router.problems[0].cause)

    def test_every_spelling_of_a_length_that_the_api_takes(self):
        for length in ("16", "016", "255.255.0.0"):
            self.assertEqual("10.1.0.0/16", str(ip.parse_prefix(f"10.1.0.0/{length}")))

    def test_a_clash_has_the_same_winner_in_any_order(self):
        first = payloads.floating_ip("198.18.0.9", "10.0.0.1") | {"id": "a"}
        second = payloads.floating_ip("198.18.0.9", "10.0.0.2") | {"id": "b"}
        for order in ([first, second], [second, first]):
            router = parse_router(with_gateway(floating_ips=order))
            self.assertEqual(["a"], [each.id for each in router.floating_ips])

    def test_a_subnet_that_awaits_its_prefix_has_no_address(self):
        router = parse_router(payloads.router(payloads.port(1, "::1/64")))
        self.assertEqual(((), ()), (router.ports[0].fixed_ips, router.ports[0].subnets))

    def test_junk_anywhere_is_refused_or_reported_in_printable_words(self):
        outcomes = set()
        for seed in range(1500):
            history = History(seed, with_resources=True)
            payload = history.step()
            container, key = history.random.choice(list(places(payload)))
            container[key] = history.random.choice(JUNK)
            try:
                problems = desire(parse_router(payload), Settings()).router.problems
                texts, outcome = [*map(" ".join, problems)], bool(problems)
            except PayloadError as error:
                texts, outcome = [str(error)], "refused"
            outcomes.add(outcome)
            self.assertTrue(all(text.isprintable() for text in texts), texts)
        self.assertEqual({"refused", True, False}, outcomes)


class PrefixTest(testtools.TestCase):
    def test_longest_match_agrees_with_ipaddress(self):
        chance = random.Random(1)
        for size in (4, 16) * 50:
            addresses = [
                ipaddress.ip_address(
                    bytes([chance.randrange(4)]) + chance.randbytes(size - 1)
                )
                for _ in range(30)
            ]
            networks = {
                ipaddress.ip_network((a, chance.randrange(4, 14)), strict=False)
                for a in addresses[:10]
            }
            table = ip.PrefixTable((ip.parse_prefix(str(n)), n) for n in networks)
            for address in addresses:
                holding = [network for network in networks if address in network]
                expected = max(holding, key=lambda n: n.prefixlen, default=None)
                self.assertEqual(expected, table.get(address.packed))
