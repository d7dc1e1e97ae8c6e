"""A port's sockets for probing nexthops by ARP and neighbour discovery."""

import contextlib
import errno
import socket
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from l3_route_agent.dataplane import bpf, frames, hellos, lookups, netlink
from l3_route_agent.model import ip

# These are drift repair's to report.
LOST_PORT = (errno.ENETDOWN, errno.ENXIO, errno.ENODEV, errno.EADDRNOTAVAIL)
ETH_P_ARP, ETH_P_IP, ETH_P_IPV6 = 0x0806, 0x0800, 0x86DD
# Where a frame has its IPv6 packet's protocol, and that packet's message.
PROTOCOL_V6, MESSAGE_V6 = 20, 54
_ICMP6_FILTER = 1
_BUFFER_BYTES = 1024 * 1024
# Fewer than the buffer holds: at this many, answers may have been dropped.
_MOST_READS = 1500
_LONGEST_ANSWER = 96
# Requests, which flood an external network, must not fill the buffer.
_ONLY_ARP_REPLIES = bpf.load_short(20) + bpf.drop_unless(frames.ARP_REPLY) + bpf.keep()
_ONLY_ADVERTISEMENTS = (
    bpf.load_byte(PROTOCOL_V6)
    + bpf.drop_unless(socket.IPPROTO_ICMPV6)
    + bpf.load_byte(MESSAGE_V6)
    + bpf.drop_unless(frames.ADVERTISEMENT)
    + bpf.keep()
)
_FAILING = b"l3rf"
_KEY_BYTES = 16


class Flooded(Exception):
    """So much came that an answer may have been lost."""


class WireSockets:
    """Made in the port's namespace, which they keep alive until ``opened`` closes."""

    def __init__(
        self, device: str, opened: contextlib.ExitStack, ethertype: int, program: bytes
    ) -> None:
        self._routes = opened.enter_context(netlink.Netlink())
        self._listener = self._sender = opened.enter_context(
            raw_socket(socket.AF_PACKET)
        )
        for option in (netlink.SO_RCVBUFFORCE, netlink.SO_SNDBUFFORCE):
            self._sender.setsockopt(socket.SOL_SOCKET, option, _BUFFER_BYTES)
        netlink.attach_filter(self._sender, program)
        self._sender.bind((device, ethertype))

    def send(self, probes: Sequence[Any]) -> None:
        raise NotImplementedError

    def answers(self) -> dict[Any, bytes]:
        raise NotImplementedError

    @property
    def _mac(self) -> bytes:
        return bytes(self._sender.getsockname()[4])

    def _received(self) -> Iterator[bytes]:
        for _ in range(_MOST_READS):
            try:
                yield self._listener.recv(_LONGEST_ANSWER)
            except BlockingIOError:
                return
        raise Flooded

    def _require_own(self, sources: Iterable[bytes]) -> None:
        """The agent hears of a failover late, and a frame would steal the MAC back."""
        if not all(lookups.is_local(self._routes, each) for each in set(sources)):
            raise OSError(errno.EADDRNOTAVAIL, "the router has lost its address")

    def _ask(self, probes: Sequence[Any]) -> None:
        # What came in between answers nothing of ours.
        with contextlib.suppress(Flooded):
            self.answers()
        for each in probes:
            frames.check_probe(*each[:3])
        self._require_own(source for source, *_ in probes)
        mac = self._mac
        for source, target, target_mac, *_ in probes:
            self._sender.send(frames.probe(mac, source, target, target_mac))


class Asking(WireSockets):
    def __init__(self, device: str, version: int, opened: contextlib.ExitStack) -> None:
        super().__init__(device, opened, ETH_P_ARP * (version == 4), _ONLY_ARP_REPLIES)
        self._read: Callable[[bytes], tuple[bytes, bytes] | None] = (
            frames.read_arp_reply
        )
        if version == 6:
            self._read = frames.read_advertisement
            self._listener = opened.enter_context(raw_socket(socket.AF_INET6))
            hear_advertisements(self._listener, device)
            self._listener.setsockopt(
                socket.SOL_SOCKET, netlink.SO_RCVBUFFORCE, _BUFFER_BYTES
            )

    def send(self, probes: Sequence[Any]) -> None:
        self._ask(probes)

    def answers(self) -> dict[Any, bytes]:
        return dict(filter(None, map(self._read, self._received())))


class AskingApart(WireSockets):
    """An answer to a distributed router stays on the nexthop's host.

    So it also asks from a MAC of its own, and from addresses that no port has. It
    cannot ask from none: a nexthop that is starting would take that for a duplicate.
    """

    def __init__(self, device: str, version: int, opened: contextlib.ExitStack) -> None:
        if version == 4:
            super().__init__(device, opened, ETH_P_ARP, _ONLY_ARP_REPLIES)
        else:
            super().__init__(device, opened, ETH_P_IPV6, _ONLY_ADVERTISEMENTS)
        self._version = version
        self._alias = frames.random_mac()

    def send(self, probes: Sequence[Any]) -> None:
        self._ask(probes)
        for _, target, target_mac, network in probes:
            # Some hosts ignore the one, and some the other.
            sources = [b"\xa9\xfe\xfe" + self._alias[-1:], *filter(None, [network])]
            for source in (
                sources if self._version == 4 else [ip.link_local_v6(self._alias)]
            ):
                frames.check_probe(source, target, target_mac)
                self._sender.send(frames.probe(self._alias, source, target, target_mac))

    def answers(self) -> dict[Any, bytes]:
        answers, own = dict[Any, bytes](), self._mac
        for frame in self._received():
            if self._version == 4:
                found = frames.read_arp_reply(frame)
            else:
                found = frames.read_advertisement(frame[MESSAGE_V6:])
            if found and frame[:6] in (own, self._alias):
                address, mac = found
                answers[address] = mac or answers.get(address, b"")
                if frame[:6] == own:
                    answers[address,] = mac
        return answers


class Telling(WireSockets):
    """Only the nexthop's host hears a check's answers, and tells the others."""

    def __init__(
        self, device: str, _version: int, opened: contextlib.ExitStack
    ) -> None:
        program = bpf.load(14) + bpf.drop_unless(int.from_bytes(_FAILING)) + bpf.keep()
        super().__init__(device, opened, hellos.ETHERTYPE, program)
        self._header = frames.BROADCAST + frames.random_mac()
        self._header += hellos.ETHERTYPE.to_bytes(2) + _FAILING

    def send(self, probes: Sequence[Any]) -> None:
        for key in probes:
            self._sender.send(self._header + bytes(key)[:_KEY_BYTES])

    def answers(self) -> dict[Any, bytes]:
        start = len(self._header)
        return {frame[start : start + _KEY_BYTES]: b"" for frame in self._received()}


def raw_socket(family: int) -> socket.socket:
    protocol = socket.IPPROTO_ICMPV6 if family == socket.AF_INET6 else 0
    return socket.socket(family, socket.SOCK_RAW | socket.SOCK_NONBLOCK, protocol)


def hear_advertisements(listener: socket.socket, device: str) -> None:
    """By an ICMPv6 socket: a packet socket would look at every forwarded packet."""
    blocked = [0xFFFF_FFFF] * 8
    blocked[frames.ADVERTISEMENT // 32] ^= 1 << frames.ADVERTISEMENT % 32
    kinds = struct.pack("8I", *blocked)
    listener.setsockopt(socket.IPPROTO_ICMPV6, _ICMP6_FILTER, kinds)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, device.encode())
