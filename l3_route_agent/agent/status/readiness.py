"""Tells when the first full sync is in the kernel."""

import threading
from collections.abc import Callable, Collection, Sequence
from typing import Any

from oslo_log import log

from l3_route_agent.agent.timers import Backoff, Timers
from l3_route_agent.state import State

LOG = log.getLogger(__name__)

_PUBLISH_SECONDS = 0.25
# A router that was deleted while it waited in the queue is dropped without a word.
_ASK_AGAIN_SECONDS = 60


class Readiness:
    """Learns the sync's routers from the agent's own calls to the server."""

    def __init__(
        self,
        state: State,
        takes_internal_only: bool,
        ask_again: Callable[[Collection[str]], None],
    ) -> None:
        self._state = state
        self._takes_internal_only = takes_internal_only
        self._ask_again = ask_again
        self._lock = threading.Lock()
        self._waiting: set[str] | None = None
        self._done: set[str] = set()
        self._published: list[str] | None = None
        self._backoff = Backoff()
        self.ready = False
        self.on_ready: Callable[[], None] = lambda: None
        # How many full syncs have begun.
        self.syncs = 0
        self._timers = Timers("Publishing readiness")
        self._timers.call_later(_PUBLISH_SECONDS, self._publish)
        self._timers.call_later(_ASK_AGAIN_SECONDS, self._chase)

    def listed(self, router_ids: Sequence[str]) -> None:
        with self._lock:
            self.syncs += 1
            if not self.ready:
                self._waiting = set(router_ids) - self._done

    def fetched(self, router_ids: Sequence[str], routers: Sequence[Any]) -> None:
        """The agent builds none that is disabled, gone, or of a kind it refuses."""
        to_build = {
            router["id"]
            for router in routers
            if self._takes_internal_only or router.get("external_gateway_info")
        }
        with self._lock:
            if self._waiting:
                self._waiting -= set(router_ids) - to_build

    def finished(self, router_id: str) -> None:
        with self._lock:
            if not self.ready:
                self._done.add(router_id)
            if self._waiting:
                self._waiting.discard(router_id)

    def may_await(self, router_id: str) -> bool:
        with self._lock:
            return self._waiting is None or router_id in self._waiting

    def awaited(self) -> set[str] | None:
        """The first sync's routers that are not done. None until it lists them."""
        with self._lock:
            return None if self._waiting is None else set(self._waiting)

    def stop(self) -> None:
        self._timers.stop()

    def _publish(self) -> None:
        with self._lock:
            waiting = None if self._waiting is None else sorted(self._waiting)
        delay = _PUBLISH_SECONDS
        if waiting != self._published:
            self.ready = waiting == []
            try:
                self._state.write_waiting(waiting)
                self._published = waiting
                self._backoff.reset()
            except OSError as error:
                LOG.error("Cannot tell the ready command how far we are: %s", error)
                delay = self._backoff.fail()
        if self._published == []:
            LOG.info("The first full sync is in the kernel")
            self.on_ready()
        else:
            self._timers.call_later(delay, self._publish)

    def _chase(self) -> None:
        if not self.ready:
            self._timers.call_later(_ASK_AGAIN_SECONDS, self._chase)
            with self._lock:
                waiting = set(self._waiting or ())
            self._ask_again(waiting)
