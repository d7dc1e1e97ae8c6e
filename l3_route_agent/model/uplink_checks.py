"""Whether this node reaches its HA routers' upstreams, in whichever role it has them.

Routers that share an upstream share one probe.
"""

import math
from collections.abc import Collection, Container, Iterable, Mapping
from typing import NamedTuple

from l3_route_agent.model.health import Health, Tracker
from l3_route_agent.model.peers import Uplink
from l3_route_agent.model.watches import Place

# A network, and an address on it.
Key = tuple[str | None, bytes]
# A gateway port to ask from, with the MAC to use there.
Asker = tuple[Place, bytes]
# More than are asked between the first miss and a handover.
_MOST_LISTENING = 8


class _Asked(NamedTuple):
    first_at: float
    # Of the last probe. An answer to a broadcast may be a responder's.
    was_unicast: bool


class _Check:
    def __init__(self) -> None:
        self.tracker = Tracker(hold=0)
        self.askers: list[Asker] = []
        self.is_out = False
        # Those that have had no answer, oldest first. A busy switch may only be late.
        self.awaited: dict[Asker, _Asked] = {}

    def note_asking(self, now: float) -> None:
        self.is_out, asker = True, self.askers[0]
        first_at = self.awaited.pop(asker, _Asked(now, False)).first_at
        self.awaited[asker] = _Asked(first_at, bool(self.tracker.destination))
        self.awaited = dict(list(self.awaited.items())[-_MOST_LISTENING:])

    def hear(self, number: int, macs: Mapping[Asker, bytes]) -> float:
        """Takes answers in that round. Returns when the latest was asked for."""
        awaited = list(self.awaited.items())
        heard = [asked for asker, asked in awaited if asker in macs]
        last = max(n for n, (asker, _) in enumerate(awaited) if asker in macs)
        self.awaited, mac = dict(awaited[last + 1 :]), macs[awaited[last][0]]
        if not self.tracker.destination:
            self.tracker.conclude(number, mac)
        if any(each.was_unicast for each in heard):
            self.tracker.conclude(number, mac)
        return max(each.first_at for each in heard)

    def pass_turn(self) -> None:
        self.askers.append(self.askers.pop(0))


class UplinkChecks:
    def __init__(self) -> None:
        self._round = 0
        self._checks: dict[Key, _Check] = {}
        self._reached_at = 0.0

    def watch(self, askers: Mapping[Key, Collection[Asker]]) -> None:
        self._checks = {key: self._checks.get(key) or _Check() for key in askers}
        for key, check in self._checks.items():
            first = check.askers[:1]
            check.askers = sorted(askers[key], key=lambda each: each not in first)
            check.is_out &= check.askers[:1] == first
            check.awaited = {
                a: at for a, at in check.awaited.items() if a in askers[key]
            }

    @property
    def is_asking(self) -> bool:
        return any(check.is_out for check in self._checks.values())

    @property
    def is_listening(self) -> bool:
        return any(check.awaited for check in self._checks.values())

    @property
    def reached_at(self) -> float:
        """When the last answered probe was sent. Infinite with no upstream to ask."""
        has_any = any(check.tracker.was_heard for check in self._checks.values())
        return self._reached_at if has_any else math.inf

    def places(self) -> dict[Place, bytes]:
        """Where answers are awaited, each with the MAC that they come to."""
        checks = self._checks.values()
        return dict(each for c in checks for each in (c.askers[0], *c.awaited))

    def conclude(
        self, answers: Mapping[Place, Mapping[bytes, bytes]], unsent: Container[Place]
    ) -> None:
        self._round += 1
        for (_, address), check in self._checks.items():
            was_out, check.is_out = check.is_out, False
            macs = {
                asker: answers[asker[0]][address]
                for asker in check.awaited
                if address in answers.get(asker[0], ())
            }
            if macs:
                self._reached_at = max(self._reached_at, check.hear(self._round, macs))
            elif was_out:
                if check.askers[0][0] in unsent:
                    check.tracker.postpone(self._round)
                else:
                    check.tracker.conclude(self._round, None)
                # The fault may be that one port's.
                check.pass_turn()

    def next_probes(
        self, now: float, at_once: bool
    ) -> dict[Place, list[tuple[bytes, bytes]]]:
        """Each upstream's address, with its MAC, or none for a broadcast."""
        probes: dict[Place, list[tuple[bytes, bytes]]] = {}
        for (_, address), check in self._checks.items():
            is_up = check.tracker.health is Health.UP
            if check.tracker.due <= self._round or (at_once and is_up):
                check.note_asking(now)
                place, _ = check.askers[0]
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
