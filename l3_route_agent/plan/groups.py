"""Which resilient group each ECMP prefix uses, and which legs are in it.

Prefixes with the same legs share a group, so one message fails them all over. A live
prefix never moves to a group whose buckets lie differently: its group is changed in
place, or copied first if other prefixes need it as it is.
"""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field

from l3_route_agent.model.health import Health
from l3_route_agent.model.ip import Prefix
from l3_route_agent.model.kernel import (
    BUCKETS,
    NEXTHOP_IDS,
    Leg,
    Observed,
    Route,
)
from l3_route_agent.model.routes import Selection, unreachable
from l3_route_agent.plan.routes import is_ours

Legs = tuple[Leg, ...]
HealthOf = Callable[[Leg], Health]


def choose_legs(
    legs: Collection[Leg], in_use: Collection[Leg] | None, health_of: HealthOf
) -> list[Leg]:
    """``in_use`` is None for a new route. The result is never empty.

    A leg that we know nothing of stays as it is, so that a restart changes nothing.
    Dead last legs stay too: the default route is no stand-in for a firewall.
    """
    health = {leg: health_of(leg) for leg in legs}
    if in_use is None:
        in_use = [leg for leg in legs if health[leg] is Health.UNKNOWN]
    staying = [leg for leg in legs if leg in in_use]
    alive = [
        leg
        for leg in legs
        if health[leg] in (Health.UP, Health.UNPROBED)
        or (health[leg] is not Health.DOWN and leg in in_use)
    ]
    if any(health[leg] is not Health.DOUBTFUL for leg in alive):
        return alive
    # All fall silent together when the fault is on our side; that must move no flow.
    returning = [leg for leg in legs if health[leg] is Health.RECOVERING]
    return alive + returning if returning else staying or list(legs)


def live_routes(ecmp: Collection[Prefix], observed: Observed) -> dict[Prefix, Route]:
    """Our route that now forwards each of those prefixes."""
    return {
        Prefix(route.network, route.length): route
        for route in reversed(observed.routes if ecmp else ())
        if route[:2] in ecmp and (route.legs or route.group) and is_ours(route)
    }


def nexthop_ids(observed: Observed) -> dict[Leg, int]:
    """Of two objects for one leg, the older."""
    return {leg: i for i, leg in sorted(observed.nexthops.items(), reverse=True) if leg}


def free_ids(observed: Observed, also_taken: Collection[int] = ()) -> Iterator[int]:
    taken = {*observed.nexthops, *observed.groups, *also_taken}
    # The first is for scaffolding while a group is copied.
    return itertools.filterfalse(taken.__contains__, NEXTHOP_IDS[1:])


@dataclass
class GroupPlan:
    group_of: dict[Prefix, int] = field(default_factory=dict)
    # Every group that is wanted, with all its legs, dead ones included.
    legs_of: dict[int, Legs] = field(default_factory=dict)
    # New groups that must begin with these nexthop ids in their buckets.
    layouts: dict[int, tuple[int, ...]] = field(default_factory=dict)


def plan_groups(
    ecmp: Mapping[Prefix, Legs],
    live: Mapping[Prefix, Route],
    observed: Observed,
    ids: Mapping[Leg, int],
    protect_flows: bool,
) -> GroupPlan:
    """``ecmp`` has only legs that are in ``ids``."""
    cohorts: dict[tuple[int, Leg | None, Legs], list[Prefix]] = {}
    for prefix, legs in ecmp.items():
        route = live.get(prefix)
        group = route.group if route and route.group in observed.groups else 0
        single = route.legs[0] if route and len(route.legs) == 1 else None
        cohorts.setdefault(
            (group, single if single in legs else None, legs), []
        ).append(prefix)

    def is_busy(group: int) -> bool:
        return bool(group) and protect_flows and observed.groups[group].busy

    def members(group: int) -> set[Leg | None]:
        weights = observed.groups[group].weights if group else {}
        return {observed.nexthops.get(member) for member in weights}

    def rank(cohort: tuple[int, Leg | None, Legs]) -> tuple[object, ...]:
        """Busy groups are settled first, each on the cohort that changes it least."""
        group, _, legs = cohort
        change = len(members(group).symmetric_difference(legs))
        return not is_busy(group), not group, change, -len(cohorts[cohort]), group, legs

    plan = GroupPlan()
    fresh = free_ids(observed, ids.values())
    shared: dict[Legs, int] = {}
    for cohort in sorted(cohorts, key=rank):
        old, single, legs = cohort
        related = not members(old).isdisjoint(legs)
        inherits = related and old not in plan.legs_of
        if related and is_busy(old):
            group = old if inherits else next(fresh)
            if not inherits:
                plan.layouts[group] = observed.groups[old].layout
        elif single and protect_flows:
            group = next(fresh)
            plan.layouts[group] = (ids[single],) * BUCKETS
        else:
            group = shared.get(legs) or (old if inherits else next(fresh))
        if group not in plan.layouts:
            shared.setdefault(legs, group)
        plan.legs_of[group] = legs
        plan.group_of.update(dict.fromkeys(cohorts[cohort], group))
    return plan


def shape_routes(
    selection: Selection,
    plan: GroupPlan,
    classic: Collection[Prefix],
    live: Mapping[Prefix, Route],
    health_of: HealthOf,
) -> dict[Prefix, tuple[Route, ...]]:
    """The kernel routes that stand for each prefix with several legs."""
    shapes: dict[Prefix, tuple[Route, ...]] = {}
    for prefix in selection.ecmp:
        route = selection.routes[prefix]
        if prefix in classic:
            in_use = live[prefix].legs if prefix in live else None
            legs = choose_legs(route.legs, in_use, health_of)
            shapes[prefix] = (route._replace(legs=tuple(legs)),)
            continue
        # Loss of carrier deletes nexthop objects, and their routes with them.
        shapes[prefix] = (unreachable(prefix, route.metric + 1),)
        if group := plan.group_of.get(prefix):
            shapes[prefix] += (Route(*prefix, route.metric, (), group=group),)
    return shapes


def stale_objects(
    observed: Observed, plan: GroupPlan, ids: Mapping[Leg, int]
) -> list[int]:
    """Groups first: deleting a nexthop would rebuild the groups that hold it."""
    wanted = {ids[leg] for legs in plan.legs_of.values() for leg in legs}
    return [
        *(observed.groups.keys() - plan.legs_of.keys()),
        *(observed.nexthops.keys() - wanted),
    ]
