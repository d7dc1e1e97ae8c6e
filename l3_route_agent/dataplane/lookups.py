"""Asks the kernel, in the current namespace, where a packet would go."""

import errno
import socket
import struct

from pyroute2.netlink import rtnl

from l3_route_agent.dataplane import codec, netlink
from l3_route_agent.dataplane.netlink import Netlink, attribute
from l3_route_agent.model import ip
from l3_route_agent.model.kernel import UNICAST, Leg, Packet, Way

_RTA_SRC, _RTA_IIF, _RTA_IP_PROTO, _RTA_SPORT, _RTA_DPORT = 2, 3, 27, 28, 29
_RTA_MARK = 16
_RTM_F_FIB_MATCH = 0x2000
_LOCAL = 2
# ICMP, TCP, UDP and ICMPv6: the kernel takes no other protocol in a query.
_ROUTED_BY = (1, 6, 17, 58)
# No route, or an unreachable, blackhole or prohibit one, or a martian source.
_UNROUTED = (
    errno.ENETUNREACH,
    errno.EHOSTUNREACH,
    errno.EINVAL,
    errno.EACCES,
    errno.EXDEV,
)


def egress_index(connection: Netlink, destination: bytes) -> int | None:
    """The device that a destination is routed to, if any."""
    if reply := _route_to(connection, destination):
        found = netlink.attributes(reply, codec.ROUTE_HEADER.size)
        return netlink.number(found[codec.RTA_OIF])
    return None


def is_local(connection: Netlink, address: bytes) -> bool:
    return holder_index(connection, address) is not None


def holder_index(connection: Netlink, address: bytes) -> int | None:
    """The device that has an address, if any."""
    reply = _route_to(connection, address, _RTM_F_FIB_MATCH)
    if not reply or codec.ROUTE_HEADER.unpack_from(reply)[7] != _LOCAL:
        return None
    found = netlink.attributes(reply, codec.ROUTE_HEADER.size)
    return netlink.number(found[codec.RTA_OIF])


def _route_to(connection: Netlink, destination: bytes, flags: int = 0) -> bytes | None:
    query = _query(Packet(b"", destination), None, flags)
    try:
        return connection.get(rtnl.RTM_GETROUTE, query)
    except OSError as error:
        if error.errno not in _UNROUTED:
            raise
        return None


def look_up(packet: Packet, ingress: str | None) -> Way:
    with Netlink() as connection:
        try:
            reply = connection.get(rtnl.RTM_GETROUTE, _query(packet, ingress))
            _, _, _, _, _, _, _, kind, _ = codec.ROUTE_HEADER.unpack_from(reply)
            if kind != UNICAST:
                return Way()
            matched = connection.get(
                rtnl.RTM_GETROUTE, _query(packet, ingress, _RTM_F_FIB_MATCH)
            )
        except OSError as error:
            if error.errno not in _UNROUTED:
                raise
            return Way(refusal=str(error.strerror))
    found = netlink.attributes(reply, codec.ROUTE_HEADER.size)
    device = socket.if_indextoname(netlink.number(found[codec.RTA_OIF]))
    _, length, *_ = codec.ROUTE_HEADER.unpack_from(matched)
    return Way(
        ip.prefix_of(packet.destination, length),
        Leg(device, codec.decode_gateway(found)),
    )


def _query(packet: Packet, ingress: str | None, flags: int = 0) -> bytes:
    source, destination, protocol, source_port, port, mark = packet
    lengths = len(destination) * 8, len(source) * 8
    query = codec.ROUTE_HEADER.pack(
        ip.family(destination), *lengths, 0, 0, 0, 0, 0, flags
    )
    query += attribute(codec.RTA_DST, destination)
    if ingress:
        query += attribute(_RTA_SRC, source)
        query += attribute(_RTA_IIF, struct.pack("=I", socket.if_nametoindex(ingress)))
    if mark:
        query += attribute(_RTA_MARK, netlink.u32(mark))
    if protocol in _ROUTED_BY:
        query += attribute(_RTA_IP_PROTO, bytes([protocol]))
    if port:
        query += attribute(_RTA_SPORT, source_port.to_bytes(2))
        query += attribute(_RTA_DPORT, port.to_bytes(2))
    return query
