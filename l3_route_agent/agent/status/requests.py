"""Remembers which API requests each router's next payload is the answer to."""

import threading
from collections.abc import Iterable

_MOST_PER_ROUTER = 10


class Requests:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._heard: dict[str, list[str]] = {}
        self._fetched: dict[str, list[str]] = {}

    def hear(self, router_ids: Iterable[str], request_id: str) -> None:
        with self._lock:
            for each in router_ids:
                _extend(self._heard, each, [request_id])

    def hear_push(self, router_id: str, request_id: str) -> None:
        """It has brought the change itself."""
        with self._lock:
            _extend(self._fetched, router_id, [request_id])

    def fetching(self, router_ids: Iterable[str]) -> None:
        with self._lock:
            for each in self._heard.keys() & router_ids:
                _extend(self._fetched, each, self._heard.pop(each))

    def take(self, router_id: str) -> list[str]:
        with self._lock:
            return self._fetched.pop(router_id, [])


def _extend(known: dict[str, list[str]], router_id: str, more: list[str]) -> None:
    every = dict.fromkeys((*known.get(router_id, ()), *more))
    known[router_id] = list(every)[-_MOST_PER_ROUTER:]
