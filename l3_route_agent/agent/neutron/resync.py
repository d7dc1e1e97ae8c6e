"""Makes up for the updates that an outage of the broker or the server swallows.

A broker that restarts drops notifications, and the agent gives up on a router after
five failed fetches. It syncs again only if the server had declared it dead.
"""

import functools
import random
import threading
import time
import weakref
from collections.abc import Callable, Collection
from typing import Any

from oslo_log import log

from l3_route_agent.agent.neutron import compat
from l3_route_agent.agent.timers import Backoff, Timers

LOG = log.getLogger(__name__)

# All nodes of a cloud find the broker back at once, and must not all sync at once.
_SECONDS_BEFORE_SYNC = (5, 65)
# Nor again and again, if it keeps failing.
_SECONDS_BETWEEN_SYNCS = (60, 120)


class OutageRecovery:
    """Sends nothing through the broker until something may have been lost."""

    def __init__(
        self, sync: Callable[[], None], refetch: Callable[[list[str]], None]
    ) -> None:
        self._sync = sync
        self._refetch = refetch
        self._lock = threading.Lock()
        # Until its first sync begins, the agent has that ahead of it anyway.
        self._has_synced = self._has_missed = self._sync_is_planned = False
        self._next_sync = 0.0
        self._unfetched: set[str] = set()
        self._fetch_is_planned = False
        self._fetch_backoff = Backoff()
        self._timers = Timers("Making up for outages")
        _recoveries().add(self)

    def stop(self) -> None:
        _recoveries().discard(self)
        self._timers.stop()

    def notice_reconnection(self) -> None:
        with self._lock:
            self._has_missed = self._has_synced
            if self._has_missed and not self._sync_is_planned:
                self._sync_is_planned = True
                delay = max(0, self._next_sync - time.monotonic())
                delay += random.uniform(*_SECONDS_BEFORE_SYNC)
                LOG.warning(
                    "The broker is back, and may have lost updates: "
                    "a full sync follows in %.0f s",
                    delay,
                )
                self._timers.call_later(delay, self._sync_if_missed)

    def sync_began(self) -> None:
        """Whoever asked for it. The agent repeats one that fails."""
        with self._lock:
            self._has_synced, self._has_missed = True, False

    def fetch_again(self, router_ids: Collection[str]) -> None:
        with self._lock:
            self._unfetched.update(router_ids)
            if self._unfetched and not self._fetch_is_planned:
                self._fetch_is_planned = True
                delay = self._fetch_backoff.fail() * random.uniform(0.5, 1)
                self._timers.call_later(delay, self._fetch)

    def fetched(self, router_ids: Collection[str]) -> None:
        with self._lock:
            self._unfetched.difference_update(router_ids)

    def _sync_if_missed(self) -> None:
        with self._lock:
            self._sync_is_planned = False
            if self._has_missed:
                pause = random.uniform(*_SECONDS_BETWEEN_SYNCS)
                self._next_sync = time.monotonic() + pause
                self._sync()

    def _fetch(self) -> None:
        with self._lock:
            due, self._fetch_is_planned = list(self._unfetched), False
            if not due:
                self._fetch_backoff.reset()
        # The next round, for those that this one does not fetch, or that fail again.
        self.fetch_again(())
        self._refetch(due)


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

    compat.DECLARE_QUEUE.set(consumers, declare_and_tell)
    return recoveries
