"""Which prefixes are closed, so that an appliance's traffic takes no other way."""

from collections.abc import Collection
from collections.abc import Set as AbstractSet

from l3_route_agent.model import ip, names
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.kernel import UNREACHABLE, Leg, Observed, Route
from l3_route_agent.model.router import ExtraRoute
from l3_route_agent.model.routes import (
    State,
    default_gateways,
    extra_metric,
    static_metric,
    unreachable,
)
from l3_route_agent.plan.groups import legs_in_use
from l3_route_agent.plan.routes import RouteChange, is_ours

# Route resources, by id and destination, that have been usable at some time.
Served = AbstractSet[tuple[str, ip.Prefix]]


def presumably_served(desired: Desired, observed: Observed) -> Served:
    """With no memory: each waiting resource whose prefix has an extra route."""
    waiting = desired.selection.waiting
    return {
        (route_id, prefix)
        for route in (observed.routes if waiting else ())
        if (prefix := route.prefix) in waiting
        and is_ours(route)
        and not (route.is_on_link or _is_gateways_default(route, desired, observed))
        for route_id in waiting[prefix]
    }


def now_served(desired: Desired, before: Served) -> Served:
    verdicts = desired.selection.verdicts
    return {
        (each.id, each.destination)
        for each in desired.router.resources.valid
        if (each.id, each.destination) in before
        or (each.nexthop and ExtraRoute(each.destination, each.nexthop) not in verdicts)
    }


def closed_routes(
    desired: Desired, observed: Observed, served: Served
) -> dict[ip.Prefix, Route]:
    """An unreachable route for each prefix that was in use and has no usable route."""
    selection, once_usable = desired.selection, desired.router.resources.once_usable
    closed = {
        prefix
        for prefix, route_ids in selection.waiting.items()
        if prefix in selection.pending
        and any((each, prefix) in served or each in once_usable for each in route_ids)
    }
    for route in observed.routes if selection.pending else ():
        prefix = route.prefix
        nexthops = selection.pending.get(prefix)
        # With legs, it may be the gateway's default rather than the pending route.
        if (
            nexthops
            and is_ours(route)
            and (
                any(leg.nexthop in nexthops for leg in route.legs)
                if route.legs
                else not _is_gateways_default(route, desired, observed)
            )
        ):
            closed.add(prefix)
    return _closing(closed, desired)


def plan_guards(
    desired: Desired, observed: Observed, served: Served
) -> list[RouteChange]:
    """Closes prefixes that are about to lose their port, before they lose it.

    One that has a backup is closed too, until the same pass installs that.
    """
    selection = desired.selection
    losing = []
    if selection.verdicts or selection.unresolved:
        # By subnet, since a port's route loses its nexthop along with the interface.
        on_link = ip.PrefixTable(
            (prefix, True)
            for prefix, route in selection.routes.items()
            if route.is_on_link
        )
        hindered = {
            route.destination
            for route, (state, _) in selection.verdicts.items()
            if state is State.PENDING
        }
        hindered = hindered.union(selection.waiting).difference(selection.pending)
        losing = [
            prefix
            for route in observed.routes
            if (prefix := route.prefix) in hindered
            and route.legs
            and all(leg.nexthop and not on_link.get(leg.nexthop) for leg in route.legs)
            and is_ours(route)
            and not _is_gateways_default(route, desired, observed)
        ]
    guards = closed_routes(desired, observed, served) | _closing(losing, desired)
    missing = set(guards.values()).difference(observed.routes if guards else ())
    return [RouteChange(True, guard) for guard in missing]


def _closing(
    prefixes: Collection[ip.Prefix], desired: Desired
) -> dict[ip.Prefix, Route]:
    router, settings = desired.router, desired.settings
    return {p: unreachable(p, extra_metric(p, router, settings)) for p in prefixes}


def _is_gateways_default(route: Route, desired: Desired, observed: Observed) -> bool:
    """Of present gateways, or of ones that have been replaced or cleared."""
    if route.length:
        return False
    if route.kind == UNREACHABLE and route.metric > static_metric(route.prefix):
        # It stands behind a group, or did until that lost its ports.
        groups = (r for r in observed.routes if r[:2] == route[:2] and r.group)
        if (grouped := next(groups, None)) is None:
            return route.prefix in desired.selection.gateway_defaults
        route = grouped
    legs = legs_in_use(route, observed.nexthops, observed.groups)
    return bool(legs) and all(_is_upstream(leg, desired) for leg in legs)


def _is_upstream(leg: Leg, desired: Desired) -> bool:
    for gateway in desired.router.gateways:
        if leg.device == gateway.device:
            upstreams = default_gateways(gateway, desired.settings).values()
            return leg.nexthop in (*upstreams, *(s.gateway for s in gateway.subnets))
    return leg.device.startswith(names.GATEWAY_PREFIX)
