"""Decides whether an upstream answers, with one probe for all routers that share it."""

from collections.abc import Iterator

from l3_route_agent.model.health import Health, Tracker
from l3_route_agent.model.watches import Place


class Upstream:
    """Ports take turns. One that gets no answer then asks alone, until it gets one."""

    def __init__(self) -> None:
        # In the order of their turns.
        self._ports: dict[Place, None] = {}
        self._shared = Tracker(hold=0)
        self._suspects: dict[Place, Tracker] = {}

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
        if self._suspects:
            place = min(self._suspects, key=lambda each: self._suspects[each].due)
            if self._suspects[place].due <= now:
                yield place, self._suspects[place]
        if self._shared.due <= now:
            trusted = (each for each in self._ports if each not in self._suspects)
            place = next(trusted, next(iter(self._ports)))
            self._ports[place] = self._ports.pop(place)
            yield place, self._shared

    def conclude(
        self, place: Place, tracker: Tracker, now: int, answer: bytes | None
    ) -> None:
        tracker.conclude(now, answer)
        if self._shared.health is Health.DOWN:
            self._suspects.clear()
        elif tracker is not self._shared:
            if tracker.health is Health.UP:
                self._suspects.pop(place, None)
        elif answer is None and place in self._ports and len(self._ports) > 1:
            self._suspects.setdefault(place, Tracker(hold=0))

    def unanswered(self) -> tuple[bool, list[Place]]:
        """Whether it is silent to all, and the ports that it does not answer."""
        if self._shared.latest_health is Health.DOWN:
            return True, list(self._ports)
        suspects = self._suspects.items()
        return False, [p for p, each in suspects if each.latest_health is Health.DOWN]
