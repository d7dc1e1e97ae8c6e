"""Holds our netlink codec equal to pyroute2's."""

import ipaddress
import random
import socket
import struct

import testtools
from pyroute2.netlink.rtnl.fibmsg import fibmsg
from pyroute2.netlink.rtnl.ifaddrmsg import ifaddrmsg
from pyroute2.netlink.rtnl.ndmsg import ndmsg
from pyroute2.netlink.rtnl.rtmsg import rtmsg

from l3_route_agent.dataplane import codec, netlink, policy
from l3_route_agent.model import ip
from l3_route_agent.model.kernel import UNREACHABLE, Address, Leg, Route, Rule

INDEXES = {"qr-a": 3, "qr-b": 70000}
NAMES = {index: name for name, index in INDEXES.items()}


def encoded(message_class, attributes, **header):
    message = message_class()
    message.update(header, attrs=attributes)
    message.encode()
    return bytes(message.data[16 : message["header"]["length"]])


def random_route(chance):
    size = chance.choice([4, 16])
    prefix = ip.prefix_of(chance.randbytes(size), chance.randint(0, size * 8))
    count = chance.choice([0, 1, 1, 2, 5])
    legs = sorted(
        Leg(
            chance.choice(list(INDEXES)),
            chance.randbytes(
                chance.choice([size, size, 16, 0 if count == 1 else size])
            ),
            1 if count == 1 else chance.randint(1, 256),
        )
        for _ in range(count)
    )
    route = Route(*prefix, chance.choice([0, 1024]), tuple(legs))
    if not legs:
        return route._replace(kind=UNREACHABLE)
    return route._replace(source=chance.choice([b"", chance.randbytes(size)]))


def gateway_attributes(gateway, family):
    if not gateway:
        return []
    if ip.family(gateway) == family:
        return [("RTA_GATEWAY", ip.show(gateway))]
    return [("RTA_VIA", {"family": socket.AF_INET6, "addr": ip.show(gateway)})]


def by_pyroute2(route):
    family = ip.family(route.network)
    attributes = [("RTA_DST", ip.show(route.network))]
    if route.metric:
        attributes.append(("RTA_PRIORITY", route.metric))
    if route.source:
        attributes.append(("RTA_PREFSRC", ip.show(route.source)))
    if len(route.legs) == 1:
        attributes.append(("RTA_OIF", INDEXES[route.legs[0].device]))
        attributes += gateway_attributes(route.legs[0].nexthop, family)
    elif route.legs:
        nexthops = [
            {
                "oif": INDEXES[device],
                "hops": weight - 1,
                "attrs": gateway_attributes(gateway, family),
            }
            for device, gateway, weight in route.legs
        ]
        attributes.append(("RTA_MULTIPATH", nexthops))
    on_link = route.legs and not route.legs[0].nexthop
    return encoded(
        rtmsg,
        attributes,
        family=family,
        dst_len=route.length,
        table=254,
        proto=route.protocol,
        scope=253 if on_link else 0,
        type=route.kind,
    )


def without_nested_flags(body):
    """pyroute2 may flag an attribute as nested; the kernel ignores that here."""
    header = codec.ROUTE_HEADER.size
    return body[:header], list(netlink.each_attribute(body, header))


class CodecTest(testtools.TestCase):
    def test_routes(self):
        chance = random.Random(2)
        for _ in range(500):
            route = random_route(chance)
            theirs = by_pyroute2(route)
            ours = codec.encode_route(route, INDEXES)
            self.assertEqual(without_nested_flags(theirs), without_nested_flags(ours))
            self.assertEqual(route, codec.decode_route(theirs, NAMES))

    def test_routes_of_other_tables(self):
        chance = random.Random(4)
        for _ in range(100):
            route = random_route(chance)._replace(table=chance.randint(256, 2**32 - 1))
            body = codec.encode_route(route, INDEXES)
            message = rtmsg(struct.pack("=I12x", 16 + len(body)) + body)
            message.decode()
            self.assertEqual(route.table, message.get_attr("RTA_TABLE"))
            self.assertEqual(route, codec.decode_route(body, NAMES, all_tables=True))

    def test_rules_and_neighbours(self):
        chance = random.Random(5)
        for size in (4, 16) * 100:
            address, mac = chance.randbytes(size), chance.randbytes(6)
            number, family = chance.randint(256, 2**32 - 1), ip.family(address)
            rule = Rule(number, number - 1, address, chance.randint(1, size * 8))
            attributes = [
                ("FRA_PRIORITY", rule.priority),
                ("FRA_TABLE", rule.table),
                ("FRA_SRC", ip.show(address)),
            ]
            theirs = encoded(
                fibmsg, attributes, family=family, src_len=rule.length, action=1
            )
            self.assertEqual(theirs, policy.encode_rule(rule))
            self.assertEqual(rule, policy.decode_rule(theirs))
            marked = encoded(
                fibmsg, [*attributes, ("FRA_FWMARK", 1)], family=family, action=1
            )
            self.assertIsNone(policy.decode_rule(marked))
            attributes = [("NDA_DST", ip.show(address)), ("NDA_LLADDR", mac.hex(":"))]
            self.assertEqual(
                encoded(ndmsg, attributes, family=family, ifindex=7, state=0x80),
                policy.encode_neighbour(7, address, mac),
            )

    def test_addresses(self):
        chance = random.Random(3)
        for size in (4, 16) * 200:
            entry = Address("qr-b", chance.randbytes(size), chance.randint(1, size * 8))
            text = ip.show(entry.address)
            attributes = [("IFA_LOCAL", text), ("IFA_ADDRESS", text)]
            if size == 4 and entry.length < 31:
                network = ipaddress.ip_network((text, entry.length), strict=False)
                attributes.append(("IFA_BROADCAST", str(network.broadcast_address)))
            header = {
                "family": ip.family(entry.address),
                "prefixlen": entry.length,
                "index": 70000,
            }
            self.assertEqual(
                encoded(ifaddrmsg, attributes, flags=2 if size == 16 else 0, **header),
                codec.encode_address(entry, INDEXES),
            )
            for flags, expected in (
                (0x80, (entry, True)),
                (0x88, (entry, False)),
                (0, None),
            ):
                body = encoded(ifaddrmsg, attributes, flags=flags, **header)
                self.assertEqual(expected, codec.decode_address(body, NAMES))
