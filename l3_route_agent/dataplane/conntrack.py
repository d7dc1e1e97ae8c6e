"""Reads the connections of the current namespace, and drops stale ones."""

import errno
import functools
import platform
import re
import socket
import struct
from collections.abc import Iterator
from pathlib import Path

from l3_route_agent.dataplane import iptables, links, lookups, netlink, routing, sysctls
from l3_route_agent.dataplane.netlink import Message, Netlink
from l3_route_agent.model import names
from l3_route_agent.model.kernel import Elements
from l3_route_agent.model.translations import End, Tracked
from l3_route_agent.plan.conntrack import Connection, Judge, Sweep

_SUBSYSTEM = 1 << 8
_GET, _DELETE = _SUBSYSTEM | 1, _SUBSYSTEM | 2
_IPV4 = struct.pack("=BBH", socket.AF_INET, 0, 0)
_ORIGINAL, _REPLY, _STATUS, _MARK, _ID, _ZONE = 1, 2, 3, 8, 12, 18
_TIMES, _ICMP_ID, _ICMPV6_ID = 20, 4, 7
_EXPECTED, _SEEN_REPLY = 0x1, 0x2
# A tuple begins with its nested addresses, each behind an attribute header.
_SOURCE, _DESTINATION = slice(8, 12), slice(16, 20)
# Its protocol follows, and then its ports, if it has any.
_PROTOCOL, _BEFORE_PORTS, _PORTS = 28, slice(32, 36), struct.Struct(">36xH6xH")
_SOURCE_PORT_HEADER = struct.pack("=HH", 6, 2)
_COUNT = "netfilter/nf_conntrack_count"
_FILTER, _ADDRESSES = 25, 1
# For each field: its tuple, and 1 for that tuple's source or 2 for its destination.
_FIELDS = {
    "source": (_ORIGINAL, 1),
    "destination": (_ORIGINAL, 2),
    "new_source": (_REPLY, 2),
}
# Each filter walks the kernel's table, which costs about as much as judging these.
_ENTRIES_PER_FILTER = 1000
# Other routers' entries may make each walk far longer than that.
_MOST_FILTERS = 6
# Before 5.8 filters are ignored, and until this one on the reply may match nothing.
_FILTERING_KERNEL = 5, 16


def count() -> int:
    return sysctls.read([_COUNT]).get(_COUNT, 0)


@functools.cache
def untracked_protocols() -> list[str]:
    """NAT cannot tell their connections apart."""
    folder = Path("/proc/sys/net/netfilter")
    optional = ("dccp", "sctp")
    return [p for p in optional if not any(folder.glob(f"nf_conntrack_{p}_*"))]


def read_all(netfilter: Netlink) -> Iterator[Tracked]:
    return map(decode, netfilter.stream(_GET, bytes(len(_IPV4))))


def decode(body: bytes) -> Tracked:
    found = netlink.attributes(body, len(_IPV4))
    protocol, source, destination = _ends(found[_ORIGINAL])
    _, new_destination, new_source = _ends(found[_REPLY])
    times = netlink.attributes(found.get(_TIMES, b""))
    began, ended = (int.from_bytes(times.get(each, b"")) // 10**9 for each in (1, 2))
    return Tracked(
        protocol, source, destination, new_source, new_destination, began, ended
    )


def _ends(data: bytes) -> tuple[int, End, End]:
    found = netlink.attributes(data)
    addresses, layer = netlink.attributes(found[1]), netlink.attributes(found[2])
    source, destination = addresses.values()
    icmp_id = layer.get(_ICMP_ID) or layer.get(_ICMPV6_ID, b"")
    first, second = (int.from_bytes(layer.get(each, icmp_id)) for each in (2, 3))
    return layer[1][0], End(source, first), End(destination, second)


def sweep(where: Sweep, elements: Elements) -> None:
    # A dump walks the table that all namespaces share, even if ours has no entry.
    if not (entries := count()):
        return
    devices: dict[int | None, str] = dict(links.router_names().items())
    # What the main table cannot route goes to a veth pair by a rule.
    devices[None] = next(filter(names.is_pair_end, devices.values()), "")
    with Netlink() as rtnl, Netlink(netlink.NETFILTER) as netfilter:

        @functools.cache
        def device_toward(destination: bytes) -> str:
            return devices.get(lookups.egress_index(rtnl, destination), "")

        local = {entry.address for entry in routing.held_addresses(rtnl)}
        judge = Judge(
            where, elements, local, device_toward, functools.cache(iptables.exemptions)
        )
        deletions = []
        for request in dump_requests(where, entries, platform.release()):
            for body in netfilter.stream(_GET, request):
                found = netlink.attributes(body, len(_IPV4))
                if judge.is_stale(_connection(found)):
                    deletions.append(_deletion(found))
        refusals = netfilter.batch(deletions)
    for refusal in refusals.values():
        # One that is not found has expired meanwhile, or matched two filters.
        if refusal.code != errno.ENOENT:
            raise OSError(refusal.code, f"cannot drop a connection: {refusal.text}")


def dump_requests(where: Sweep, entries: int, release: str) -> Iterator[bytes]:
    """Together they return all that may be stale. ``release`` is the kernel's."""
    suspects = where.suspects()
    most = min(entries // _ENTRIES_PER_FILTER, _MOST_FILTERS)
    can_filter = tuple(map(int, re.findall(r"\d+", release))) >= _FILTERING_KERNEL
    if suspects is None or len(suspects) > most or not can_filter:
        yield _IPV4
        return
    for field, address in suspects:
        direction, end = _FIELDS[field]
        ends = netlink.attribute(
            _ADDRESSES | netlink.NESTED, netlink.attribute(end, address)
        )
        compared = netlink.attribute(direction, struct.pack("=I", end))
        yield (
            _IPV4
            + netlink.attribute(direction | netlink.NESTED, ends)
            + netlink.attribute(_FILTER | netlink.NESTED, compared)
        )


def _connection(found: dict[int, bytes]) -> Connection:
    original, reply = found[_ORIGINAL], found[_REPLY]
    status = int.from_bytes(found[_STATUS])
    return Connection(
        source=original[_SOURCE],
        destination=original[_DESTINATION],
        new_source=reply[_DESTINATION],
        new_destination=reply[_SOURCE],
        answered=bool(status & _SEEN_REPLY),
        mark=int.from_bytes(found.get(_MARK, b"")),
        expected=bool(status & _EXPECTED),
        protocol=original[_PROTOCOL],
        port=_ports(original)[1],
        new_port=_ports(reply)[0],
    )


def _ports(data: bytes) -> tuple[int, int]:
    """A tuple's source and destination ports, or zeros."""
    if data[_BEFORE_PORTS] != _SOURCE_PORT_HEADER:
        return 0, 0
    return _PORTS.unpack_from(data)


def _deletion(found: dict[int, bytes]) -> Message:
    body = _IPV4 + netlink.attribute(_ORIGINAL | netlink.NESTED, found[_ORIGINAL])
    # The id spares a newer connection that has the same tuple.
    for kind in found.keys() & (_ID, _ZONE):
        body += netlink.attribute(kind, found[kind])
    return Message(_DELETE, 0, body)
