"""Keeps each resilient group's members in step with its nexthops' health.

This is the failover path. It reads nothing from the kernel, and does not wait for the
router's lock, which a large update or another extension may hold for long.
"""

import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from l3_route_agent.dataplane import entrypoints
from l3_route_agent.model.kernel import GroupSetting, Leg
from l3_route_agent.plan.groups import HealthOf, Legs, choose_legs


@dataclass
class Steered:
    legs: Legs
    # As the kernel has them: by nexthop id.
    weights: dict[int, int]
    idle_seconds: int
    # A copied group cannot tell busy buckets from idle ones until then.
    settles_at: float = 0.0

    @property
    def settling(self) -> bool:
        return time.monotonic() < self.settles_at

    def wanted_weights(
        self, ids: Mapping[Leg, int], health_of: HealthOf
    ) -> dict[int, int]:
        in_use = {leg for leg in self.legs if ids[leg] in self.weights}
        chosen = [ids[leg] for leg in choose_legs(self.legs, in_use or None, health_of)]
        # Weights equal to their bucket counts leave the kernel no bucket to move.
        kept = {i: self.weights[i] for i in chosen if i in self.weights}
        if kept and self.settling:
            return kept if len(kept) > 1 else dict.fromkeys(kept, 1)
        return dict.fromkeys(chosen, 1)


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
            return {
                number: frozenset(
                    x for x in group.legs if self._ids[x] in group.weights
                )
                for number, group in self.groups.items()
            }

    def steer(self) -> dict[int, str]:
        """Returns the kernel's message for each group that it would not change."""
        with self._lock:
            health_of = self._current_health()
            settings = []
            for number, group in self.groups.items():
                weights = group.wanted_weights(self._ids, health_of)
                if (weights, self._idle_seconds) != (group.weights, group.idle_seconds):
                    settings.append(GroupSetting(number, weights, self._idle_seconds))
            if not settings:
                return {}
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
            return refused
