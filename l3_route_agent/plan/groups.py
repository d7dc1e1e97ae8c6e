"""Which resilient group each ECMP prefix uses, and which legs are in it.

Prefixes with the same legs share a group, so one message fails them all over. A live
prefix never moves to a group whose buckets lie differently: its group is changed in
place, or copied first if other prefixes need it as it is.
"""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from l3_route_agent.model.candidates import (
    Candidates,
    route_legs,
    unweighted,
    weights_of,
)
from l3_route_agent.model.checks import Target
from l3_route_agent.model.health import Health
from l3_route_agent.model.ip import Prefix
from l3_route_agent.model.kernel import (
    BUCKETS,
    NEXTHOP_IDS,
    Group,
    Leg,
    Observed,
    Route,
)
from l3_route_agent.model.routes import Selection, unreachable
from l3_route_agent.plan.choice import choose_legs
from l3_route_agent.plan.routes import is_ours

HealthOf = Callable[[Target], Health]


def live_routes(ecmp: Collection[Prefix], observed: Observed) -> dict[Prefix, Route]:
    """Our route that now forwards each of those prefixes."""
    return {
        route.prefix: route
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


def with_objects(
    ecmp: Mapping[Prefix, Candidates], ids: Mapping[Leg, int]
) -> dict[Prefix, Candidates]:
    """Without the legs that have no nexthop object, and prefixes left with none."""
    kept = {
        candidates: tuple(each for each in candidates if each.leg in ids)
        for candidates in set(ecmp.values())
    }
    return {prefix: left for prefix, every in ecmp.items() if (left := kept[every])}


@dataclass
class GroupPlan:
    group_of: dict[Prefix, int] = field(default_factory=dict)
    # Every group that is wanted, with all its legs: backups and dead ones too.
    candidates_of: dict[int, Candidates] = field(default_factory=dict)
    # New groups that must begin with these nexthop ids in their buckets.
    layouts: dict[int, tuple[int, ...]] = field(default_factory=dict)
    # New groups whose prefixes now use these legs, for want of better ones.
    on_backup: dict[int, frozenset[Leg]] = field(default_factory=dict)


class _Cohort(NamedTuple):
    """Prefixes that come from the same place and want the same."""

    group: int
    # The one leg of a plain route.
    single: Leg | None
    candidates: Candidates


def plan_groups(
    ecmp: Mapping[Prefix, Candidates],
    live: Mapping[Prefix, Route],
    observed: Observed,
    ids: Mapping[Leg, int],
    protect_flows: bool,
    merge: bool = True,
) -> GroupPlan:
    """``ecmp`` has only legs that are in ``ids``."""
    cohorts: dict[_Cohort, list[Prefix]] = {}
    for prefix, candidates in ecmp.items():
        route = live.get(prefix)
        group = route.group if route and route.group in observed.groups else 0
        single = route.legs[0] if route and len(route.legs) == 1 else None
        if single and all(each.leg != single for each in candidates):
            single = None
        cohorts.setdefault(_Cohort(group, single, candidates), []).append(prefix)

    def keeps_buckets(cohort: _Cohort) -> bool:
        """Its buckets matter. They never do where one leg at a time has them all."""
        group, single, candidates = cohort
        if not merge:
            return bool(group or single)
        splits_flows = len({each.tier for each in candidates}) < len(candidates)
        busy = observed.groups[group].busy if group else bool(single)
        return protect_flows and splits_flows and busy

    def members(cohort: _Cohort) -> dict[Leg | None, int]:
        if not cohort.group:
            return {cohort.single: 1} if cohort.single else {}
        weights = observed.groups[cohort.group].weights
        return {observed.nexthops.get(i): weight for i, weight in weights.items()}

    def tier_in_use(cohort: _Cohort) -> int | None:
        in_use = members(cohort)
        return next((c.tier for c in cohort.candidates if c.leg in in_use), None)

    def rank(cohort: _Cohort) -> tuple[object, ...]:
        """Busy groups are settled first, each on the cohort that changes it least."""
        group, _, candidates = cohort
        tier = tier_in_use(cohort)
        wanted = weights_of(each for each in candidates if each.tier == tier)
        change = len(members(cohort).items() ^ wanted.items())
        order = not keeps_buckets(cohort), tier is None, not group, change
        return *order, -len(cohorts[cohort]), group, candidates

    plan = GroupPlan()
    fresh = free_ids(observed, ids.values())
    # By tier too: after a restart, only that says which nexthops were dead.
    shared: dict[Candidates, dict[int, int]] = {}
    for cohort in sorted(cohorts, key=rank):
        old, single, candidates = cohort
        tier = tier_in_use(cohort)
        inherits = bool(old) and tier is not None and old not in plan.candidates_of
        equals = shared.setdefault(candidates, {})
        if tier is None:
            group = next(iter(equals.values()), 0) or next(fresh)
        elif not keeps_buckets(cohort):
            group = equals.get(tier) or (old if inherits else next(fresh))
        elif inherits:
            group = old
        else:
            group = next(fresh)
            plan.layouts[group] = (
                (ids[single],) * BUCKETS if single else observed.groups[old].layout
            )
        if group not in plan.candidates_of:
            if group not in plan.layouts:
                equals.setdefault(tier or 0, group)
            if tier and group != old:
                plan.on_backup[group] = frozenset(filter(None, members(cohort)))
        plan.candidates_of[group] = candidates
        plan.group_of.update(dict.fromkeys(cohorts[cohort], group))
    return plan


def shape_routes(
    selection: Selection,
    plan: GroupPlan,
    classic: Mapping[Prefix, Candidates],
    live: Mapping[Prefix, Route],
    observed: Observed,
    health_of: HealthOf,
) -> dict[Prefix, tuple[Route, ...]]:
    """The kernel routes that stand for each prefix with several legs."""
    shapes: dict[Prefix, tuple[Route, ...]] = {}
    for prefix in selection.ecmp:
        route = selection.routes[prefix]
        if prefix in classic:
            in_use = legs_in_use(live.get(prefix), observed.nexthops, observed.groups)
            chosen = choose_legs(classic[prefix], in_use, health_of)
            shapes[prefix] = (route._replace(legs=route_legs(chosen)),)
            continue
        # Loss of carrier deletes nexthop objects, and their routes with them.
        shapes[prefix] = (unreachable(prefix, route.metric + 1),)
        if group := plan.group_of.get(prefix):
            shapes[prefix] += (route._replace(legs=(), group=group),)
    return shapes


def legs_in_use(
    route: Route | None, nexthops: Mapping[int, Leg | None], groups: Mapping[int, Group]
) -> frozenset[Leg]:
    if route and route.group in groups:
        return frozenset(filter(None, map(nexthops.get, groups[route.group].weights)))
    return unweighted(route.legs if route else ())


def stale_objects(
    observed: Observed, plan: GroupPlan, ids: Mapping[Leg, int], pinned: Iterable[Leg]
) -> list[int]:
    """Groups first: deleting a nexthop would rebuild the groups that hold it."""
    wanted = {ids[c.leg] for each in plan.candidates_of.values() for c in each}
    wanted.update(ids[leg] for leg in pinned if leg in ids)
    return [
        *(observed.groups.keys() - plan.candidates_of.keys()),
        *(observed.nexthops.keys() - wanted),
    ]
