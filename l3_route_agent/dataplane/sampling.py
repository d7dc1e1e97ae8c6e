"""Samples the packets on routers' inner ports, to tell which VMs they are for."""

import collections
import contextlib
import selectors
import socket
import time
from collections.abc import Mapping

from l3_route_agent.dataplane import bpf, namespaces, netlink
from l3_route_agent.model import names

_ETH_P_ALL = 0x0003
_HEADER_BYTES = 40
# By Ethernet type: where the length is, what that leaves out, and both addresses.
_LAYOUTS = {
    0x0800: (slice(2, 4), 0, slice(12, 16), slice(16, 20)),
    0x86DD: (slice(4, 6), 40, slice(8, 24), slice(24, 40)),
}
_BUFFER_BYTES = 4 * 1024 * 1024

# Bytes, by namespace, the VM's address, and whether it sent them.
Volumes = collections.Counter[tuple[str, bytes, bool]]


def sample(one_in: Mapping[str, int], seconds: float) -> Volumes:
    """Looks at one in so many of each namespace's packets, and scales them up."""
    volumes: Volumes = collections.Counter()
    with contextlib.ExitStack() as opened, selectors.DefaultSelector() as selector:
        for namespace, rate in one_in.items():
            with namespaces.entered(namespace):
                tap = socket.socket(
                    socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(_ETH_P_ALL)
                )
            opened.enter_context(tap)
            netlink.attach_filter(tap, bpf.DROP)
            tap.setsockopt(socket.SOL_SOCKET, netlink.SO_RCVBUFFORCE, _BUFFER_BYTES)
            selector.register(tap, selectors.EVENT_READ, (tap, namespace, rate))
        for key in selector.get_map().values():
            tap, _, rate = key.data
            chosen = bpf.keep_within(0, bpf.WHOLE // rate, _HEADER_BYTES)
            netlink.attach_filter(tap, bpf.load(bpf.RANDOM) + chosen + bpf.DROP)
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            for key, _ in selector.select(left):
                _count(volumes, *key.data)
    return volumes


def _count(volumes: Volumes, tap: socket.socket, namespace: str, rate: int) -> None:
    header, (device, ethertype, kind, *_) = tap.recvfrom(_HEADER_BYTES)
    if ethertype in _LAYOUTS and names.is_inner(device):
        length, more, source, destination = _LAYOUTS[ethertype]
        is_sent = kind != socket.PACKET_OUTGOING
        address = header[source if is_sent else destination]
        volumes[namespace, address, is_sent] += (
            int.from_bytes(header[length]) + more
        ) * rate
