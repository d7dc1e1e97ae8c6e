"""Has the agent sync again after an outage of the broker, which drops notifications.

The agent itself does so only if the server had declared it dead.
"""

import functools
import random
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

from oslo_log import log

from l3_route_agent.agent.neutron import compat
from l3_route_agent.agent.timers import Debouncer, Timers

LOG = log.getLogger(__name__)

# All nodes of a cloud find the broker back at once, and must not all sync at once.
_SECONDS_BEFORE_SYNC = (5, 65)
# Nor again and again, if it keeps failing.
_SECONDS_BETWEEN_SYNCS = (60, 120)
# Those of oslo.messaging's on which a queue has been declared.
CONNECTIONS = weakref.WeakSet[Any]()


class OutageRecovery:
    """Sends nothing through the broker until something may have been lost."""

    def __init__(self, sync: Callable[[], None], timers: Timers) -> None:
        self._sync = sync
        self._lock = threading.Lock()
        # Until its first sync begins, the agent has that ahead of it anyway.
        self._has_synced = self._has_missed = False
        self._next_sync = 0.0
        self._planned = Debouncer(timers, self._sync_if_missed)
        _recoveries().add(self)

    def stop(self) -> None:
        _recoveries().discard(self)

    def notice_reconnection(self) -> None:
        with self._lock:
            self._has_missed = self._has_synced
            if self._has_missed and not self._planned.is_due:
                delay = max(0, self._next_sync - time.monotonic())
                delay += random.uniform(*_SECONDS_BEFORE_SYNC)
                LOG.warning(
                    "The broker is back, and may have lost updates: "
                    "a full sync follows in %.0f s",
                    delay,
                )
                self._planned.request(delay)

    def sync_began(self) -> None:
        """Whoever asked for it. The agent repeats one that fails."""
        with self._lock:
            self._has_synced, self._has_missed = True, False

    def _sync_if_missed(self) -> None:
        with self._lock:
            if self._has_missed:
                pause = random.uniform(*_SECONDS_BETWEEN_SYNCS)
                self._next_sync = time.monotonic() + pause
                self._sync()


@functools.cache
def _recoveries() -> weakref.WeakSet[OutageRecovery]:
    """Whom to tell when one of this process's queues has had to be declared again.

    oslo.messaging does that after each lost connection or queue, and tells nobody.
    """
    recoveries = weakref.WeakSet[OutageRecovery]()
    declared = weakref.WeakSet[Any]()
    consumers = compat.DECLARE_QUEUE.find_owner()
    declare = compat.DECLARE_QUEUE.get(consumers)

    def declare_and_tell(consumer: Any, connection: Any) -> None:
        declare(consumer, connection)
        if consumer in declared:
            for each in list(recoveries):
                each.notice_reconnection()
        declared.add(consumer)
        CONNECTIONS.add(connection)

    compat.DECLARE_QUEUE.set(consumers, declare_and_tell)
    return recoveries
