"""ARP and neighbour discovery frames."""

import socket
import struct

_BROADCAST = b"\xff" * 6
_ALL_NODES = socket.inet_pton(socket.AF_INET6, "ff02::1")
_ALL_ROUTERS = socket.inet_pton(socket.AF_INET6, "ff02::2")
_SOLICITED_NODES = socket.inet_pton(socket.AF_INET6, "ff02::1:ff00:0")[:13]
_ETHERTYPE_ARP, _ETHERTYPE_IPV6 = b"\x08\x06", b"\x86\xdd"
_ARP_REQUEST, ARP_REPLY = 1, 2
_ROUTER_SOLICITATION, _SOLICITATION, ADVERTISEMENT = 133, 135, 136
_ROUTER_AND_OVERRIDE = 0xA000_0000
_SOLICITED = 0x40
_SOURCE_MAC_OPTION, _TARGET_MAC_OPTION = b"\x01\x01", b"\x02\x01"


def announcement(mac: bytes, address: bytes) -> list[bytes]:
    if len(address) == 4:
        # Some neighbours heed only a request, and others only a reply.
        return [
            _arp(_BROADCAST, _ARP_REQUEST, mac, address, _BROADCAST, address),
            _arp(_BROADCAST, ARP_REPLY, mac, address, mac, address),
        ]
    body = struct.pack("!I", _ROUTER_AND_OVERRIDE) + address + _TARGET_MAC_OPTION + mac
    return [_icmpv6(b"", mac, address, _ALL_NODES, ADVERTISEMENT, body)]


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
            target_mac or _BROADCAST, _ARP_REQUEST, mac, source, bytes(6), target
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
    asks = frame[:6] == _BROADCAST and frame[21] == _ARP_REQUEST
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
    length, ends = 4 + len(body), source + destination
    summed = ends + struct.pack("!IIB3x", length, socket.IPPROTO_ICMPV6, kind) + body
    # A one's complement sum of 16-bit words is the remainder by 0xFFFF.
    message = struct.pack("!BxH", kind, -int.from_bytes(summed) % 0xFFFF) + body
    header = struct.pack("!IHBB", 6 << 28, length, socket.IPPROTO_ICMPV6, 255)
    to = to or b"\x33\x33" + destination[-4:]
    return to + mac + _ETHERTYPE_IPV6 + header + ends + message
