"""Tells which routers' namespaces have changed, with no thread and no parsing.

Each namespace has a few small sockets subscribed to the kernel's events. One that
is readable, or has overflowed, means "compare this router again". The kernel drops the
events of our own requests.
"""

import contextlib
import errno
import resource
import select
import socket
import struct
import sys
import threading
from collections.abc import Container, Sequence
from dataclasses import dataclass

from pyroute2.netlink import rtnl

from l3_route_agent.dataplane import iptables, namespaces, netlink

_GROUPS = {
    netlink.ROUTE: rtnl.RTMGRP_LINK
    | rtnl.RTMGRP_IPV4_IFADDR
    | rtnl.RTMGRP_IPV4_ROUTE
    | rtnl.RTMGRP_IPV6_IFADDR
    | rtnl.RTMGRP_IPV6_ROUTE
    | rtnl.RTMGRP_IPV4_RULE
    | rtnl.RTMGRP_TC
    | 1 << 18  # RTNLGRP_IPV6_RULE
    | 1 << 31,  # RTNLGRP_NEXTHOP
    netlink.NETFILTER: 1 << 6,  # NFNLGRP_NFTABLES
}
# A filter answers with how many bytes to keep. The kernel would also cut the event for
# all who listened before us, and keepalived would miss that its port has gone down.
_WHOLE = 0xFFFF_FFFF
# These are classic BPF. An event that a request caused carries its sender's port.
_UPPER_HALF_OF_PORT = 14 if sys.byteorder == "little" else 12
_NOT_OURS = struct.pack(
    "HBBI" * 3,
    *(0x28, 0, 0, _UPPER_HALF_OF_PORT),  # load it
    *(0x15, 0, 1, netlink.OWN_PORTS),  # unless it is ours, skip one
    *(0x06, 0, 0, 0),  # drop
)
# The kernel keeps the local table in step with the addresses, in its own name.
_NOT_LOCAL_ROUTES = struct.pack(
    "HBBI" * 7,
    *(0x28, 0, 0, 4),  # load the type
    *(0x15, 1, 0, socket.htons(rtnl.RTM_NEWROUTE)),  # if it is this, skip one
    *(0x15, 0, 3, socket.htons(rtnl.RTM_DELROUTE)),  # unless it is this, skip three
    *(0x30, 0, 0, 20),  # load the table
    *(0x15, 0, 1, 255),  # unless it is the local one, skip one
    *(0x06, 0, 0, 0),  # drop
    *(0x06, 0, 0, _WHOLE),  # keep
)
# Learned neighbours change all the time.
_ONLY_REQUESTED = struct.pack(
    "HBBI" * 4,
    *(0x20, 0, 0, 12),  # load the port
    *(0x15, 1, 0, 0),  # if it is the kernel's, skip one
    *(0x06, 0, 0, _WHOLE),  # keep
    *(0x06, 0, 0, 0),  # drop
)
_BUFFER_BYTES = 4096
# More than the buffer holds: a busy writer cannot keep us draining.
_MOST_READS = 64
# Reading legacy tables is the largest cost of an idle node, so only these are read.
_TABLES_WITH_MARKS = (b"nat", b"filter")
_CALLS_PER_LEGACY_READ = 3


@dataclass
class _Watch:
    identity: int | None
    sockets: list[socket.socket]
    legacy: iptables.LegacyTables
    legacy_shape: tuple[bytes, ...]


class Monitor:
    """Its sockets keep a namespace alive, so it lets go of one that lost its name."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._poller = select.epoll()
        self._watches: dict[str, _Watch] = {}
        self._namespace_of: dict[int, str] = {}
        self._calls = 0
        self._names = namespaces.Names()
        # rootwrap leaves us 1,024 descriptors.
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    def changed(
        self, watched: Sequence[str], with_neighbours: Container[str]
    ) -> list[str]:
        """Those that changed since the last call, are missing, or are new to us."""
        with self._lock:
            for namespace in self._watches.keys() - watched:
                self._close(namespace)
            changed = {self._namespace_of[fd] for fd, _ in self._poller.poll(0)}
            for namespace in changed:
                for listener in self._watches[namespace].sockets:
                    _drain(listener)
            self._calls += 1
            renamed = self._names.may_have_changed()
            for turn, namespace in enumerate(watched, self._calls):
                its_turn = turn % _CALLS_PER_LEGACY_READ == 0
                try:
                    if not self._is_watched(namespace, renamed or namespace in changed):
                        changed.add(namespace)
                        self._close(namespace)
                        self._open(namespace, namespace in with_neighbours)
                    elif self._legacy_changed(
                        namespace, namespace in changed, its_turn
                    ):
                        changed.add(namespace)
                except (namespaces.NamespaceMissing, OSError, ValueError):
                    # The comparison meets the same fault, and reports it.
                    changed.add(namespace)
            return list(changed)

    def forget(self, namespace: str) -> None:
        with self._lock:
            self._close(namespace)

    def _is_watched(self, namespace: str, in_doubt: bool) -> bool:
        watch = self._watches.get(namespace)
        return watch is not None and (
            not in_doubt or watch.identity == namespaces.identity(namespace)
        )

    def _legacy_changed(self, namespace: str, had_event: bool, its_turn: bool) -> bool:
        watch = self._watches[namespace]
        if had_event:
            # Legacy tables come into being on their first use.
            with namespaces.entered(namespace):
                tables = iptables.LegacyTables(_TABLES_WITH_MARKS)
            watch.legacy.close()
            watch.legacy = tables
        elif not (its_turn and watch.legacy_shape):
            return False
        before, watch.legacy_shape = watch.legacy_shape, watch.legacy.shape()
        return watch.legacy_shape != before

    def _open(self, namespace: str, with_neighbours: bool) -> None:
        identity = namespaces.identity(namespace)
        with namespaces.entered(namespace), contextlib.ExitStack() as on_error:
            legacy = on_error.enter_context(
                contextlib.closing(iptables.LegacyTables(_TABLES_WITH_MARKS))
            )
            watch = _Watch(identity, [], legacy, legacy.shape())
            for protocol, groups in _GROUPS.items():
                kind = socket.SOCK_RAW | socket.SOCK_NONBLOCK
                listener = socket.socket(socket.AF_NETLINK, kind, protocol)
                watch.sockets.append(on_error.enter_context(listener))
                listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)
                netlink.attach_filter(listener, _NOT_OURS + _NOT_LOCAL_ROUTES)
                listener.bind((0, groups))
                self._poller.register(listener, select.EPOLLIN)
            if with_neighbours:
                listener = socket.socket(socket.AF_NETLINK, kind, netlink.ROUTE)
                watch.sockets.append(on_error.enter_context(listener))
                netlink.attach_filter(listener, _NOT_OURS + _ONLY_REQUESTED)
                listener.bind((0, rtnl.RTMGRP_NEIGH))
                self._poller.register(listener, select.EPOLLIN)
            on_error.pop_all()
        self._watches[namespace] = watch
        self._namespace_of.update((each.fileno(), namespace) for each in watch.sockets)

    def _close(self, namespace: str) -> None:
        if watch := self._watches.pop(namespace, None):
            watch.legacy.close()
            for listener in watch.sockets:
                self._poller.unregister(listener)
                del self._namespace_of[listener.fileno()]
                listener.close()


def _drain(listener: socket.socket) -> None:
    for _ in range(_MOST_READS):
        try:
            listener.recv(1)
        except BlockingIOError:
            return
        except OSError as error:
            if error.errno != errno.ENOBUFS:
                raise
