"""Work that happens later, off the update path."""

import heapq
import itertools
import threading
import time
from collections.abc import Callable

from oslo_log import log

LOG = log.getLogger(__name__)

_FIRST_DELAY_SECONDS = 1.0
_LONGEST_DELAY_SECONDS = 60.0


class Timers:
    """Runs calls at their times, one after another, on one thread."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._calls: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()
        self._changed = threading.Condition()
        self._stopped = False
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    def call_later(self, delay: float, call: Callable[[], object]) -> None:
        with self._changed:
            heapq.heappush(
                self._calls, (time.monotonic() + delay, next(self._order), call)
            )
            self._changed.notify()

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify()
        self._thread.join()

    def _run(self) -> None:
        while call := self._next():
            try:
                call()
            except Exception:
                LOG.exception("%s failed", self._name)

    def _next(self) -> Callable[[], object] | None:
        with self._changed:
            while not self._stopped:
                wait = self._calls[0][0] - time.monotonic() if self._calls else None
                if wait is not None and wait <= 0:
                    return heapq.heappop(self._calls)[2]
                self._changed.wait(wait)
            return None


class Debouncer:
    """Requests that come before its call has begun all share that call."""

    def __init__(self, timers: Timers, call: Callable[[], object]) -> None:
        self._timers, self._call = timers, call
        self.is_due = False

    def request(self, delay: float) -> None:
        if not self.is_due:
            self.is_due = True
            self._timers.call_later(delay, self._run)

    def _run(self) -> None:
        self.is_due = False
        self._call()


class Backoff:
    """Delays that double with each failure, up to a minute, and never give up."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._delay = 0.0
        self._until = 0.0

    def fail(self) -> float:
        self._delay = min(
            self._delay * 2 or _FIRST_DELAY_SECONDS, _LONGEST_DELAY_SECONDS
        )
        self._until = time.monotonic() + self._delay
        return self._delay

    @property
    def remaining(self) -> float:
        return max(0.0, self._until - time.monotonic())


class Routine:
    """A call that is made round after round, and rests after a failure."""

    def __init__(
        self, purpose: str, call: Callable[[], None], spacing: float = 0
    ) -> None:
        self._purpose, self._call, self._spacing = purpose, call, spacing
        self._backoff, self._due = Backoff(), 0.0

    def run_if_due(self) -> None:
        if time.monotonic() < self._due or self._backoff.remaining:
            return
        self._due = time.monotonic() + self._spacing
        try:
            self._call()
            self._backoff.reset()
        except Exception as error:
            delay = self._backoff.fail()
            LOG.error("Cannot %s; retrying in %.0f s: %r", self._purpose, delay, error)
