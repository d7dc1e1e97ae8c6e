"""Hears from the kernel of every change to a namespace's network and netfilter."""

import collections
import contextlib
import socket
import struct

_NETLINK_NETFILTER = 12
_SOL_NETLINK = 270
_ADD_MEMBERSHIP = 1
_GROUPS = {
    "link": (socket.NETLINK_ROUTE, 1),
    "tc": (socket.NETLINK_ROUTE, 4),
    "IPv4 address": (socket.NETLINK_ROUTE, 5),
    "IPv4 route": (socket.NETLINK_ROUTE, 7),
    "IPv6 address": (socket.NETLINK_ROUTE, 9),
    "IPv6 route": (socket.NETLINK_ROUTE, 11),
    "IPv4 sysctl": (socket.NETLINK_ROUTE, 24),
    "IPv6 sysctl": (socket.NETLINK_ROUTE, 25),
    "nexthop": (socket.NETLINK_ROUTE, 32),
    "nftables": (_NETLINK_NETFILTER, 7),
}


class Writes:
    """A context; afterwards `seen` counts the changes by kind and message type."""

    def __init__(self, namespace):
        self._namespace = namespace
        self._listeners = {}
        self.seen = collections.Counter()

    def __enter__(self):
        for kind, (protocol, group) in _GROUPS.items():
            listener = self._namespace.socket(
                socket.AF_NETLINK, socket.SOCK_RAW, protocol
            )
            self._listeners[listener] = kind
            listener.setblocking(False)
            listener.bind((0, 0))
            listener.setsockopt(_SOL_NETLINK, _ADD_MEMBERSHIP, group)
        self._iptables = self._iptables_rules()
        return self

    def __exit__(self, *_exception):
        for listener, kind in self._listeners.items():
            with listener, contextlib.suppress(BlockingIOError):
                while event := listener.recv(65536):
                    (message,) = struct.unpack_from("=4xH", event)
                    self.seen[kind, message] += 1
        # The legacy backend tells of nothing.
        if self._iptables != self._iptables_rules():
            self.seen["iptables"] += 1

    def _iptables_rules(self):
        return [
            line
            for program in ("iptables-save", "ip6tables-save")
            for line in self._namespace.run(program).splitlines()
            if line.startswith("-A")
        ]
