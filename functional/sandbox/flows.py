"""Many UDP flows to one address that several hosts serve, to see where each goes."""

import contextlib
import select
import socket
import struct

from functional.sandbox import probes

_MESSAGE = struct.Struct("=II")
# Few enough for the userspace datapath's queues.
_BURST = 32


class Flows:
    def __init__(self, client, servers, destination, count=64):
        self._sockets = contextlib.ExitStack()
        keep = self._sockets.enter_context
        family = probes.family_of(destination)
        self._listeners, port = {}, 0
        for host in servers:
            listener = keep(probes.udp_server(host, family, port))
            self._listeners[listener], port = host, listener.getsockname()[1]
        self._target = destination, port
        self._senders = [
            keep(client.socket(family, socket.SOCK_DGRAM)) for _ in range(count)
        ]
        self._survey = 0

    def close(self):
        self._sockets.close()

    def survey(self, patience=1):
        """Sends a datagram on each flow. Returns who got each; None if nobody."""
        self._survey += 1
        owners = [None] * len(self._senders)
        for start in range(0, len(owners), _BURST):
            burst = range(start, min(start + _BURST, len(owners)))
            for number in burst:
                with probes.unless_unreachable():
                    message = _MESSAGE.pack(self._survey, number)
                    self._senders[number].sendto(message, self._target)
            while not all(owners[number] for number in burst):
                ready, _, _ = select.select(list(self._listeners), [], [], patience)
                if not ready:
                    break
                for listener in ready:
                    survey, number = _MESSAGE.unpack(listener.recv(64))
                    if survey == self._survey:
                        owners[number] = self._listeners[listener]
        return owners


def used_by_new_flows(client, hosts, address):
    """Flows that are running stay where they began, so these are made afresh."""
    with contextlib.closing(Flows(client, hosts, address)) as flows:
        return set(flows.survey())
