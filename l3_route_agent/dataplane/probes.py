"""Sends health probes, and collects the answers that the kernel has queued.

There is no thread: each round reads what came since the last, and then sends.
"""

import contextlib
import errno
import functools
import socket
import struct
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence

from oslo_log import log

from l3_route_agent.dataplane import frames, links, lookups, namespaces, netlink

LOG = log.getLogger(__name__)

# (namespace, device, IP version) -> (source, target, the target's MAC or nothing)
Wire = tuple[str, str, int]
Probes = Mapping[Wire, Sequence[tuple[bytes, bytes, bytes]]]
Answers = dict[Wire, dict[bytes, bytes]]

# These are drift repair's to report.
LOST_PORT = (errno.ENETDOWN, errno.ENXIO, errno.ENODEV, errno.EADDRNOTAVAIL)
ETH_P_ARP = 0x0806
_ICMP6_FILTER = 1
_BUFFER_BYTES = 1024 * 1024
# Fewer than the buffer holds: at this many, answers may have been dropped.
_MOST_READS = 1500
# Classic BPF. Requests, which flood an external network, must not fill the buffer.
_ONLY_ARP_REPLIES = struct.pack(
    "HBBI" * 4,
    *(0x28, 0, 0, 20),  # load the operation
    *(0x15, 0, 1, frames.ARP_REPLY),  # unless it is a reply, skip one
    *(0x06, 0, 0, 64),  # keep
    *(0x06, 0, 0, 0),  # drop
)


class _Sockets:
    """For one wire. They keep the namespace alive."""

    def __init__(self, wire: Wire) -> None:
        namespace, device, version = wire
        links.require_router_device(device)
        self.identity = namespaces.identity(namespace)
        self._read: Callable[[bytes], tuple[bytes, bytes] | None]
        with namespaces.entered(namespace), contextlib.ExitStack() as opened:
            self._routes = opened.enter_context(netlink.Netlink())
            self._sender = opened.enter_context(raw_socket(socket.AF_PACKET))
            if version == 4:
                self._listener, self._read = self._sender, frames.read_arp_reply
                netlink.attach_filter(self._sender, _ONLY_ARP_REPLIES)
                self._sender.bind((device, ETH_P_ARP))
            else:
                self._listener = opened.enter_context(raw_socket(socket.AF_INET6))
                self._read = frames.read_advertisement
                hear_advertisements(self._listener, device)
                self._sender.bind((device, 0))
            self._listener.setsockopt(
                socket.SOL_SOCKET, netlink.SO_RCVBUFFORCE, _BUFFER_BYTES
            )
            self._sender.setsockopt(
                socket.SOL_SOCKET, netlink.SO_SNDBUFFORCE, _BUFFER_BYTES
            )
            self.close = opened.pop_all().close

    def answers(self) -> dict[bytes, bytes] | None:
        answers: dict[bytes, bytes] = {}
        for _ in range(_MOST_READS):
            try:
                answer = self._read(self._listener.recv(64))
            except BlockingIOError:
                return answers
            if answer:
                answers[answer[0]] = answer[1]
        return None

    def send(self, probes: Sequence[tuple[bytes, bytes, bytes]]) -> None:
        mac = self._sender.getsockname()[4]
        for each in probes:
            frames.check_probe(*each)
        for source in {source for source, _, _ in probes}:
            # The agent hears of a failover late, and a frame would steal the MAC back.
            if not lookups.is_local(self._routes, source):
                raise OSError(errno.EADDRNOTAVAIL, "the router has lost its address")
        for source, target, target_mac in probes:
            self._sender.send(frames.probe(mac, source, target, target_mac))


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


@functools.lru_cache(maxsize=4096)
def _warn_once(wire: Wire, cause: str) -> None:
    LOG.warning("%s: cannot probe nexthops on %s: %s", *wire[:2], cause)


class Exchange:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._sockets: dict[Wire, _Sockets] = {}
        self._awaited: list[Wire] = []

    def collect(self) -> Answers:
        """The answers to the last probes, for wires that could not have lost one."""
        with self._lock:
            answers: Answers = {}
            for wire in self._sockets.keys() & self._awaited:
                with self._unless_broken(wire):
                    if (heard := self._sockets[wire].answers()) is not None:
                        answers[wire] = heard
            self._awaited = []
            return answers

    def send(self, probes: Probes, keep: Sequence[Wire] | None) -> None:
        """If ``keep`` is given, the sockets of all other wires are closed."""
        with self._lock:
            for wire in self._sockets.keys() - keep if keep is not None else ():
                self._close(wire)
            for wire, batch in probes.items():
                with self._unless_broken(wire):
                    sockets = self._opened(wire)
                    # What came in between answers nothing of ours.
                    sockets.answers()
                    sockets.send(batch)
                    self._awaited.append(wire)

    def forget(self, namespace: str) -> None:
        with self._lock:
            for wire in [wire for wire in self._sockets if wire[0] == namespace]:
                self._close(wire)

    def _opened(self, wire: Wire) -> _Sockets:
        sockets = self._sockets.get(wire)
        if sockets is None or sockets.identity != namespaces.identity(wire[0]):
            self._close(wire)
            sockets = self._sockets[wire] = _Sockets(wire)
        return sockets

    @contextlib.contextmanager
    def _unless_broken(self, wire: Wire) -> Iterator[None]:
        """A wire that fails proves nothing of its nexthops."""
        try:
            yield
        except namespaces.NamespaceMissing:
            self._close(wire)
        except OSError as error:
            self._close(wire)
            if error.errno not in LOST_PORT:
                _warn_once(wire, str(error))

    def _close(self, wire: Wire) -> None:
        if sockets := self._sockets.pop(wire, None):
            sockets.close()
