"""keepalived's adverts: VRRP version 2 over IPv4, bare or within AH."""

import hmac
import socket
import struct

from l3_route_agent.dataplane import frames

VRRP, AH = 112, socket.IPPROTO_AH
_HEADER_BYTES, _AH_BYTES, _VRRP_BYTES = 20, 24, 20
_SEQUENCE, _DIGEST = slice(28, 32), slice(32, 44)
_KEY_BYTES = 8


def number_at(protocol: int) -> int:
    """Where a packet has its router's number. The priority follows."""
    return _HEADER_BYTES + _AH_BYTES * (protocol == AH) + 1


def read(data: bytes) -> bytes | None:
    """The packet with no padding, unless it is cut short or has been routed."""
    length = int.from_bytes(data[2:4])
    if len(data) < max(length, _HEADER_BYTES) or (data[0], data[8]) != (0x45, 255):
        return None
    return data[:length] if length >= number_at(data[9]) - 1 + _VRRP_BYTES else None


def priority(packet: bytes) -> int:
    return packet[number_at(packet[9]) + 1]


def active_address(packet: bytes) -> bytes:
    start = number_at(packet[9]) + 7
    return packet[start : start + 4]


def priority_zero(last: bytes, source: bytes, password: str) -> bytes:
    """What would follow the advert ``last`` if ``source`` gave up the role."""
    packet, start = bytearray(last), number_at(last[9]) - 1
    packet[10:16] = bytes(2) + source
    packet[start + 2] = 0
    packet[start + 6 : start + 8] = bytes(2)
    packet[start + 6 : start + 8] = frames.checksum(packet[start:])
    if last[9] == AH:
        sequence = (int.from_bytes(last[_SEQUENCE]) + 1) & 0xFFFF_FFFF
        packet[24:44] = struct.pack("!4sI12x", source, sequence)
        # The digest leaves out the fields that may change on the way.
        signed = packet[:1] + bytes(1) + packet[2:6] + bytes(2) + packet[8:]
        key = password.encode()[:_KEY_BYTES]
        packet[_DIGEST] = hmac.digest(key, signed, "md5")[:12]
    packet[10:12] = frames.checksum(packet[:_HEADER_BYTES])
    return bytes(packet)
