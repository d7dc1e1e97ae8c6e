"""What the stock classes cannot cope with, put back into forms that they can."""

import dataclasses
from collections.abc import Iterable, Mapping

from l3_route_agent.model import ip
from l3_route_agent.model.candidates import route_legs, unweighted
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.health import Health
from l3_route_agent.model.kernel import THROW, UNREACHABLE, Address, Group, Leg, Route
from l3_route_agent.model.router import ExtraRoute, Router
from l3_route_agent.model.routes import (
    OVERRIDE_METRIC_V6,
    Selection,
    static_metric,
    unreachable,
)
from l3_route_agent.plan.choice import choose_legs
from l3_route_agent.plan.groups import legs_in_use
from l3_route_agent.plan.routes import RouteChange, is_ours


class Refused(Exception):
    pass


class NotYet(Refused):
    """It needs only time."""


class HasGateways(Refused):
    """The stock classes know only the first."""


class HasResources(Refused):
    """An ordinary route in their place would not outlast a failover."""


def routes_in_use(
    router: Router,
    live: list[Route],
    nexthops: Mapping[int, Leg | None],
    groups: Mapping[int, Group],
) -> set[ExtraRoute]:
    """What the routes attribute needs to forward as the route resources now do.

    It has no distances, so a backup or a dead nexthop there would get its share.
    """
    used = {
        ExtraRoute(route.prefix, leg.nexthop)
        for route in live
        for leg in legs_in_use(route, nexthops, groups)
    }
    asked = {(each.destination, each.nexthop) for each in router.resources.valid}
    return {each for each in used if each in asked}


def beside_keepalived(
    desired: Desired, live: list[Route], addresses: Iterable[Address]
) -> Selection:
    """On the stock classes, extra routes are keepalived's, so none is wanted of us."""
    is_active = not set(
        desired.virtual.addresses if desired.virtual else ()
    ).isdisjoint(addresses)
    for resource in desired.router.resources.valid:
        cause = (
            f"keepalived knows nothing of the route {resource.id} to "
            f"{resource.destination}"
        )
        if is_active:
            raise HasResources(cause)
        # A standby takes every nexthop for alive.
        raise Refused(f"{cause}. On the active node, release says how to move it")
    if is_active:
        theirs = {route[:2] for route in live if route.legs and is_ours(route)}
        asked = {route.destination for route in desired.router.routes}
        for prefix in (asked & desired.selection.routes.keys()) - theirs:
            raise NotYet(f"keepalived has yet to add the route to {prefix}")
    return dataclasses.replace(desired.selection, routes={}, ecmp={}, terms={})


def special_routes(live: list[Route]) -> list[Route]:
    """Routes of ours that stock neither makes nor deletes."""
    return [
        route
        for route in live
        if is_ours(route)
        and (
            route.group
            or route.kind in (UNREACHABLE, THROW)
            or route[:3] == (*ip.DEFAULT_V6, OVERRIDE_METRIC_V6)
        )
    ]


def plan_handback(
    live: list[Route],
    wanted: Selection,
    nexthops: Mapping[int, Leg | None],
    groups: Mapping[int, Group],
) -> list[RouteChange]:
    """A special route that is still wanted is replaced; the others are removed.

    A prefix whose route resources all wait for a port stays closed.
    """
    special = special_routes(live)
    ordinary_slots = {
        route[:3]: route for route in set(live).difference(special) if is_ours(route)
    }
    installs, removals = _overwritten_defaults(ordinary_slots, wanted), []
    for route in special:
        prefix = route.prefix
        if prefix in wanted.waiting and prefix in wanted.pending:
            if route.kind != UNREACHABLE:
                installs.append(unreachable(prefix, route.metric))
            continue
        slot = (*prefix, static_metric(prefix))
        ordinary = wanted.routes.get(prefix)
        if ordinary and is_ours(ordinary) and slot not in ordinary_slots:
            if prefix in wanted.ecmp:
                # A leg that is out of the group is dead, or a backup.
                in_use = legs_in_use(route, nexthops, groups)
                kept = choose_legs(
                    wanted.ecmp[prefix], in_use, lambda _: Health.UNKNOWN
                )
                ordinary = ordinary._replace(legs=route_legs(kept))
            ordinary_slots[slot] = ordinary._replace(metric=slot[2])
            installs.append(ordinary_slots[slot])
            if route[:3] == slot:
                continue
        removals.append(route)
    return [
        *(RouteChange(True, route) for route in installs),
        *(RouteChange(False, route) for route in removals),
    ]


def _overwritten_defaults(
    ordinary_slots: Mapping[tuple[bytes, int, int], Route], wanted: Selection
) -> list[Route]:
    """Stock puts the gateway's default route in the place of a resource's."""
    restored = []
    for prefix in (ip.DEFAULT_V4, ip.DEFAULT_V6):
        found = ordinary_slots.get((*prefix, static_metric(prefix)))
        owned = wanted.terms.keys() - wanted.verdicts.keys()
        if found and any(route.destination == prefix for route in owned):
            route = wanted.routes[prefix]
            ours = [each.leg for each in wanted.ecmp.get(prefix, ())] or route.legs
            if unweighted(found.legs).isdisjoint(ours):
                restored.append(route._replace(metric=found.metric))
    return restored
