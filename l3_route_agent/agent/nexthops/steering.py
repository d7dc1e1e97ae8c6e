"""Keeps resilient groups' members, and pins, in step with nexthops' health.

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
            groups, left, rules = dict(table.groups), self.table.groups, table.rules
            known, wanted = (
                {rule for each in some.pins.values() for rule in each.rules}
                for some in (self.table, table)
            )
            kept = known & wanted
            common = groups.keys() & left.keys()
            if self.table is not replaces:
                # A failover came after the kernel was read.
                for number in common:
                    groups[number] = groups[number]._replace(
                        weights=left[number].weights
                    )
                rules = rules - kept | self.table.rules & kept
            had_other_rules = rules & kept != self.table.rules & kept
            self.table = table._replace(groups=groups, rules=rules)
            return had_other_rules or any(
                groups[n].weights != left[n].weights for n in common
            )

    def members(self) -> dict[int, frozenset[Leg]]:
        with self._lock:
            return self.table.members()

    def steer(self) -> None:
        """Raises OSError if the kernel refuses a change. The others are made."""
        with self._lock:
            health_of, faults = self._current_health(), list[str]()
            if settings := self.table.changes(health_of, time.monotonic()):
                refused = entrypoints.write_groups(self._namespace, settings)
                self.table = self.table.after(
                    s for s in settings if s.number not in refused
                )
                faults += (f"nexthop group {n}: {why}" for n, why in refused.items())
            if rules := self.table.rule_changes(health_of):
                refused = entrypoints.change_pins(self._namespace, rules)
                self.table = self.table.with_rules(
                    each for n, each in enumerate(rules) if n not in refused
                )
                faults += (f"{rules[n].rule}: {why}" for n, why in refused.items())
            if faults:
                raise OSError(f"cannot change {faults[0]}")
