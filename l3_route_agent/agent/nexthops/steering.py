"""Keeps each resilient group's members in step with its nexthops' health.

This is the failover path. It reads nothing from the kernel, and does not wait for the
router's lock, which a large update or another extension may hold for long.
"""

import threading
import time
from collections.abc import Callable

from l3_route_agent.dataplane import entrypoints
from l3_route_agent.model.kernel import Leg
from l3_route_agent.plan.groups import HealthOf
from l3_route_agent.plan.weights import GroupTable


class Steering:
    def __init__(self, namespace: str, current_health: Callable[[], HealthOf]) -> None:
        self._namespace = namespace
        self._current_health = current_health
        self._lock = threading.Lock()
        # Each write replaces it.
        self.table = GroupTable()

    def adopt(self, table: GroupTable, replaces: GroupTable) -> bool:
        """Returns whether the kernel had members that we did not leave there."""
        with self._lock:
            groups, left = dict(table.groups), self.table.groups
            common = groups.keys() & left.keys()
            if self.table is not replaces:
                # A failover came after the kernel was read.
                for number in common:
                    groups[number] = groups[number]._replace(
                        weights=left[number].weights
                    )
            self.table = table._replace(groups=groups)
            return any(groups[n].weights != left[n].weights for n in common)

    def members(self) -> dict[int, frozenset[Leg]]:
        with self._lock:
            return self.table.members()

    def steer(self) -> None:
        """Raises OSError if the kernel refuses a group. The others are changed."""
        with self._lock:
            settings = self.table.changes(self._current_health(), time.monotonic())
            if not settings:
                return
            refused = entrypoints.write_groups(self._namespace, settings)
            self.table = self.table.after(
                s for s in settings if s.number not in refused
            )
            for number, cause in refused.items():
                raise OSError(f"cannot change nexthop group {number}: {cause}")
