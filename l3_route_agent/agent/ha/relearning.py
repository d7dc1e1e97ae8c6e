"""Has switches learn a successor's MACs over and over, while it takes a role.

ovs-vswitchd learns from its datapath's counters too, up to half a second late. So the
former active node's last frames can take a MAC back after keepalived's announcements.
"""

import threading
import time
from collections.abc import Sequence
from concurrent import futures

from oslo_log import log

from l3_route_agent.dataplane import entrypoints
from l3_route_agent.model.kernel import Address

LOG = log.getLogger(__name__)

_ROUND_SECONDS = 0.02
_PORTS_PER_ROUND = 5
# A busy switch reads its counters later than that.
_LINGERING_SECONDS = 1
# Every frame is flooded, and is work for each ovs-vswitchd that it reaches.
_MOST_ROUTERS = 8


class Relearning:
    """Each router has a thread meanwhile: closing a packet socket takes some time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # By namespace.
        self._until: dict[str, float] = {}
        self._workers = futures.ThreadPoolExecutor(_MOST_ROUTERS, "Repeating MACs")

    def expect(self, namespace: str, addresses: Sequence[Address]) -> None:
        """Call it often, until the role has come. Nothing is sent before that."""
        with self._lock:
            if namespace not in self._until:
                if len(self._until) == _MOST_ROUTERS:
                    return
                self._workers.submit(self._repeat, namespace, addresses)
            self._until[namespace] = time.monotonic() + _LINGERING_SECONDS

    def stop(self) -> None:
        self._workers.shutdown()

    def _repeat(self, namespace: str, addresses: Sequence[Address]) -> None:
        has_failed, ports = False, len({each.device for each in addresses})
        while not self._has_ended(namespace):
            due = time.monotonic() + _ROUND_SECONDS * max(ports / _PORTS_PER_ROUND, 1)
            try:
                if not has_failed:
                    entrypoints.repeat_macs(namespace, addresses)
            except Exception as error:
                LOG.error("%s: switches may learn its move late: %r", namespace, error)
                has_failed = True
            time.sleep(max(due - time.monotonic(), 0))

    def _has_ended(self, namespace: str) -> bool:
        with self._lock:
            if has_ended := time.monotonic() > self._until[namespace]:
                del self._until[namespace]
            return has_ended
