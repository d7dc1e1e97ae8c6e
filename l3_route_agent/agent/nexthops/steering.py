"""Keeps each resilient group's members in step with its nexthops' health.

This is the failover path. It reads nothing from the kernel, and does not wait for the
router's lock, which a large update or another extension may hold for long.
"""

import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from l3_route_agent.dataplane import entrypoints
from l3_route_agent.model.candidates import Candidates
from l3_route_agent.model.kernel import BUCKETS, GroupSetting, Leg
from l3_route_agent.plan.choice import choose_legs
from l3_route_agent.plan.groups import HealthOf


@dataclass
class Steered:
    candidates: Candidates
    # As the kernel has them: by nexthop id.
    weights: dict[int, int]
    idle_seconds: int
    # A copied group cannot tell busy buckets from idle ones until then.
    settles_at: float = 0.0

    @property
    def settling(self) -> bool:
        return time.monotonic() < self.settles_at

    def members(self, ids: Mapping[Leg, int]) -> frozenset[Leg]:
        return frozenset(c.leg for c in self.candidates if ids[c.leg] in self.weights)

    def wanted_weights(
        self, ids: Mapping[Leg, int], health_of: HealthOf
    ) -> dict[int, int]:
        chosen = choose_legs(self.candidates, self.members(ids), health_of)
        wanted = {ids[leg]: weight for leg, weight in chosen.items()}
        kept = [i for i in wanted if i in self.weights]
        if not (kept and self.settling):
            return wanted
        if len(kept) == 1:
            return {kept[0]: 1}
        if sum(self.weights.values()) != BUCKETS:
            return {i: wanted[i] for i in kept}
        # Weights that add up to the buckets, and of which none shrinks, leave the
        # kernel only the buckets of departed members to move.
        each, odd = divmod(BUCKETS - sum(self.weights[i] for i in kept), len(kept))
        return {i: self.weights[i] + each + (n < odd) for n, i in enumerate(kept)}


class Steering:
    def __init__(self, namespace: str, current_health: Callable[[], HealthOf]) -> None:
        self._namespace = namespace
        self._current_health = current_health
        self._lock = threading.Lock()
        self._ids: Mapping[Leg, int] = {}
        self._idle_seconds = 0
        self.groups: dict[int, Steered] = {}
        # A pass that began before a write has an outdated view of the members.
        self.writes = 0

    def adopt(
        self,
        groups: dict[int, Steered],
        ids: Mapping[Leg, int],
        idle_seconds: int,
        writes_when_read: int,
    ) -> bool:
        """Returns whether the kernel had members that we did not leave there."""
        with self._lock:
            disturbed = False
            for number in groups.keys() & self.groups.keys():
                old, new = self.groups[number], groups[number]
                new.settles_at = new.settles_at or old.settles_at
                if self.writes != writes_when_read:
                    new.weights = old.weights
                disturbed |= new.weights != old.weights
            self.groups, self._ids, self._idle_seconds = groups, ids, idle_seconds
            return disturbed

    def members(self) -> dict[int, frozenset[Leg]]:
        with self._lock:
            return {n: group.members(self._ids) for n, group in self.groups.items()}

    def steer(self) -> None:
        """Raises OSError if the kernel refuses a group. The others are changed."""
        with self._lock:
            health_of = self._current_health()
            settings = []
            for number, group in self.groups.items():
                weights = group.wanted_weights(self._ids, health_of)
                if (weights, self._idle_seconds) != (group.weights, group.idle_seconds):
                    settings.append(GroupSetting(number, weights, self._idle_seconds))
            if not settings:
                return
            try:
                refused = entrypoints.write_groups(self._namespace, settings)
            finally:
                self.writes += 1
            for setting in settings:
                if setting.number not in refused:
                    group = self.groups[setting.number]
                    group.weights, group.idle_seconds = (
                        setting.weights,
                        setting.idle_seconds,
                    )
            for number, cause in refused.items():
                raise OSError(f"cannot change nexthop group {number}: {cause}")
