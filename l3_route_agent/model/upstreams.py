"""Decides whether an upstream answers, with one probe for all routers that share it."""

import heapq
from collections.abc import Collection, Container, Iterable, Iterator

from l3_route_agent.model.health import Health, Tracker
from l3_route_agent.model.watches import Place

_GOLDEN = 0.618


class Upstream:
    """Ports take turns. One that gets no answer then asks alone, until it gets one."""

    def __init__(self) -> None:
        # In the order of their turns.
        self._ports: dict[Place, None] = {}
        self._shared = Tracker(hold=0)
        self._suspects: dict[Place, Tracker] = {}
        # Those that have become suspects since it last answered anybody.
        self._recent: list[Place] = []

    def __bool__(self) -> bool:
        return bool(self._ports)

    def add(self, place: Place) -> None:
        self._ports[place] = None

    def discard(self, place: Place) -> None:
        self._ports.pop(place, None)
        self._suspects.pop(place, None)

    @property
    def ports(self) -> Collection[Place]:
        return self._ports

    def hear_roll(self, present: Container[Place], absent: Iterable[Place]) -> None:
        """A port that hears no broadcast need not wait for its turn to be found out."""
        for place, tracker in list(self._suspects.items()):
            if place in present and not tracker.due:
                del self._suspects[place]
        for place in absent if self._shared.health is not Health.DOWN else ():
            if place in self._ports:
                self._suspects.setdefault(place, Tracker(hold=0))

    @property
    def mac(self) -> bytes:
        return self._shared.mac

    def due(self, now: int) -> Iterator[tuple[Place, Tracker]]:
        """At most three in a round, however many ports there are."""
        is_silent = self._shared.health is Health.DOWN
        suspects = {} if is_silent else self._suspects
        for place in heapq.nsmallest(2, suspects, lambda each: suspects[each].due):
            if suspects[place].due <= now:
                yield place, suspects[place]
        # A port that is cut off must not speak for all, while another may be cleared.
        is_open = any(each.health is not Health.DOWN for each in suspects.values())
        trusted = [each for each in self._ports if each not in self._suspects]
        if self._shared.due <= now and (trusted or not is_open):
            trusted = trusted or [*self._ports]
            # After a miss, far apart: ports that were built together may fail together.
            place = trusted[int(len(self._recent) * _GOLDEN % 1 * len(trusted))]
            self._ports[place] = self._ports.pop(place)
            yield place, self._shared

    def conclude(
        self, place: Place, tracker: Tracker, now: int, answer: bytes | None
    ) -> None:
        tracker.conclude(now, answer)
        if tracker is not self._shared:
            if tracker.health is Health.UP:
                self._suspects.pop(place, None)
        elif answer is not None:
            self._recent.clear()
        elif tracker.health is Health.DOWN:
            # It was no fault of theirs.
            for each in self._recent:
                self._suspects.pop(each, None)
            self._recent.clear()
        elif place in self._ports.keys() - self._suspects and len(self._ports) > 1:
            self._suspects[place] = Tracker(hold=0)
            self._recent.append(place)

    def unanswered(self) -> tuple[bool, list[Place]]:
        """Whether it is silent to all, and the ports that it does not answer."""
        if self._shared.latest_health is Health.DOWN:
            return True, list(self._ports)
        suspects = self._suspects.items()
        return False, [p for p, each in suspects if each.latest_health is Health.DOWN]
