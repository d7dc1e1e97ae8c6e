"""Has the agent fetch routers again, for which the server has sent no update."""

import random
import threading
from collections.abc import Callable, Collection

from l3_route_agent.agent.timers import Backoff, Debouncer, Timers


class Refetcher:
    """It never gives up, as the agent does after five failed fetches."""

    def __init__(self, enqueue: Callable[[list[str]], None], timers: Timers) -> None:
        self.now = enqueue
        self.timers = timers
        self._lock = threading.Lock()
        self._unfetched: set[str] = set()
        self._backoff = Backoff()
        self._next_round = Debouncer(timers, self._fetch)

    def later(self, router_ids: Collection[str]) -> None:
        """At growing intervals, until a fetch of each has succeeded."""
        with self._lock:
            self._unfetched.update(router_ids)
            if self._unfetched and not self._next_round.is_due:
                self._next_round.request(self._backoff.fail() * random.uniform(0.5, 1))

    def fetched(self, router_ids: Collection[str]) -> None:
        with self._lock:
            self._unfetched.difference_update(router_ids)

    def _fetch(self) -> None:
        with self._lock:
            if not (due := list(self._unfetched)):
                self._backoff.reset()
        # The next round, for those that this one does not fetch, or that fail again.
        self.later(())
        self.now(due)
