"""The part of a pass that writes rules, neighbours, and routes of other tables."""

from collections.abc import Callable, Sequence
from typing import Any

from l3_route_agent.agent.outcome import Outcome
from l3_route_agent.dataplane import entrypoints
from l3_route_agent.model.candidates import unweighted
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.ip import Prefix
from l3_route_agent.model.kernel import Observed, Route
from l3_route_agent.model.route_states import Installed, Use, fair_shares
from l3_route_agent.model.router import Problem
from l3_route_agent.plan import groups, policy


class PolicyRouting:
    def __init__(
        self, namespace: str, current_health: Callable[[], groups.HealthOf]
    ) -> None:
        self._namespace = namespace
        self._current_health = current_health
        self._left_in_kernel: set[Route] = set()

    def withdraw(self, desired: Desired, observed: Observed, outcome: Outcome) -> bool:
        """Returns whether it wrote anything."""
        changes = (
            policy.plan_withdrawals(desired.policy, observed) if desired.policy else []
        )
        self._write(entrypoints.change_rules, changes, outcome)
        return bool(changes)

    def converge(self, desired: Desired, observed: Observed, outcome: Outcome) -> None:
        """Rules come last: by then, what they lead to works."""
        if (wanted := desired.policy) is None:
            return
        self._write(
            entrypoints.change_neighbours,
            policy.plan_neighbours(wanted, observed),
            outcome,
        )
        tables = policy.choose_tables(wanted, observed, self._current_health())
        routes = policy.table_routes(wanted, tables)
        changes = policy.plan_tables(routes, observed)
        refused = self._send(entrypoints.change_routes, changes, outcome)
        # A change that our own reasons ask for, such as health, is no drift.
        outcome.written += (
            each
            for each in changes
            if each.install == (each.route in self._left_in_kernel)
            and each not in refused
        )
        self._left_in_kernel = set(routes)
        for number, table in wanted.tables.items():
            outcome.problems += table.problems
            outcome.tables[number] = Installed(
                router=desired.router,
                selection=table,
                uses={
                    prefix: Use(
                        legs, fair_shares(legs, unweighted(tables[number][prefix].legs))
                    )
                    for prefix, legs in table.ecmp.items()
                },
                refused={
                    Prefix(*each.route[:2]): cause
                    for each, cause in refused.items()
                    if each.install and each.route.table == number
                },
                working_devices=outcome.wired - outcome.lost,
            )

        rules = policy.plan_rules(wanted, observed) if outcome.translating else []
        sources = {
            c.rule.source for c in self._write(entrypoints.change_rules, rules, outcome)
        }
        unusable = outcome.refused_floating
        unusable.update(
            f.address for f in desired.router.floating_ips if f.fixed_address in sources
        )

    def _write(
        self,
        call: Callable[..., dict[int, str]],
        changes: Sequence[Any],
        outcome: Outcome,
    ) -> dict[Any, str]:
        refused = self._send(call, changes, outcome)
        outcome.written += (each for each in changes if each not in refused)
        return refused

    def _send(
        self,
        call: Callable[..., dict[int, str]],
        changes: Sequence[Any],
        outcome: Outcome,
    ) -> dict[Any, str]:
        causes = call(self._namespace, changes) if changes else {}
        refused = {changes[position]: cause for position, cause in causes.items()}
        outcome.problems += (
            Problem(str(c), f"refused: {why}") for c, why in refused.items()
        )
        return refused
