"""Policy rules and permanent neighbours of the current namespace, in batches."""

import errno
import re
import socket
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence

from pyroute2.netlink import rtnl

from l3_route_agent.dataplane import codec, links, netlink, routing
from l3_route_agent.dataplane.netlink import (
    Message,
    Netlink,
    attribute,
    attributes,
    u32,
)
from l3_route_agent.model import ip
from l3_route_agent.model.kernel import PIN_TABLES, Neighbours, Rule
from l3_route_agent.plan.policy import NeighbourChange, RuleChange

_RULE_HEADER = struct.Struct("=BBBBBxxBI")
NEIGHBOUR_HEADER = struct.Struct("=BxxxiHBB")
_FRA_SRC, _FRA_IIFNAME, _FRA_PRIORITY, _FRA_TABLE = 2, 3, 6, 15
_FRA_FWMARK, _FRA_FWMASK = 10, 16
# The kernel adds these to every rule.
_FRA_SUPPRESS_PREFIXLEN, _FRA_PROTOCOL = 14, 21
_PLAIN = frozenset(
    (
        _FRA_SRC,
        _FRA_IIFNAME,
        _FRA_PRIORITY,
        _FRA_TABLE,
        _FRA_SUPPRESS_PREFIXLEN,
        _FRA_PROTOCOL,
    )
)
_TO_TABLE = 1
_INVERTED = 0x2
_NDA_DST, _NDA_LLADDR, _NDA_IFINDEX = 1, 2, 8
_MOST_FILTERED_DUMPS = 2
_PERMANENT = 0x80
_SIZES: dict[int, int] = {socket.AF_INET: 4, socket.AF_INET6: 16}


def encode_rule(rule: Rule) -> bytes:
    priority, table, source, length, device, mark, mask = rule
    body = _RULE_HEADER.pack(ip.family(source), 0, length, 0, 0, _TO_TABLE, 0)
    body += attribute(_FRA_PRIORITY, u32(priority))
    body += attribute(_FRA_TABLE, u32(table))
    if length:
        body += attribute(_FRA_SRC, source)
    if mark:
        body += attribute(_FRA_FWMARK, u32(mark))
        body += attribute(_FRA_FWMASK, u32(mask))
    if device:
        name = links.require_router_device(device)
        body += attribute(_FRA_IIFNAME, name.encode() + b"\0")
    return body


def decode_rule(body: bytes) -> Rule | None:
    """None for the kernel's own, and for any that does more than ours do."""
    family, _, length, tos, _, action, flags = _RULE_HEADER.unpack_from(body)
    found = attributes(body, _RULE_HEADER.size)
    if family not in _SIZES or action != _TO_TABLE or tos or flags & _INVERTED:
        return None
    table = netlink.number(found[_FRA_TABLE])
    mark = mask = bytes(4)
    if table in PIN_TABLES:
        mark, mask = found.pop(_FRA_FWMARK, mark), found.pop(_FRA_FWMASK, mask)
    if table in codec.BUILT_IN_TABLES or not found.keys() <= _PLAIN:
        return None
    return Rule(
        netlink.number(found.get(_FRA_PRIORITY, bytes(4))),
        table,
        found.get(_FRA_SRC, bytes(_SIZES[family])),
        length,
        netlink.text(found.get(_FRA_IIFNAME, b"")),
        netlink.number(mark),
        netlink.number(mask),
    )


def encode_neighbour(index: int, address: bytes, mac: bytes) -> bytes:
    body = NEIGHBOUR_HEADER.pack(ip.family(address), index, _PERMANENT, 0, 0)
    return body + attribute(_NDA_DST, address) + attribute(_NDA_LLADDR, mac)


def read_rules(connection: Netlink) -> list[Rule]:
    bodies = connection.dump(rtnl.RTM_GETRULE, bytes(_RULE_HEADER.size))
    return list(filter(None, map(decode_rule, bodies)))


def read_some_rules(
    connection: Netlink, devices: Iterable[str], tables: Iterable[int]
) -> list[Rule]:
    """At least those that lead to the tables, or where a rule of the devices does."""
    # The kernel has no filter for rules, and a search is far quicker than decoding.
    bodies = connection.dump(rtnl.RTM_GETRULE, bytes(_RULE_HEADER.size))

    def having(kind: int, values: Iterable[bytes]) -> list[Rule]:
        sought = re.compile(b"|".join(re.escape(attribute(kind, v)) for v in values))
        return list(filter(None, map(decode_rule, filter(sought.search, bodies))))

    own = having(_FRA_IIFNAME, (name.encode() + b"\0" for name in devices))
    return having(_FRA_TABLE, map(u32, {*tables, *(rule.table for rule in own)}))


def read_neighbours(connection: Netlink, names: Mapping[int, str]) -> Neighbours:
    entries = read_entries(connection, names, _PERMANENT)
    return {(device, address): mac for device, address, mac, _ in entries}


def read_entries(
    connection: Netlink, names: Mapping[int, str], states: int = 0xFF
) -> Iterator[tuple[str, bytes, bytes, bool]]:
    """Each neighbour's device, address and MAC, and whether it is permanent."""
    # Each dump walks the neighbours of every namespace on the node.
    filters = [b""]
    if len(names) <= _MOST_FILTERED_DUMPS:
        filters = [attribute(_NDA_IFINDEX, u32(index)) for index in names]
    queries = (bytes(NEIGHBOUR_HEADER.size) + each for each in filters)
    for body in connection.dump_each(rtnl.RTM_GETNEIGH, queries):
        family, index, state, _, _ = NEIGHBOUR_HEADER.unpack_from(body)
        if state & states and index in names and family in _SIZES:
            found = attributes(body, NEIGHBOUR_HEADER.size)
            mac = found.get(_NDA_LLADDR, b"")
            yield names[index], found[_NDA_DST], mac, bool(state & _PERMANENT)


def change_rules(changes: Sequence[RuleChange]) -> dict[int, str]:
    def encode(change: RuleChange, _indexes: Mapping[str, int]) -> Message:
        install, rule = change
        if install:
            flags = netlink.CREATE | netlink.EXCLUSIVE
            return Message(rtnl.RTM_NEWRULE, flags, encode_rule(rule))
        return Message(rtnl.RTM_DELRULE, 0, encode_rule(rule))

    return routing.send(changes, encode, harmless=errno.EEXIST)


def change_neighbours(changes: Sequence[NeighbourChange]) -> dict[int, str]:
    def encode(change: NeighbourChange, indexes: Mapping[str, int]) -> Message:
        install, device, address, mac = change
        body = encode_neighbour(indexes[device], address, mac)
        if install:
            return Message(rtnl.RTM_NEWNEIGH, netlink.CREATE | netlink.REPLACE, body)
        return Message(rtnl.RTM_DELNEIGH, 0, body)

    return routing.send(changes, encode)
