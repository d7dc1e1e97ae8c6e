"""Whether this node reaches its HA routers' upstreams, in whichever role it has them.

Routers that share an upstream share one probe.
"""

import math
from collections.abc import Container, Iterable, Mapping

from l3_route_agent.model.health import Health, Tracker
from l3_route_agent.model.peers import Uplink
from l3_route_agent.model.watches import Place

# A network, and an address on it.
Key = tuple[str | None, bytes]
# A gateway port to ask from, with the MAC to use there.
Asker = tuple[Place, bytes]


class _Check:
    def __init__(self) -> None:
        self.tracker = Tracker(hold=0)
        self.askers: list[Asker] = []
        self.is_out = False

    def pass_turn(self) -> None:
        self.askers.append(self.askers.pop(0))


class UplinkChecks:
    def __init__(self) -> None:
        self._round = 0
        self._checks: dict[Key, _Check] = {}
        self._sent_at = self._reached_at = 0.0

    def watch(self, askers: Mapping[Key, Iterable[Asker]]) -> None:
        self._checks = {key: self._checks.get(key) or _Check() for key in askers}
        for key, check in self._checks.items():
            first = check.askers[:1]
            check.askers = sorted(askers[key], key=lambda each: each not in first)
            check.is_out &= check.askers[:1] == first

    @property
    def is_asking(self) -> bool:
        return any(check.is_out for check in self._checks.values())

    @property
    def reached_at(self) -> float:
        """When the last answered probe was sent. Infinite with no upstream to ask."""
        has_any = any(check.tracker.was_heard for check in self._checks.values())
        return self._reached_at if has_any else math.inf

    def places(self) -> dict[Place, bytes]:
        """Where answers are awaited, each with the MAC that they come to."""
        return dict(check.askers[0] for check in self._checks.values())

    def conclude(
        self, answers: Mapping[Place, Mapping[bytes, bytes]], unsent: Container[Place]
    ) -> None:
        self._round += 1
        for (_, address), check in self._checks.items():
            if not check.is_out:
                continue
            check.is_out, place = False, check.askers[0][0]
            answer = answers.get(place, {}).get(address)
            if place in unsent:
                check.tracker.postpone(self._round)
            else:
                check.tracker.conclude(self._round, answer)
            if answer is None:
                # The fault may be that one port's.
                check.pass_turn()
            else:
                self._reached_at = self._sent_at

    def next_probes(
        self, now: float, at_once: bool
    ) -> dict[Place, list[tuple[bytes, bytes]]]:
        """Each upstream's address, with its MAC, or none for a broadcast."""
        probes: dict[Place, list[tuple[bytes, bytes]]] = {}
        for (_, address), check in self._checks.items():
            is_up = check.tracker.health is Health.UP
            if check.tracker.due <= self._round or (at_once and is_up):
                self._sent_at = now
                check.is_out, (place, _) = True, check.askers[0]
                probe = address, check.tracker.destination
                probes.setdefault(place, []).append(probe)
        return probes

    def verdict(self, keys: Iterable[Key]) -> Uplink:
        """One family's upstream is enough to show that the uplink works."""
        known = (self._checks[key].tracker for key in keys if key in self._checks)
        return max(map(_verdict, known), default=Uplink.UNKNOWN)


def _verdict(tracker: Tracker) -> Uplink:
    if tracker.health is Health.UP:
        return Uplink.UP
    return Uplink.DOWN if tracker.latest_health is Health.DOWN else Uplink.UNKNOWN
