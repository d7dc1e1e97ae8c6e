"""Decides whether an upstream answers, with one probe for all routers that share it."""

from collections.abc import Iterator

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
    def mac(self) -> bytes:
        return self._shared.mac

    def due(self, now: int) -> Iterator[tuple[Place, Tracker]]:
        """At most two in a round, however many ports there are."""
        if self._suspects and self._shared.health is not Health.DOWN:
            place = min(self._suspects, key=lambda each: self._suspects[each].due)
            if self._suspects[place].due <= now:
                yield place, self._suspects[place]
        if self._shared.due <= now:
            trusted = [p for p in self._ports if p not in self._suspects] or [
                *self._ports
            ]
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
