"""What arrives at a host's device, read from a packet socket."""

import ipaddress
import select
import socket
import typing

from functional.sandbox import hosts, queues

_ETH_P_ALL = 0x0003
_ETHERNET_HEADER = 14
_VXLAN_PORT, _UDP_AND_VXLAN_HEADERS = 4789, 16
_PROTOCOLS = {1: "icmp", 6: "tcp", 17: "udp", 58: "icmpv6"}


class Packet(typing.NamedTuple):
    """For ARP, the sender and the target. For VXLAN, the inner packet."""

    protocol: str
    source: str
    destination: str
    source_mac: str
    payload: bytes


class Capture:
    """Keeps the ARP, IP and hello frames that a device receives from now on."""

    def __init__(self, host, device=hosts.DEVICE):
        self._packets = []
        self._socket = host.socket(socket.AF_PACKET, socket.SOCK_RAW)
        queues.deepen(self._socket)
        self._socket.bind((device, _ETH_P_ALL))

    def __enter__(self):
        return self

    def __exit__(self, *_exception):
        self.close()

    def close(self):
        self._socket.close()

    def packets(self, **fields):
        """The packets so far, oldest first, whose fields have the given values."""
        while select.select([self._socket], [], [], 0)[0]:
            frame, (_device, _type, direction, *_) = self._socket.recvfrom(65535)
            if direction != socket.PACKET_OUTGOING and (packet := _parse(frame)):
                self._packets.append(packet)
        return [
            packet
            for packet in self._packets
            if all(getattr(packet, name) == value for name, value in fields.items())
        ]


def _parse(frame):
    body = frame[_ETHERNET_HEADER:]
    match frame[12:14].hex():
        case "0806":
            protocol, source, destination = "arp", body[14:18], body[24:28]
            payload = body
        case "0800":
            protocol, source, destination = body[9], body[12:16], body[16:20]
            payload = body[(body[0] & 0x0F) * 4 :]
        case "86dd":
            protocol, source, destination = body[6], body[8:24], body[24:40]
            payload = body[40:]
        case "8035":
            return Packet("rarp", "", "", frame[6:12].hex(":"), body)
        case "88b5":
            return Packet("hello", "", "", frame[6:12].hex(":"), body)
        case _:
            return None
    if protocol == socket.IPPROTO_UDP and int.from_bytes(payload[2:4]) == _VXLAN_PORT:
        return _parse(payload[_UDP_AND_VXLAN_HEADERS:])
    return Packet(
        protocol=_PROTOCOLS.get(protocol, str(protocol)),
        source=str(ipaddress.ip_address(source)),
        destination=str(ipaddress.ip_address(destination)),
        source_mac=frame[6:12].hex(":"),
        payload=payload,
    )
