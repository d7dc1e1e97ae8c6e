"""Which prefixes a change of routes has turned toward the outside, or away from it."""

from collections.abc import Iterable, Mapping
from enum import IntEnum

from l3_route_agent.model import ip, names, routes
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.ip import Prefix
from l3_route_agent.model.kernel import PROTOCOL_KERNEL, THROW, Leg, Observed, Route
from l3_route_agent.model.route_states import Installed
from l3_route_agent.plan import groups
from l3_route_agent.plan.routes import is_ours

# Bits. A closed prefix has neither, and one with several legs may have both.
_INSIDE, _OUTSIDE, _BOTH = 1, 2, 3
Sides = dict[Prefix, int]
# By group: the legs that it has now.
Members = Mapping[int, Iterable[Leg]]


class Turn(IntEnum):
    NONE = 0
    OUTWARD = 1
    INWARD = 2


def keepaliveds_sides(
    desired: Desired, observed: Observed, known: Sides | None
) -> Sides:
    """Those of its routes that are in force. It adds a new one only when it reloads.

    ``known`` is the last answer. Any that was in force still counts: a failover and a
    repair put it back at once.
    """
    if not desired.virtual:
        return {}
    router = desired.router
    wanted = routes.direct_routes(router) | routes.default_routes(
        router, desired.settings
    )
    sides = _route_sides(wanted.values())
    if known is None or desired.standby or sides.keys() <= known.keys():
        return sides
    present = {*known, *(route.prefix for route in observed.routes)}
    return {prefix: side for prefix, side in sides.items() if prefix in present}


def turns_of_pass(
    desired: Desired,
    before: Observed,
    installed: Installed,
    members: Members,
    keepaliveds: tuple[Sides, Sides],
) -> dict[Prefix, Turn]:
    """A table for longest matches. ``keepaliveds`` are its sides before and after."""
    old_virtual, new_virtual = keepaliveds
    old = _observed_sides(desired, before, old_virtual)
    for prefix in new_virtual.keys() - old_virtual.keys():
        old.pop(prefix, None)
    foreign = (
        r for r in before.routes if not is_ours(r) and r.protocol != PROTOCOL_KERNEL
    )
    closed = (
        p for p in installed.selection.pending if old.get(p, _OUTSIDE) != _OUTSIDE
    )
    new = _last_resort(desired) | new_virtual | _route_sides(foreign)
    new |= dict.fromkeys(closed, 0) | _our_sides(desired, installed, members)
    return _turns(old, new, {prefix for prefix, _ in old.items() ^ new.items()})


def turns_between(
    desired: Desired, before: Observed, after: Observed, keepaliveds: Sides
) -> dict[Prefix, Turn]:
    old, new = (_observed_sides(desired, each, keepaliveds) for each in (before, after))
    return _turns(old, new, {prefix for prefix, _ in old.items() ^ new.items()})


def two_sided(installed: Installed) -> set[Prefix]:
    """The prefixes that a failover can turn."""
    sides = {
        candidates: _side(each.leg for each in candidates)
        for candidates in {use.candidates for use in installed.uses.values()}
    }
    return {
        prefix
        for prefix, use in installed.uses.items()
        if sides[use.candidates] == _BOTH and ip.version(prefix.network) == 4
    }


def turns_of_failover(
    desired: Desired, installed: Installed, members: Members
) -> dict[Prefix, Turn]:
    """Each two-sided prefix may have had any of its legs since the last sweep."""
    moved = two_sided(installed)
    connected = _route_sides(routes.direct_routes(desired.router).values())
    new = connected | _our_sides(desired, installed, members)
    return _turns(new | dict.fromkeys(moved, _BOTH), new, moved)


def _last_resort(desired: Desired) -> Sides:
    """What the main table cannot route, a distributed router sends to its veth pair."""
    return {ip.DEFAULT_V4: _OUTSIDE} if desired.distributed else {}


def _observed_sides(desired: Desired, observed: Observed, keepaliveds: Sides) -> Sides:
    objects = observed.nexthops, observed.groups
    found = (
        r._replace(legs=(*groups.legs_in_use(r, *objects),)) if r.group else r
        # The kernel lists a prefix's best route first.
        for r in reversed(observed.routes)
    )
    return _last_resort(desired) | keepaliveds | _route_sides(found)


def _our_sides(desired: Desired, installed: Installed, members: Members) -> Sides:
    thrown = (route for route in desired.policy.routes if route.kind == THROW)
    sides = _route_sides((*thrown, *installed.selection.routes.values()))
    for prefix, use in installed.uses.items():
        if ip.version(prefix.network) == 4:
            sides[prefix] = _side(members.get(use.group, use.shares))
    return sides


def _turns(old: Sides, new: Sides, moved: set[Prefix]) -> dict[Prefix, Turn]:
    if not moved:
        return {}
    was, now = ip.PrefixTable(old.items()), ip.PrefixTable(new.items())

    def turn(prefix: Prefix) -> Turn:
        before, after = was.covering(prefix) or 0, now.covering(prefix) or 0
        if after & _OUTSIDE and before != _OUTSIDE:
            return Turn.OUTWARD
        return Turn.INWARD if after == _INSIDE != before else Turn.NONE

    turned = {prefix: found for prefix in moved if (found := turn(prefix))}
    if not turned:
        return {}
    # Narrower prefixes that stay as they were.
    within = ip.PrefixTable(turned.items())
    kept = (
        p for p in old.keys() | new.keys() if p not in turned and within.covering(p)
    )
    return dict.fromkeys(kept, Turn.NONE) | turned


def _route_sides(every: Iterable[Route]) -> Sides:
    sides: Sides = {}
    # Thousands of routes may have the same legs.
    known: dict[tuple[Leg, ...], int] = {}
    for route in every:
        if len(route.network) == 4:
            if route.legs not in known:
                known[route.legs] = _side(route.legs)
            sides[route.prefix] = _OUTSIDE if route.kind == THROW else known[route.legs]
    return sides


def _side(legs: Iterable[Leg]) -> int:
    return sum({_OUTSIDE if names.is_way_out(leg.device) else _INSIDE for leg in legs})
