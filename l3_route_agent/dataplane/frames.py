"""ARP and neighbour discovery frames, and the headers of IP packets."""

import os
import socket
import struct

BROADCAST = b"\xff" * 6
_ALL_NODES = socket.inet_pton(socket.AF_INET6, "ff02::1")
_ALL_ROUTERS = socket.inet_pton(socket.AF_INET6, "ff02::2")
_SOLICITED_NODES = socket.inet_pton(socket.AF_INET6, "ff02::1:ff00:0")[:13]
_ETHERTYPE_ARP, _ETHERTYPE_IPV4, _ETHERTYPE_IPV6 = b"\x08\x06", b"\x08\x00", b"\x86\xdd"
_DO_NOT_FRAGMENT = 0x4000
_ETHERTYPE_RARP = b"\x80\x35"
_ARP_REQUEST, ARP_REPLY, _RARP_REQUEST = 1, 2, 3
_ROUTER_SOLICITATION, _SOLICITATION, ADVERTISEMENT = 133, 135, 136
_ROUTER_AND_OVERRIDE = 0xA000_0000
_SOLICITED = 0x40
_SOURCE_MAC_OPTION, _TARGET_MAC_OPTION = b"\x01\x01", b"\x02\x01"


def random_mac() -> bytes:
    return b"\x02" + os.urandom(5)


def announcement(mac: bytes, address: bytes) -> list[bytes]:
    if len(address) == 4:
        # Some neighbours heed only a request, and others only a reply.
        return [
            _arp(BROADCAST, _ARP_REQUEST, mac, address, BROADCAST, address),
            _arp(BROADCAST, ARP_REPLY, mac, address, mac, address),
        ]
    body = struct.pack("!I", _ROUTER_AND_OVERRIDE) + address + _TARGET_MAC_OPTION + mac
    return [_icmpv6(b"", mac, address, _ALL_NODES, ADVERTISEMENT, body)]


def reverse_arp(mac: bytes, to: bytes = BROADCAST) -> bytes:
    """A frame that hosts ignore, which QEMU too sends to teach switches."""
    frame = _arp(to, _RARP_REQUEST, mac, bytes(4), mac, bytes(4))
    return frame[:12] + _ETHERTYPE_RARP + frame[14:]


def router_solicitation(mac: bytes, source: bytes) -> bytes:
    body = bytes(4) + _SOURCE_MAC_OPTION + mac
    return _icmpv6(b"", mac, source, _ALL_ROUTERS, _ROUTER_SOLICITATION, body)


def check_probe(source: bytes, target: bytes, target_mac: bytes) -> None:
    are_addresses = len(source) == len(target) and len(target) in (4, 16)
    if not are_addresses or len(target_mac) not in (0, 6):
        raise ValueError("a probe takes two IP addresses and a MAC")


def probe(mac: bytes, source: bytes, target: bytes, target_mac: bytes) -> bytes:
    """Asks who has the target: everybody, if its MAC is empty."""
    if len(target) == 4:
        return _arp(
            target_mac or BROADCAST, _ARP_REQUEST, mac, source, bytes(6), target
        )
    destination = target if target_mac else _SOLICITED_NODES + target[13:]
    body = bytes(4) + target + _SOURCE_MAC_OPTION + mac
    return _icmpv6(target_mac, mac, source, destination, _SOLICITATION, body)


def duplicate_probe(mac: bytes, target: bytes, target_mac: bytes) -> bytes:
    """Asks who else has the address that we would ask from. Proxy ARP ignores it."""
    if len(target) == 4:
        return probe(mac, bytes(4), target, target_mac)
    destination = _SOLICITED_NODES + target[13:]
    return _icmpv6(b"", mac, bytes(16), destination, _SOLICITATION, bytes(4) + target)


def read_arp(frame: bytes) -> tuple[bytes, bytes, bytes | None]:
    """The sender's address and MAC, and what it asks everybody for, if anything."""
    asks = frame[:6] == BROADCAST and frame[21] == _ARP_REQUEST
    return frame[28:32], frame[22:28], frame[38:42] if asks else None


def read_arp_reply(frame: bytes) -> tuple[bytes, bytes] | None:
    """The address that answers, and its MAC."""
    return (frame[28:32], frame[22:28]) if len(frame) >= 42 else None


def read_advertisement(message: bytes) -> tuple[bytes, bytes] | None:
    """Likewise. An answer to a unicast solicitation may leave the MAC out."""
    is_answer = len(message) >= 24 and message[4] & _SOLICITED
    return read_any_advertisement(message) if is_answer else None


def read_any_advertisement(message: bytes) -> tuple[bytes, bytes]:
    has_mac = len(message) >= 32 and message[24:26] == _TARGET_MAC_OPTION
    return message[8:24], message[26:32] if has_mac else b""


def _arp(to: bytes, operation: int, mac: bytes, source: bytes, *target: bytes) -> bytes:
    header = struct.pack("!HHBBH", 1, 0x0800, 6, 4, operation)
    return b"".join((to, mac, _ETHERTYPE_ARP, header, mac, source, *target))


def _icmpv6(
    to: bytes, mac: bytes, source: bytes, destination: bytes, kind: int, body: bytes
) -> bytes:
    message = struct.pack("!B3x", kind) + body
    to = to or b"\x33\x33" + destination[-4:]
    return ip_frame(to + mac, source, destination, socket.IPPROTO_ICMPV6, message)


def ip_frame(
    macs: bytes, source: bytes, destination: bytes, protocol: int, message: bytes
) -> bytes:
    """For TCP or either ICMP. The message has an even length, and no checksum yet."""
    ends, length = source + destination, len(message)
    covered = ends + struct.pack("!HH", protocol, length)
    summed = message if protocol == socket.IPPROTO_ICMP else covered + message
    place = 16 if protocol == socket.IPPROTO_TCP else 2
    message = message[:place] + checksum(summed) + message[place + 2 :]
    if len(source) == 16:
        header = struct.pack("!IHBB", 6 << 28, length, protocol, 255)
        return macs + _ETHERTYPE_IPV6 + header + ends + message
    header = struct.pack("!BxH2xHBB", 0x45, 20 + length, _DO_NOT_FRAGMENT, 64, protocol)
    return macs + _ETHERTYPE_IPV4 + header + checksum(header + ends) + ends + message


def checksum(data: bytes | bytearray) -> bytes:
    """A one's complement sum of 16-bit words is the remainder by 0xFFFF."""
    return (-int.from_bytes(data) % 0xFFFF).to_bytes(2)
