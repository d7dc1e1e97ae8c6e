"""The planner's part for the tables and rules that keep connections on their legs."""

from collections.abc import Iterator, Mapping

from l3_route_agent.model import ip, marks, routes
from l3_route_agent.model.checks import Target, leg_of
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.kernel import (
    PIN_TABLES,
    THROW,
    Leg,
    ObservedPins,
    Route,
    Rule,
)
from l3_route_agent.model.pins import UNNUMBERED, Table
from l3_route_agent.plan import pin_numbers, steps
from l3_route_agent.plan.choice import keeps_connections
from l3_route_agent.plan.draft import Draft
from l3_route_agent.plan.policy import RuleChange, table_changes
from l3_route_agent.plan.routes import RouteChange
from l3_route_agent.plan.weights import GroupTable, PinRules

# Just before the main table's rule, and after strongSwan's.
_BY_MARK, _BY_OWN_ADDRESS, _BY_SCOPE = range(30_000, 30_003)


def plan_pins(
    draft: Draft, desired: Desired, ids: Mapping[Leg, int]
) -> tuple[GroupTable, list[Route]]:
    """Returns the rules that follow health, and the routes.

    Rules come first and go last, since only they make a pass look for such tables.
    """
    live = draft.observed.pins
    if not (draft.desired.pins or any(live)):
        return GroupTable(), []
    pins, numbers = desired.pins, pin_numbers.leg_numbers(draft.desired, draft.observed)
    keys = [
        each
        for each in pins.tables
        if each.device not in draft.lost and leg_of(each) in {*numbers, UNNUMBERED}
    ]
    tables = pin_numbers.allot(keys, PIN_TABLES, {})
    wanted = [
        route
        for each, number in tables.items()
        for route in _routes(
            pins.tables[each], number, ids, desired.settings.use_groups
        )
    ]
    rules = {
        each: frozenset(_rules(desired, each, numbers.get(leg_of(each), 0), number))
        for each, number in tables.items()
    }
    with_rules, with_routes = ({each.table for each in some} for some in live)
    health_of, due = draft.conditions.health_of, set[Rule]()
    for each, some in rules.items():
        rivals = set(map(health_of, pins.rivals.get(each, ())))
        is_new = tables[each] not in with_routes
        # Failover gives a table that has lost its rules new ones.
        if (
            each not in pins.rivals
            or tables[each] in with_rules
            or (is_new and keeps_connections(health_of(each), rivals, did=True))
        ):
            due |= some
    missing = due.difference(live.rules)
    refused = draft.add_batch(
        steps.Rules, [RuleChange(True, r) for r in sorted(missing)]
    )
    draft.add_batch(steps.Routes, in_safe_order(table_changes(wanted, live.routes)))
    strays = [RuleChange(False, each) for each in live.rules if each not in due]
    draft.add_batch(steps.Rules, strays)
    steered = {t: PinRules(rules[t], pins.rivals[t]) for t in rules if t in pins.rivals}
    present = due.difference(each.rule for each in refused)
    held = frozenset(r for each in steered.values() for r in each.rules if r in present)
    return GroupTable(pins=steered, rules=held), wanted


def in_safe_order(changes: list[RouteChange]) -> list[RouteChange]:
    """No wider prefix catches a narrower one's packets meanwhile."""

    def order(change: RouteChange) -> tuple[bool, bool, int]:
        install, route = change
        length = -route.length if install else route.length
        return not install, not route.is_on_link, length

    return sorted(changes, key=order)


def removal(live: ObservedPins) -> tuple[list[RouteChange], list[RuleChange]]:
    changes = in_safe_order([RouteChange(False, each) for each in live.routes])
    return changes, [RuleChange(False, each) for each in live.rules]


def _routes(
    table: Table, number: int, ids: Mapping[Leg, int], use_objects: bool
) -> Iterator[Route]:
    """A nexthop object outlasts its port's addresses, and goes with its carrier."""
    for prefix, leg in table.items():
        route = Route(*prefix, routes.static_metric(prefix), (), table=number)
        if leg is None:
            yield route._replace(kind=THROW)
        elif not (leg.nexthop and use_objects):
            yield route._replace(legs=(leg,))
        elif leg in ids:
            yield route._replace(group=ids[leg])


def _rules(desired: Desired, target: Target, number: int, table: int) -> Iterator[Rule]:
    for size in {len(prefix.network) for prefix in desired.pins.tables[target]}:
        for field in (marks.ONWARD, marks.BACK):
            mark = marks.PINNED | marks.both_ways(number) & field
            yield Rule(_BY_MARK, table, bytes(size), 0, mark=mark)
    router = desired.router
    for place, port in enumerate(router.gateways if router.other_gateways else ()):
        if port.device != target.device:
            continue
        if not target.nexthop:
            for address, _ in port.fixed_ips:
                yield Rule(_BY_OWN_ADDRESS, table, *ip.host_prefix(address))
        elif desired.pins.tables[target].get(ip.prefix_of(target.nexthop, 0)):
            for subnet in _confined_subnets(desired, ip.version(target.nexthop), place):
                yield Rule(_BY_SCOPE + place, table, *subnet)


def _confined_subnets(
    desired: Desired, version: int, place: int
) -> Iterator[ip.Prefix]:
    """Those that, with no SNAT, may leave by that gateway and not by all others."""
    router = desired.router
    scopes = [port.scope(version) for port in router.gateways]
    if len(set(scopes)) > 1 and not (version == 4 and router.snat):
        for port in router.interfaces:
            for fixed in port.fixed_ips if port.scope(version) == scopes[place] else ():
                if ip.version(fixed.address) == version:
                    yield ip.prefix_of(*fixed)
