"""Gratuitous ARP and unsolicited neighbour advertisements."""

import errno
import socket
import struct
from collections.abc import Iterable

from l3_route_agent.dataplane import routing
from l3_route_agent.dataplane.netlink import Netlink
from l3_route_agent.model.kernel import Address

_BROADCAST = b"\xff" * 6
_ALL_NODES = socket.inet_pton(socket.AF_INET6, "ff02::1")
_ALL_NODES_MAC = b"\x33\x33" + _ALL_NODES[-4:]
_ETHERTYPE_ARP, _ETHERTYPE_IPV6 = b"\x08\x06", b"\x86\xdd"
_ARP_REQUEST, _ARP_REPLY = 1, 2
_NEIGHBOUR_ADVERTISEMENT = 136
_ROUTER_AND_OVERRIDE = 0xA000_0000
_TARGET_MAC_OPTION = b"\x02\x01"
# The port went away, or its queue is full: the repeats are for this.
_LOST_FRAME = (errno.ENETDOWN, errno.ENXIO, errno.ENODEV, errno.ENOBUFS, errno.EAGAIN)


def announce(addresses: Iterable[Address]) -> None:
    """Skips what the current namespace no longer holds: it may have moved on."""
    with Netlink() as connection:
        held = routing.held_addresses(connection)
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0) as sender:
        sender.setblocking(False)
        for device, address, _ in filter(held.get, addresses):
            try:
                sender.bind((device, 0))
                for frame in frames(sender.getsockname()[4], address):
                    sender.send(frame)
            except OSError as error:
                if error.errno not in _LOST_FRAME:
                    raise


def frames(mac: bytes, address: bytes) -> list[bytes]:
    if len(address) == 4:
        # Some neighbours heed only a request, and others only a reply.
        return [_arp(_ARP_REQUEST, mac, address), _arp(_ARP_REPLY, mac, address)]
    return [_advertisement(mac, address)]


def _arp(operation: int, mac: bytes, address: bytes) -> bytes:
    header = struct.pack("!HHBBH", 1, 0x0800, 6, 4, operation)
    target = mac if operation == _ARP_REPLY else _BROADCAST
    return _BROADCAST + mac + _ETHERTYPE_ARP + header + mac + address + target + address


def _advertisement(mac: bytes, address: bytes) -> bytes:
    def message(checksum: int) -> bytes:
        header = struct.pack(
            "!BBHI", _NEIGHBOUR_ADVERTISEMENT, 0, checksum, _ROUTER_AND_OVERRIDE
        )
        return header + address + _TARGET_MAC_OPTION + mac

    length, ends = len(message(0)), address + _ALL_NODES
    summed = ends + struct.pack("!II", length, socket.IPPROTO_ICMPV6) + message(0)
    # A one's complement sum of 16-bit words is the remainder by 0xFFFF.
    checksum = -int.from_bytes(summed) % 0xFFFF
    header = struct.pack("!IHBB", 6 << 28, length, socket.IPPROTO_ICMPV6, 255)
    return _ALL_NODES_MAC + mac + _ETHERTYPE_IPV6 + header + ends + message(checksum)
