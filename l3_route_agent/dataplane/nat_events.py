"""Hears of translated connections as they end, in a privileged daemon of its own.

The kernel tells of an end off the forwarding path, and then says when it began too.
That daemon has the lowest priority, and shares no interpreter with updates.
"""

import contextlib
import functools
import os
import resource
import select
import socket
import struct
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from l3_route_agent.dataplane import bpf, conntrack, namespaces, netlink
from l3_route_agent.dataplane.context import nat_logging
from l3_route_agent.model import translations
from l3_route_agent.model.translations import Tracked

MOST_PER_CALL = 20_000
_CALL_SECONDS = 1
_DESTROY_GROUP = 1 << 2
_HEADER_BYTES, _STATUS, _TRANSLATED = 16, 3, 0x30
_ONLY_TRANSLATED = (
    bpf.load_attribute(_HEADER_BYTES + 4, _STATUS)
    + bpf.drop_unless_any(_TRANSLATED)
    + bpf.keep()
)
# Expired connections go in bursts. Only what is queued takes memory.
_BUFFER_BYTES = 16 * 1024 * 1024
_SOL_NETLINK, _NO_ENOBUFS, _SO_MEMINFO = 270, 5, 55
_DROPS = struct.Struct("=32xI")
# Namespaces take turns, so that a flood in one costs no other its records.
_READS_PER_TURN = 100


class Batch(NamedTuple):
    """Of one namespace."""

    connections: str
    length: int
    fixed_addresses: list[str]
    dropped: int


class Collected(NamedTuple):
    # By namespace.
    batches: dict[str, Batch]
    # The namespaces that it listens in, and those of them that are new.
    listening: list[str]
    begun: list[str]
    # Whether all that had ended before the call is read.
    has_caught_up: bool


class _Source:
    def __init__(self, namespace: str) -> None:
        self.identity = namespaces.identity(namespace)
        self.ended: list[Tracked] = []
        self._drops = 0
        with namespaces.entered(namespace), contextlib.ExitStack() as opened:
            self._table = opened.enter_context(netlink.Netlink(netlink.NETFILTER))
            kind = socket.SOCK_RAW | socket.SOCK_NONBLOCK
            events = socket.socket(socket.AF_NETLINK, kind, netlink.NETFILTER)
            self.events = opened.enter_context(events)
            events.setsockopt(socket.SOL_SOCKET, netlink.SO_RCVBUFFORCE, _BUFFER_BYTES)
            events.setsockopt(_SOL_NETLINK, _NO_ENOBUFS, 1)
            netlink.attach_filter(events, _ONLY_TRANSLATED)
            events.bind((0, _DESTROY_GROUP))
            self.close = opened.pop_all().close

    def read(self, most: int) -> int:
        before = len(self.ended)
        with contextlib.suppress(BlockingIOError):
            for _ in range(most):
                message = self.events.recv(1024)
                self.ended.append(conntrack.decode(message[_HEADER_BYTES:]))
        return len(self.ended) - before

    def end_all(self) -> None:
        """A namespace that is deleted tells of nothing."""
        self.read(_BUFFER_BYTES)
        now = int(time.time())
        self.ended += (c._replace(ended=now) for c in conntrack.read_all(self._table))

    def take(self) -> Batch:
        info = self.events.getsockopt(socket.SOL_SOCKET, _SO_MEMINFO, _DROPS.size)
        before, (self._drops,) = self._drops, _DROPS.unpack(info)
        ended, self.ended = self.ended, []
        return _batch(ended, (self._drops - before) % 2**32)


def _batch(ended: Iterable[Tracked], dropped: int) -> Batch:
    now = int(time.time())
    found = [
        translation
        for each in ended
        if len(each.source.address) == 4
        for translation in translations.translations(
            each if each.ended else each._replace(ended=now)
        )
    ]
    addresses = {each.fixed_address for each in found}
    text = translations.SEPARATOR.join(map(str, found))
    return Batch(text, len(found), list(addresses), dropped)


class _Collector:
    def __init__(self) -> None:
        self._sources: dict[str, _Source] = {}
        self._by_descriptor: dict[int, _Source] = {}
        self._poller = select.epoll()
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    def collect(self, watched: Sequence[str]) -> Collected:
        batches, begun = {}, []
        identities = {each: namespaces.identity(each) for each in watched}
        for name, source in list(self._sources.items()):
            if source.identity != identities.get(name):
                del self._sources[name], self._by_descriptor[source.events.fileno()]
                self._poller.unregister(source.events)
                with contextlib.closing(source):
                    source.end_all()
                    batches[name] = source.take()
        # One that was made anew is opened in the next call.
        for name in identities.keys() - self._sources.keys() - batches.keys():
            with contextlib.suppress(namespaces.NamespaceMissing):
                source = self._sources[name] = _Source(name)
                self._by_descriptor[source.events.fileno()] = source
                self._poller.register(source.events, select.EPOLLIN)
                begun.append(name)
        is_any_remade = any(map(identities.get, batches))
        has_caught_up = self._read() and not is_any_remade
        batches |= {name: s.take() for name, s in self._sources.items() if s.ended}
        return Collected(batches, list(self._sources), begun, has_caught_up)

    def _read(self) -> bool:
        """Returns whether some turn emptied every queue."""
        left, deadline = MOST_PER_CALL, time.monotonic() + _CALL_SECONDS
        has_caught_up = False
        while left > 0 and (wait := deadline - time.monotonic()) > 0:
            counts = [
                self._by_descriptor[descriptor].read(_READS_PER_TURN)
                for descriptor, _ in self._poller.poll(wait)
            ]
            left -= sum(counts)
            has_caught_up |= _READS_PER_TURN not in counts
        return has_caught_up


_collector = functools.cache(_Collector)


@nat_logging.entrypoint
def collect_translations(watched: Sequence[str]) -> Collected:
    """Listens for a second."""
    os.setpriority(os.PRIO_PROCESS, 0, 19)
    return _collector().collect(watched)
