"""Which prefixes are closed, so that an appliance's traffic takes no other way."""

from collections.abc import Collection
from collections.abc import Set as AbstractSet

from l3_route_agent.model import ip, names
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.kernel import Observed, Route
from l3_route_agent.model.router import ExtraRoute
from l3_route_agent.model.routes import (
    State,
    default_gateways,
    extra_metric,
    unreachable,
)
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
        and not (route.is_on_link or _is_gateways_default(route, desired))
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
            and (not route.legs or any(leg.nexthop in nexthops for leg in route.legs))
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
            and not _is_gateways_default(route, desired)
        ]
    guards = closed_routes(desired, observed, served) | _closing(losing, desired)
    missing = set(guards.values()).difference(observed.routes if guards else ())
    return [RouteChange(True, guard) for guard in missing]


def _closing(
    prefixes: Collection[ip.Prefix], desired: Desired
) -> dict[ip.Prefix, Route]:
    router, settings = desired.router, desired.settings
    return {p: unreachable(p, extra_metric(p, router, settings)) for p in prefixes}


def _is_gateways_default(route: Route, desired: Desired) -> bool:
    """The present gateway's, or that of one which has been replaced or cleared."""
    if route.length or len(route.legs) != 1:
        return False
    (leg,), gateway = route.legs, desired.router.gateway
    if gateway and leg.device == gateway.device:
        upstreams = default_gateways(gateway, desired.settings).values()
        return leg.nexthop in (*upstreams, *(s.gateway for s in gateway.subnets))
    return leg.device.startswith(names.GATEWAY_PREFIX)
