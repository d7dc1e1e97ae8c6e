"""The part of a pass that writes rules, neighbours, and routes of other tables."""

from collections.abc import Callable

from l3_route_agent.agent.reconcile import batches
from l3_route_agent.agent.result import Outcome
from l3_route_agent.dataplane import entrypoints
from l3_route_agent.model.candidates import unweighted
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.kernel import Observed
from l3_route_agent.model.route_states import Installed, Use, fair_shares
from l3_route_agent.plan import groups, policy


class PolicyRouting:
    def __init__(
        self, namespace: str, current_health: Callable[[], groups.HealthOf]
    ) -> None:
        self._namespace = namespace
        self._current_health = current_health
        self._last = batches.LastRoutes()

    def withdraw(self, desired: Desired, observed: Observed, outcome: Outcome) -> bool:
        """Returns whether it wrote anything."""
        changes = policy.plan_withdrawals(desired.policy, observed)
        batches.write(entrypoints.change_rules, self._namespace, changes, outcome)
        return bool(changes)

    def converge(self, desired: Desired, observed: Observed, outcome: Outcome) -> None:
        """Rules come last: by then, what they lead to works."""
        if not desired.distributed:
            return
        wanted, namespace = desired.policy, self._namespace
        neighbours = policy.plan_neighbours(wanted, observed)
        batches.write(entrypoints.change_neighbours, namespace, neighbours, outcome)
        tables = policy.choose_tables(wanted, observed, self._current_health())
        routes = policy.table_routes(wanted, tables)
        changes = policy.plan_tables(routes, observed)
        refused = batches.send(entrypoints.change_routes, namespace, changes)
        self._last.note(routes, changes, refused, outcome)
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
                    each.route.prefix: cause
                    for each, cause in refused.items()
                    if each.install and each.route.table == number
                },
                working_devices=outcome.working,
            )

        rules = policy.plan_rules(wanted, observed) if outcome.translating else []
        failed = batches.write(entrypoints.change_rules, namespace, rules, outcome)
        sources = {change.rule.source for change in failed}
        outcome.refused_floating.update(
            f.address for f in desired.router.floating_ips if f.fixed_address in sources
        )
