"""Bandwidth limits of the current namespace, read and written in batches.

They are the filters that Neutron's extensions make, so that either can take over.
"""

import errno
import socket
import struct
from collections.abc import Mapping, Sequence

from pyroute2.netlink import rtnl

from l3_route_agent.dataplane import netlink, routing
from l3_route_agent.dataplane.netlink import Message, Netlink, attribute, attributes
from l3_route_agent.model.kernel import DIRECTIONS, EGRESS, INGRESS, Limit
from l3_route_agent.plan.limits import LimitChange

# A device, a handle, a parent, and a filter's priority and protocol.
_HEADER = struct.Struct("=4xiIII")
_FIRST_FOR_IPV4 = 1 << 16 | socket.htons(0x0800)
# A parent of 0 stands for the root qdisc, whatever its handle.
_PARENTS = {INGRESS: 0xFFFF_0000, EGRESS: 0}
_KIND, _OPTIONS = 1, 2
_U32 = attribute(_KIND, b"u32\0")
_CLASS, _SELECTOR, _POLICE = 1, 5, 6
# A terminal selector with one key: a mask, a value, and its offset in the IP header.
_ONE_ADDRESS = struct.Struct("=16s4s4si4x")
_ONE_KEY, _WHOLE_ADDRESS = b"\1\0\1".ljust(16, b"\0"), b"\xff" * 4
_OFFSETS = {INGRESS: 16, EGRESS: 12}
_BUCKET, _RATE_TABLE, _RATE_64 = 1, 2, 8
# The verdict, the burst, the largest packet, the table's step, the link, and the rate.
_POLICER = struct.Struct("=4xi4xIIBB6xI24x")
_DROP, _LARGEST_PACKET, _STEP, _ETHERNET = 2, 65536, 9, 1
# The kernel asks for the table, and computes from the rate.
_UNUSED_TABLE = attribute(_RATE_TABLE, bytes(1024))
_NANOSECONDS_PER_TICK = 64
_MOST_IN_32_BITS = 2**32 - 1
# The version, a divisor that only classes use, and no default class.
_HTB_OPTIONS = attribute(_OPTIONS, attribute(2, struct.pack("=II12x", 3, 10)))
# Each with its handle and its parent.
_QDISCS = {
    INGRESS: (_PARENTS[INGRESS], 0xFFFF_FFF1, attribute(_KIND, b"ingress\0")),
    EGRESS: (0, 0xFFFF_FFFF, attribute(_KIND, b"htb\0") + _HTB_OPTIONS),
}


def read(connection: Netlink, device: str, index: int) -> list[tuple[int, Limit]]:
    """Each with its handle, in the order in which packets meet them."""
    limits = []
    for direction in DIRECTIONS:
        query = _HEADER.pack(index, 0, _PARENTS[direction], _FIRST_FOR_IPV4)
        for body in connection.dump(rtnl.RTM_GETTFILTER, query):
            if limit := _decode(body, device, direction):
                limits.append((_HEADER.unpack_from(body)[1], limit))
    return limits


def change(changes: Sequence[LimitChange]) -> dict[int, str]:
    places = sorted({limit[:2] for install, limit, _ in changes if install})
    refused = routing.send(places, _encode_qdisc, harmless=errno.EEXIST)
    without_qdisc = {places[position]: cause for position, cause in refused.items()}
    return {
        position: without_qdisc.get(changes[position][1][:2], cause)
        for position, cause in routing.send(changes, _encode_filter).items()
    }


def _encode_qdisc(place: tuple[str, str], indexes: Mapping[str, int]) -> Message:
    device, direction = place
    handle, parent, rest = _QDISCS[direction]
    body = _HEADER.pack(indexes[device], handle, parent, 0) + rest
    return Message(rtnl.RTM_NEWQDISC, netlink.CREATE | netlink.EXCLUSIVE, body)


def _encode_filter(change: LimitChange, indexes: Mapping[str, int]) -> Message:
    install, (device, direction, address, rate, burst), handle = change
    parent = _PARENTS[direction]
    body = _HEADER.pack(indexes[device], handle, parent, _FIRST_FOR_IPV4) + _U32
    if not install:
        return Message(rtnl.RTM_DELTFILTER, 0, body)
    ticks = burst * 1000 // _NANOSECONDS_PER_TICK
    terms = _DROP, ticks, _LARGEST_PACKET, _STEP, _ETHERNET, min(rate, _MOST_IN_32_BITS)
    police = attribute(_BUCKET, _POLICER.pack(*terms)) + _UNUSED_TABLE
    if rate > _MOST_IN_32_BITS:
        police += attribute(_RATE_64, struct.pack("=Q", rate))
    selector = _ONE_ADDRESS.pack(_ONE_KEY, _WHOLE_ADDRESS, address, _OFFSETS[direction])
    options = attribute(_CLASS, netlink.u32(1)) + attribute(_SELECTOR, selector)
    body += attribute(_OPTIONS, options + attribute(_POLICE, police))
    return Message(rtnl.RTM_NEWTFILTER, netlink.CREATE, body)


def _decode(body: bytes, device: str, direction: str) -> Limit | None:
    """None for a filter that does not select one address. With no policer, rate 0."""
    found = attributes(body, _HEADER.size)
    if attribute(_KIND, found[_KIND]) != _U32:
        return None
    options = attributes(found.get(_OPTIONS, b""))
    if len(selector := options.get(_SELECTOR, b"")) != _ONE_ADDRESS.size:
        return None
    head, mask, address, offset = _ONE_ADDRESS.unpack(selector)
    if (head, mask, offset) != (_ONE_KEY, _WHOLE_ADDRESS, _OFFSETS[direction]):
        return None
    police = attributes(options.get(_POLICE, b""))
    verdict, ticks, *_, rate = _POLICER.unpack(
        police.get(_BUCKET, bytes(_POLICER.size))
    )
    if _RATE_64 in police:
        (rate,) = struct.unpack("=Q", police[_RATE_64])
    burst = round(ticks * _NANOSECONDS_PER_TICK / 1000)
    return Limit(device, direction, address, rate if verdict == _DROP else 0, burst)
