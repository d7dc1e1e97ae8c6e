"""What the stock classes cannot cope with, put back into forms that they can."""

from collections.abc import Mapping

from l3_route_agent.model import ip
from l3_route_agent.model.kernel import UNREACHABLE, Group, Leg, Route
from l3_route_agent.model.routes import OVERRIDE_METRIC_V6, static_metric
from l3_route_agent.plan.routes import RouteChange, is_ours


def special_routes(live: list[Route]) -> list[Route]:
    """Routes of ours that stock neither makes nor deletes."""
    return [
        route
        for route in live
        if is_ours(route)
        and (
            route.group
            or route.kind == UNREACHABLE
            or route[:3] == (*ip.DEFAULT_V6, OVERRIDE_METRIC_V6)
        )
    ]


def plan_handback(
    live: list[Route],
    wanted: Mapping[ip.Prefix, Route],
    nexthops: Mapping[int, Leg | None],
    groups: Mapping[int, Group],
) -> list[RouteChange]:
    """A special route that is still wanted is replaced; the others are removed."""
    special = special_routes(live)
    ordinary_slots = {
        route[:3] for route in set(live).difference(special) if is_ours(route)
    }
    installs, removals = [], []
    for route in special:
        prefix = ip.Prefix(route.network, route.length)
        slot = (*prefix, static_metric(prefix))
        ordinary = wanted.get(prefix)
        if ordinary and is_ours(ordinary) and slot not in ordinary_slots:
            ordinary_slots.add(slot)
            members = groups[route.group].weights if route.group in groups else ()
            # A leg that is out of the group is dead.
            in_use = tuple(
                leg for leg in ordinary.legs if leg in map(nexthops.get, members)
            )
            ordinary = ordinary._replace(metric=slot[2], legs=in_use or ordinary.legs)
            installs.append(RouteChange(True, ordinary))
            if route[:3] == slot:
                continue
        removals.append(RouteChange(False, route))
    return installs + removals
