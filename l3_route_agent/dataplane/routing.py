"""Addresses and routes of the current namespace, read and written in batches."""

import errno
import socket
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from pyroute2.netlink import rtnl

from l3_route_agent.dataplane import codec, links, netlink
from l3_route_agent.dataplane.netlink import Message, Netlink, attribute, u32
from l3_route_agent.model import ip
from l3_route_agent.model.kernel import MAIN_TABLE, Address, Leg, Route
from l3_route_agent.plan.routes import RouteChange

_UPSERT = netlink.CREATE | netlink.REPLACE
_ALREADY_GONE = (errno.ESRCH, errno.EADDRNOTAVAIL, errno.ENOENT)
_REMOVALS = (
    *(rtnl.RTM_DELADDR, rtnl.RTM_DELROUTE, rtnl.RTM_DELRULE, rtnl.RTM_DELNEIGH),
    rtnl.RTM_DELTFILTER,
)
_UNUSED_METRIC = 0xFFFF_FFFE

T = TypeVar("T")


def read_addresses(
    connection: Netlink, names: Mapping[int, str], family: int = socket.AF_UNSPEC
) -> dict[Address, bool]:
    query = codec.ADDRESS_HEADER.pack(family, 0, 0, 0, 0)
    bodies = connection.dump(rtnl.RTM_GETADDR, query)
    return dict(filter(None, (codec.decode_address(body, names) for body in bodies)))


def read_some_addresses(
    connection: Netlink, names: Mapping[int, str]
) -> dict[Address, bool]:
    """The kernel picks out the named devices', which pays where there are hundreds."""
    queries = (codec.ADDRESS_HEADER.pack(0, 0, 0, 0, index) for index in names)
    bodies = connection.dump_each(rtnl.RTM_GETADDR, queries)
    return dict(filter(None, (codec.decode_address(body, names) for body in bodies)))


def read_routes(
    connection: Netlink, names: Mapping[int, str], all_tables: bool = False
) -> list[Route]:
    # The local table has a route for each floating IP. Before Linux 5.5, a route to
    # 255.255.255.255 would make a dump of one table endless.
    table = 0 if all_tables else MAIN_TABLE
    query = codec.ROUTE_HEADER.pack(socket.AF_UNSPEC, 0, 0, 0, table, 0, 0, 0, 0)
    bodies = connection.dump_matching(rtnl.RTM_GETROUTE, query)
    return list(
        filter(None, (codec.decode_route(body, names, all_tables) for body in bodies))
    )


def read_some_routes(
    connection: Netlink, names: Mapping[int, str], tables: Iterable[int]
) -> list[Route]:
    """The main table's over the named devices, and all of the other tables'."""
    main = attribute(codec.RTA_TABLE, u32(MAIN_TABLE))
    filters = (
        *(main + attribute(codec.RTA_OIF, u32(index)) for index in names),
        *(attribute(codec.RTA_TABLE, u32(table)) for table in tables),
    )
    header = bytes(codec.ROUTE_HEADER.size)
    bodies = connection.dump_each(rtnl.RTM_GETROUTE, (header + f for f in filters))
    return list(filter(None, (codec.decode_route(b, names, True) for b in bodies)))


def held_addresses(connection: Netlink) -> dict[Address, bool]:
    """Those on router devices."""
    return read_addresses(connection, links.router_names())


def change_addresses(install: bool, addresses: Sequence[Address]) -> dict[int, str]:
    # Replacing makes permanent an address that the kernel took from an advertisement.
    kind, flags = (rtnl.RTM_NEWADDR, _UPSERT) if install else (rtnl.RTM_DELADDR, 0)

    def encode(address: Address, indexes: Mapping[str, int]) -> Message:
        return Message(kind, flags, codec.encode_address(address, indexes))

    return send(addresses, encode)


def change_routes(changes: Sequence[RouteChange]) -> dict[int, str]:
    removes_multipath = any(
        not install and len(legs) > 1 for install, (_, _, _, legs, *_) in changes
    )
    as_held = _multipath_as_held() if removes_multipath else {}

    def encode(change: RouteChange, indexes: Mapping[str, int]) -> Message:
        install, route = change
        body = codec.encode_route(route, indexes)
        if install:
            return Message(rtnl.RTM_NEWROUTE, _UPSERT, body)
        return Message(rtnl.RTM_DELROUTE, 0, as_held.get(route, body))

    return send(changes, encode)


def _multipath_as_held() -> dict[Route, bytes]:
    """IPv4 finds a route to delete only by its legs in their order, which we sort."""
    names = links.router_names()
    query = codec.ROUTE_HEADER.pack(socket.AF_INET, *[0] * 8)
    with Netlink() as connection:
        return {
            route: body
            for body in connection.dump(rtnl.RTM_GETROUTE, query)
            if (route := codec.decode_route(body, names, True)) and len(route.legs) > 1
        }


def try_legs(trials: Sequence[tuple[int, Leg]]) -> dict[int, str]:
    """Asks the kernel which legs it would refuse, for routes of an IP version.

    It checks a route's nexthop before it finds that there is nothing to replace.
    """

    def encode(trial: tuple[int, Leg], indexes: Mapping[str, int]) -> Message:
        version, leg = trial
        nowhere = ip.host_prefix(bytes(4 if version == 4 else 16))
        body = codec.encode_route(Route(*nowhere, _UNUSED_METRIC, (leg,)), indexes)
        return Message(rtnl.RTM_NEWROUTE, netlink.REPLACE, body)

    return send(trials, encode, harmless=errno.ENOENT)


def send(
    items: Iterable[T],
    encode: Callable[[T, Mapping[str, int]], Message],
    harmless: int = 0,
    causes: Mapping[int, str] | None = None,
) -> dict[int, str]:
    """Returns the cause for each item that failed, by its position.

    ``causes`` has our own words for some error codes.
    """
    indexes = links.RouterIndexes()
    failures = {}
    messages, positions = [], []
    for position, item in enumerate(items):
        try:
            messages.append(encode(item, indexes))
            positions.append(position)
        except KeyError as error:
            failures[position] = f"the router has no device {error}"
    with Netlink() as connection:
        for index, (code, text) in connection.batch(messages).items():
            gone = messages[index].kind in _REMOVALS and code in _ALREADY_GONE
            if not gone and code != harmless:
                failures[positions[index]] = (causes or {}).get(code, text)
    return failures
