"""Which routes to install and remove, in an order that never opens a gap."""

from typing import NamedTuple

from l3_route_agent.model import ip, names
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.kernel import (
    PROTOCOL_KERNEL,
    PROTOCOL_STATIC,
    UNICAST,
    UNREACHABLE,
    Observed,
    Route,
)
from l3_route_agent.model.routes import (
    OVERRIDE_METRIC_V6,
    Selection,
    static_metric,
    unreachable,
)


class RouteChange(NamedTuple):
    install: bool
    route: Route

    def __str__(self) -> str:
        return str(self.route) if self.install else f"stray {self.route}"


def is_ours(route: Route) -> bool:
    """Static routes over router ports are ours, whichever agent made them."""
    if route.protocol != PROTOCOL_STATIC:
        return False
    return route.kind == UNREACHABLE or (
        route.kind == UNICAST
        and all(names.is_router_device(leg.device) for leg in route.legs)
    )


def plan_guards(desired: Desired, observed: Observed) -> list[RouteChange]:
    """Closes prefixes that are about to lose their port, before they lose it."""
    return [
        RouteChange(True, guard)
        for guard, live in _guards(desired.selection, observed.routes).values()
        if guard != live
    ]


def plan_routes(desired: Desired, observed: Observed) -> list[RouteChange]:
    guards = _guards(desired.selection, observed.routes)
    wanted = desired.selection.routes | {p: guard for p, (guard, _) in guards.items()}
    live = set(observed.routes)
    missing = [route for route in wanted.values() if route not in live]
    strays = live.difference(wanted.values())
    if any(route.protocol == PROTOCOL_KERNEL for route in missing):
        missing = _without_kernels_work(missing, desired, observed)

    # Installing replaces the first route of the same prefix and metric. Ours that
    # share that slot must go before, or the removal could hit the new one.
    slots: dict[tuple[bytes, int, int], list[Route]] = {}
    if strays:
        slots = {route[:3]: [] for route in missing}
    early, late = [], []
    for route in observed.routes if strays else ():
        rivals = slots.get(route[:3])
        if rivals is not None:
            rivals.append(route)
        if route in strays and is_ours(route):
            if rivals is None:
                late.append(route)
            elif len(rivals) > 1:
                early.append(route)

    # A gateway must be on-link before a route can use it.
    missing.sort(key=lambda route: not route.legs or bool(route.legs[0].gateway))
    return [
        *(RouteChange(False, route) for route in early),
        *(RouteChange(True, route) for route in missing),
        *(RouteChange(False, route) for route in late),
    ]


def plan_handback(live_routes: list[Route]) -> list[RouteChange]:
    """Removes the routes of ours that the stock classes neither make nor delete."""
    return [
        RouteChange(False, route)
        for route in live_routes
        if is_ours(route)
        and (
            route.kind == UNREACHABLE
            or route[:3] == (*ip.DEFAULT_V6, OVERRIDE_METRIC_V6)
        )
    ]


def _without_kernels_work(
    missing: list[Route], desired: Desired, observed: Observed
) -> list[Route]:
    """The kernel makes a connected route with its address; we only restore one."""
    addressed = {
        (device, *ip.prefix_of(address, length))
        for device, address, length in observed.addresses.keys() & desired.addresses
    }
    connected = {
        (route.legs[0].device, route.network, route.length)
        for route in observed.routes
        if route.protocol == PROTOCOL_KERNEL and route.legs
    }
    lost = addressed - connected
    return [
        route
        for route in missing
        if route.protocol != PROTOCOL_KERNEL
        or (route.legs[0].device, route.network, route.length) in lost
    ]


def _guards(
    selection: Selection, live_routes: list[Route]
) -> dict[ip.Prefix, tuple[Route, Route]]:
    """For each pending prefix that was in use: its guard, and the live route."""
    guards = {}
    for route in live_routes if selection.pending else ():
        prefix = ip.Prefix(route.network, route.length)
        nexthops = selection.pending.get(prefix)
        if (
            nexthops
            and route.metric <= static_metric(prefix)
            and is_ours(route)
            and (not route.legs or any(leg.gateway in nexthops for leg in route.legs))
        ):
            guards[prefix] = unreachable(prefix, route.metric), route
    return guards
