"""Whose turn it is among a node's VMs, and which of them do not answer."""

import heapq
import itertools
from collections.abc import Iterator

from l3_route_agent.model.claims import Key
from l3_route_agent.model.health import Health, Tracker

MOST_VMS_PER_ROUND = 20
_AT_ONCE = -1


class Vms:
    """A round costs the same, however many there are."""

    def __init__(self) -> None:
        self._trackers: dict[Key, Tracker] = {}
        self._order = itertools.count()
        # A heap, by the round in which each is due. It may have ones that have left.
        self._line: list[tuple[int, int, Key, Tracker]] = []
        self._asked: list[tuple[Key, Tracker]] = []
        self.silent: dict[Key, None] = {}

    def add(self, key: Key) -> None:
        if key not in self._trackers:
            self._trackers[key] = Tracker(hold=0)
            self._queue(0, key, self._trackers[key])

    def remove(self, key: Key) -> None:
        del self._trackers[key]
        self.silent.pop(key, None)

    def due(self, now: int) -> Iterator[tuple[Key, Tracker]]:
        line = self._line
        while line and line[0][0] <= now and len(self._asked) < MOST_VMS_PER_ROUND:
            _, _, key, tracker = heapq.heappop(line)
            if self._trackers.get(key) is tracker:
                self._asked.append((key, tracker))
                yield key, tracker

    def conclude(self, now: int) -> None:
        """Once the trackers of those that were due have been told the outcome."""
        asked, self._asked = self._asked, []
        for key, tracker in asked:
            if self._trackers.get(key) is not tracker:
                continue
            health = tracker.latest_health
            if health is Health.DOWN:
                self.silent[key] = None
            else:
                self.silent.pop(key, None)
            has_missed = health is Health.DOUBTFUL and tracker.due <= now
            self._queue(_AT_ONCE if has_missed else tracker.due, key, tracker)

    def _queue(self, due: int, key: Key, tracker: Tracker) -> None:
        heapq.heappush(self._line, (due, next(self._order), key, tracker))
