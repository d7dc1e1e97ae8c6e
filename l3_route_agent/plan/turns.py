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
_INSIDE, _OUTSIDE = 1, 2
Sides = dict[Prefix, int]


class Turn(IntEnum):
    NONE = 0
    OUTWARD = 1
    INWARD = 2


def plan_turns(
    desired: Desired,
    before: Observed,
    installed: Installed,
    members: Mapping[int, Iterable[Leg]],
    has_failed_over: bool,
) -> dict[Prefix, Turn]:
    """A table for longest matches. ``members`` has each group's legs as they are now.

    With ``has_failed_over``, a group may have had any of its legs since the last pass.
    """
    # What the main table cannot route, a distributed router sends to its joint.
    old = {ip.DEFAULT_V4: _OUTSIDE} if desired.distributed else {}
    new = dict(old)
    others = [r for r in desired.policy.routes if r.kind == THROW]
    others += (
        r for r in before.routes if not is_ours(r) and r.protocol != PROTOCOL_KERNEL
    )
    if desired.virtual:
        others += routes.direct_routes(desired.router).values()
        others += routes.default_routes(desired.router, desired.settings).values()
        old |= _route_sides(others)
    new |= _route_sides(others)
    # The kernel lists a prefix's best route first.
    old |= _route_sides(
        route._replace(
            legs=(*groups.legs_in_use(route, before.nexthops, before.groups),)
        )
        if route.group
        else route
        for route in reversed(before.routes)
    )
    new |= {
        p: 0 for p in installed.selection.pending if old.get(p, _OUTSIDE) != _OUTSIDE
    }
    new |= _route_sides(installed.selection.routes.values())
    moved = set()
    for prefix, use in installed.uses.items():
        if ip.version(prefix.network) == 4:
            new[prefix] = _side(members.get(use.group, use.shares))
            could_be = _side(each.leg for each in use.candidates)
            if has_failed_over and could_be == _INSIDE | _OUTSIDE:
                old[prefix] = could_be
                moved.add(prefix)
    moved.update(prefix for prefix, _ in old.items() ^ new.items())
    return _turns(old, new, moved) if moved else {}


def _turns(old: Sides, new: Sides, moved: set[Prefix]) -> dict[Prefix, Turn]:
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
