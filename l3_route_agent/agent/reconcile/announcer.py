"""Schedules gratuitous ARP and unsolicited neighbour advertisements."""

import functools
from collections.abc import Collection

from l3_route_agent.agent.timers import Timers
from l3_route_agent.dataplane import entrypoints
from l3_route_agent.model.kernel import Address

# Over a second apart: Linux ignores an update that follows another more closely.
_REPEAT_SECONDS = (0, 2, 4)
# A burst must fit the queue of a tap device, which holds 1,000 frames.
_BURST_ADDRESSES = 250
_BURST_GAP_SECONDS = 0.05


class Announcer:
    def __init__(self) -> None:
        self._timers = Timers("Announcing addresses")

    def announce(self, namespace: str, addresses: Collection[Address]) -> None:
        ordered = sorted(addresses)
        for number, start in enumerate(range(0, len(ordered), _BURST_ADDRESSES)):
            burst = ordered[start : start + _BURST_ADDRESSES]
            send = functools.partial(entrypoints.announce, namespace, burst)
            for delay in _REPEAT_SECONDS:
                self._timers.call_later(delay + number * _BURST_GAP_SECONDS, send)

    def stop(self) -> None:
        self._timers.stop()
