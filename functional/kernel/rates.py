"""Measures what gets through a limit, in kilobits a second."""

import contextlib
import select
import socket
import struct
import time

from functional.sandbox import probes, queues

_DATA = bytes(1000)
# tc counts the headers too.
_FRAME_KB = (len(_DATA) + 42) * 8 / 1000


def offer(sender, target, receiver, count, seconds):
    """Returns the kilobits that arrive of so many datagrams, and the seconds taken."""
    queues.deepen(receiver)
    began = time.monotonic()
    for number in range(count):
        time.sleep(max(0, began + number * seconds / count - time.monotonic()))
        sender.sendto(_DATA, target)
    spent, arrived = time.monotonic() - began, 0
    receiver.settimeout(0.2)
    with probes.unless_unreachable():
        while receiver.recv(len(_DATA)):
            arrived += 1
    return arrived * _FRAME_KB, spent


@contextlib.contextmanager
def udp_ends(vm, outside):
    """By direction: a sender, its target and the receiver."""
    with (
        probes.udp_server(outside, socket.AF_INET) as far,
        probes.udp_server(vm, socket.AF_INET) as near,
    ):
        target = outside.address(), far.getsockname()[1]
        far.settimeout(10)
        near.sendto(b"hello", target)
        _, translated = far.recvfrom(16)
        yield {"egress": (near, target, far), "ingress": (far, translated, near)}


def udp(vm, outside, offered_kbps, seconds):
    """By direction, with the burst."""
    count = int(offered_kbps * seconds / _FRAME_KB)
    with udp_ends(vm, outside) as ends:
        found = {name: offer(*each, count, seconds) for name, each in ends.items()}
    return {name: kilobits / spent for name, (kilobits, spent) in found.items()}


def tcp(vm, outside, seconds):
    """By direction, with the burst. Each has a connection of its own."""
    found = {}
    for direction in ("egress", "ingress"):
        with probes.TcpSession(vm, outside, outside.address()) as session:
            ends = session._client_end, session._server_end
            found[direction] = _pour(
                *ends[:: 1 if direction == "egress" else -1], seconds
            )
    return found


def _pour(sender, receiver, seconds):
    sender.setblocking(False)
    # Or what is left unsent would go on taking the limit.
    sender.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    block, received, deadline = bytes(65536), 0, time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        readable, writable, _ = select.select([receiver], [sender], [], left)
        if writable:
            sender.send(block)
        if readable:
            received += len(receiver.recv(len(block)))
    return received * 8 / 1000 / seconds
