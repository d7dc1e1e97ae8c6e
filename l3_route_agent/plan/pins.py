"""The planner's part for the tables and rules that keep connections on their legs."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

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
from l3_route_agent.model.router import Port
from l3_route_agent.plan import pin_numbers, steps
from l3_route_agent.plan.choice import keeps_connections
from l3_route_agent.plan.draft import Draft
from l3_route_agent.plan.policy import RuleChange, table_changes
from l3_route_agent.plan.routes import RouteChange
from l3_route_agent.plan.weights import GroupTable, PinRules

# After strongSwan's rule, and before the main table's. The second and the last each
# begin a range.
_BY_LEG, _BY_GATEWAYS_LEG = 30_000, 30_001
_BY_GATEWAY, _BY_OWN_ADDRESS, _BY_SCOPE = 31_000, 31_001, 31_002
_ONWARD, _BACK = marks.PINNED | marks.ONWARD, marks.PINNED | marks.BACK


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
    usable = {leg for leg in (*numbers, UNNUMBERED) if leg.device not in draft.lost}
    targets = [each for each in pins.tables if leg_of(each) in usable]
    tables = {each: pins.tables[each] for each in targets}
    tables |= {
        _preferring(t): pins.preferences[t] for t in targets if t in pins.preferences
    }
    table_ids = pin_numbers.allot(tables, PIN_TABLES, {})
    wanted = [
        route
        for each, table in tables.items()
        for route in _routes(table, table_ids[each], ids, desired.settings.use_groups)
    ]

    rules, steered, due = _Rules(desired, numbers, table_ids), {}, set[Rule]()
    health_of, present = draft.conditions.health_of, set(live.rules)
    for each in targets:
        lasting = set(rules.lasting(each))
        due |= lasting
        if each in pins.rivals:
            some = frozenset(rules.while_alive(each))
            steered[each] = PinRules(some, pins.rivals[each])
            rivals = set(map(health_of, pins.rivals[each]))
            # A leg that has been left gets its rules back from failover.
            if not present.isdisjoint(some) or (
                present.isdisjoint(lasting)
                and keeps_connections(health_of(each), rivals, did=True)
            ):
                due |= some
    missing = [RuleChange(True, each) for each in sorted(due - present)]
    due -= {each.rule for each in draft.add_batch(steps.Rules, missing)}
    draft.add_batch(steps.Routes, in_safe_order(table_changes(wanted, live.routes)))
    draft.add_batch(steps.Rules, [RuleChange(False, r) for r in sorted(present - due)])
    held = frozenset(r for each in steered.values() for r in each.rules if r in due)
    return GroupTable(pins=steered, rules=held), wanted


def _preferring(target: Target) -> Target:
    """The key of its other table."""
    return Leg(target.device, target.nexthop, weight=0)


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


class _Rules(NamedTuple):
    desired: Desired
    numbers: Mapping[Leg, int]
    table_ids: Mapping[Target, int]

    def lasting(self, target: Target) -> Iterator[Rule]:
        mark = self._mark(leg_of(target)) & _BACK
        if target == UNNUMBERED:
            yield from self._by_mark(_BY_LEG, target, mark, marks.LOWER_HALF)
        elif target.nexthop:
            yield from self._by_mark(
                _BY_LEG, target, mark | marks.EARLY, marks.LOWER_HALF
            )
        else:
            yield from self._by_mark(_BY_GATEWAY, target, mark, _BACK)
            for address, _ in self._gateway(target)[1].fixed_ips:
                source = ip.host_prefix(address)
                yield Rule(_BY_OWN_ADDRESS, self.table_ids[target], *source)

    def while_alive(self, target: Target) -> Iterator[Rule]:
        pins, mark = self.desired.pins, self._mark(leg_of(target))
        for mask in (_ONWARD, _BACK):
            yield from self._by_mark(_BY_LEG, target, mark & mask, mask)
        gateway = self._mark(Leg(target.device))
        if target in pins.outer:
            priority = min(_BY_GATEWAYS_LEG + pins.outer.index(target), _BY_GATEWAY - 1)
            yield from self._by_mark(priority, target, gateway & _BACK, _BACK)
        if target in pins.preferences:
            table, version = (
                self.table_ids[_preferring(target)],
                ip.version(target.nexthop),
            )
            if version == 4:
                early = marks.EARLY | gateway & marks.ONWARD
                yield Rule(_BY_LEG, table, bytes(4), 0, "", early, marks.LOWER_HALF)
            place, _ = self._gateway(target)
            for subnet in _confined_subnets(self.desired, version, place):
                yield Rule(_BY_SCOPE + place, table, *subnet)

    def _mark(self, leg: Leg) -> int:
        return marks.PINNED | marks.both_ways(self.numbers.get(leg, 0))

    def _by_mark(
        self, priority: int, target: Target, mark: int, mask: int
    ) -> Iterator[Rule]:
        for size in {len(p.network) for p in self.desired.pins.tables[target]}:
            yield Rule(priority, self.table_ids[target], bytes(size), 0, "", mark, mask)

    def _gateway(self, target: Target) -> tuple[int, Port]:
        gateways = enumerate(self.desired.router.gateways)
        return next(each for each in gateways if each[1].device == target.device)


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
