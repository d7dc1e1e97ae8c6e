"""Which routes to install and remove, in an order that never opens a gap."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from l3_route_agent.model import ip, names
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.kernel import (
    MAIN_TABLE,
    NEXTHOP_IDS,
    PROTOCOL_BESIDE_VRRP,
    PROTOCOL_KERNEL,
    PROTOCOL_STATIC,
    THROW,
    UNICAST,
    UNREACHABLE,
    Observed,
    Route,
)


class RouteChange(NamedTuple):
    install: bool
    route: Route

    def __str__(self) -> str:
        return str(self.route) if self.install else f"stray {self.route}"


def is_ours(route: Route) -> bool:
    """Static routes over router ports are ours, whichever agent made them."""
    if route.protocol not in (PROTOCOL_STATIC, PROTOCOL_BESIDE_VRRP):
        return False
    if route.group:
        return route.group in NEXTHOP_IDS
    return route.kind in (UNREACHABLE, THROW) or (
        route.kind == UNICAST
        and all(names.is_router_device(leg.device) for leg in route.legs)
    )


def wanted_routes(
    desired: Desired,
    closed: Mapping[ip.Prefix, Route],
    shapes: Mapping[ip.Prefix, tuple[Route, ...]],
) -> list[Route]:
    """``shapes`` has what stands in the kernel for prefixes with several legs."""
    chosen = {**desired.selection.routes, **closed}
    plain = [route for prefix, route in chosen.items() if prefix not in shapes]
    plain += (route for route in desired.policy.routes if route.table == MAIN_TABLE)
    return plain + [route for routes in shapes.values() for route in routes]


def plan_routes(observed: Observed, wanted: list[Route]) -> list[RouteChange]:
    live = set(observed.routes)
    missing = [route for route in wanted if route not in live]
    strays = live.difference(wanted)
    if any(route.protocol == PROTOCOL_KERNEL for route in missing):
        others = (route for route in missing if route.protocol != PROTOCOL_KERNEL)
        missing = [*lost_connected(missing, observed), *others]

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
    missing.sort(key=lambda route: not route.is_on_link)
    return [
        *(RouteChange(False, route) for route in early),
        *(RouteChange(True, route) for route in missing),
        *(RouteChange(False, route) for route in late),
    ]


def lost_connected(wanted: Iterable[Route], observed: Observed) -> list[Route]:
    """The kernel makes a connected route with its address; we only restore one."""
    addressed = {
        (device, *ip.prefix_of(address, length))
        for device, address, length in observed.addresses
        if length != len(address) * 8
    }
    connected = {
        (route.legs[0].device, route.network, route.length)
        for route in observed.routes
        if route.protocol == PROTOCOL_KERNEL and route.legs
    }
    lost = addressed - connected
    return [
        route
        for route in wanted
        if route.protocol == PROTOCOL_KERNEL
        and (route.legs[0].device, route.network, route.length) in lost
    ]
