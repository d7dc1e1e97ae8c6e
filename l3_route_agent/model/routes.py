"""Route selection: from every candidate, the one route per prefix to install."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from l3_route_agent.model import ip
from l3_route_agent.model.ip import Prefix
from l3_route_agent.model.kernel import (
    BUCKETS,
    PROTOCOL_KERNEL,
    UNREACHABLE,
    Leg,
    Route,
)
from l3_route_agent.model.router import ExtraRoute, Port, Problem, Router, Settings

MAX_LEGS = BUCKETS

_CONNECTED_METRIC_V6 = 256
STATIC_METRIC_V6 = 1024
# With the route that backs it, wins over a learned default without replacing it.
OVERRIDE_METRIC_V6 = 1022

# Nexthop -> the kernel's message
Refusals = Mapping[bytes, str]


class State(StrEnum):
    ACTIVE = "active"
    STANDBY = "standby"
    SHADOWED = "shadowed"
    PENDING = "pending"
    NEXTHOP_DOWN = "nexthop down"
    REFUSED = "refused"


@dataclass(frozen=True)
class Selection:
    refusals: Refusals
    # The way to each nexthop that is on one of the router's subnets.
    legs: dict[bytes, Leg]
    routes: dict[Prefix, Route] = field(default_factory=dict)
    # The prefixes whose route has several legs.
    ecmp: set[Prefix] = field(default_factory=set)
    # Prefixes whose nexthops are all on no port: unreachable, if they were in use.
    pending: dict[Prefix, set[bytes]] = field(default_factory=dict)
    # Why each extra route that is no candidate is not.
    verdicts: dict[ExtraRoute, tuple[State, str]] = field(default_factory=dict)

    @property
    def problems(self) -> list[Problem]:
        return [
            Problem(f"route {prefix} via {ip.show(nexthop)}", f"{state}: {reason}")
            for (prefix, nexthop), (state, reason) in self.verdicts.items()
        ]


def default_gateways(port: Port, settings: Settings) -> dict[int, bytes]:
    """The upstream router per IP version. The last subnet's wins, as with stock."""
    gateways = {ip.version(s.gateway): s.gateway for s in port.subnets if s.gateway}
    if settings.use_ipv6 and settings.ipv6_gateway:
        gateways.setdefault(6, settings.ipv6_gateway)
    return gateways


def learns_default_v6(router: Router, settings: Settings) -> bool:
    return (
        settings.use_ipv6
        and router.gateway is not None
        and 6 not in default_gateways(router.gateway, settings)
    )


def static_metric(prefix: Prefix) -> int:
    return 0 if len(prefix.network) == 4 else STATIC_METRIC_V6


def extra_metric(prefix: Prefix, router: Router, settings: Settings) -> int:
    overrides = prefix == ip.DEFAULT_V6 and learns_default_v6(router, settings)
    return OVERRIDE_METRIC_V6 if overrides else static_metric(prefix)


def unreachable(prefix: Prefix, metric: int) -> Route:
    return Route(prefix.network, prefix.length, metric, (), UNREACHABLE)


def select_routes(
    router: Router,
    settings: Settings,
    lost_devices: frozenset[str],
    refusals: Refusals,
) -> Selection:
    """Connected and on-link prefixes win, then extra routes, then the default.

    An extra route whose devices are all lost becomes unreachable, so that traffic
    meant for an appliance does not leave by the default route.
    """
    direct = _direct_routes(router)
    selection = Selection(refusals, _find_legs(router, direct))
    routes = selection.routes
    routes.update(
        (prefix, route)
        for prefix, route in (direct | _default_routes(router, settings)).items()
        if route.legs[0].device not in lost_devices
    )
    for prefix, legs in _candidates(router, direct, selection).items():
        selection.pending.pop(prefix, None)
        if len(legs) > 1:
            legs = sorted(set(legs))
            for leg in legs[MAX_LEGS:]:
                verdict = State.REFUSED, f"the prefix has over {MAX_LEGS} nexthops"
                selection.verdicts[ExtraRoute(prefix, leg.gateway)] = verdict
            del legs[MAX_LEGS:]
        if lost_devices:
            legs = [leg for leg in legs if leg.device not in lost_devices]
        if len(legs) > 1:
            selection.ecmp.add(prefix)
        metric = extra_metric(prefix, router, settings)
        routes[prefix] = (
            Route(prefix.network, prefix.length, metric, tuple(legs))
            if legs
            else unreachable(prefix, metric)
        )
    return selection


def _own_addresses(router: Router) -> set[bytes]:
    return {fixed.address for port in router.ports for fixed in port.fixed_ips}


def _find_legs(router: Router, direct: Mapping[Prefix, Route]) -> dict[bytes, Leg]:
    devices = ip.PrefixTable((p, route.legs[0].device) for p, route in direct.items())
    nexthops = {route.nexthop for route in router.routes} - _own_addresses(router)
    return {
        nexthop: Leg(device, nexthop)
        for nexthop in nexthops
        if (device := devices.get(nexthop))
    }


def _candidates(
    router: Router, direct: Mapping[Prefix, Route], selection: Selection
) -> dict[Prefix, list[Leg]]:
    """The usable extra routes. The others get their verdicts."""
    own, legs, refusals = _own_addresses(router), selection.legs, selection.refusals
    usable: dict[Prefix, list[Leg]] = {}
    for route in router.routes:
        prefix, nexthop = route
        if prefix in direct:
            verdict = (
                State.SHADOWED,
                f"the prefix is on {direct[prefix].legs[0].device}",
            )
        elif nexthop in own:
            verdict = State.REFUSED, "the nexthop is the router's own address"
        elif len(nexthop) < len(prefix.network):
            verdict = State.REFUSED, "Linux routes no IPv6 through an IPv4 nexthop"
        elif nexthop not in legs:
            verdict = State.PENDING, "no port of the router is on the nexthop's subnet"
            selection.pending.setdefault(prefix, set()).add(nexthop)
        elif nexthop in refusals:
            verdict = State.REFUSED, refusals[nexthop]
        else:
            usable.setdefault(prefix, []).append(legs[nexthop])
            continue
        selection.verdicts[route] = verdict
    return usable


def _direct_routes(router: Router) -> dict[Prefix, Route]:
    routes: dict[Prefix, Route] = {}
    for port in router.ports:
        for address, length in port.fixed_ips:
            prefix = ip.prefix_of(address, length)
            if length == len(address) * 8 or prefix in routes:
                continue
            is_v4 = len(address) == 4
            routes[prefix] = Route(
                *prefix,
                metric=0 if is_v4 else _CONNECTED_METRIC_V6,
                legs=(Leg(port.device),),
                protocol=PROTOCOL_KERNEL,
                source=address if is_v4 else b"",
            )
    if gateway := router.gateway:
        outlying_gateways = [
            ip.host_prefix(subnet.gateway)
            for subnet in gateway.subnets
            if subnet.gateway
            and not ip.contains(subnet.prefix, subnet.gateway)
            and not ip.is_link_local_v6(subnet.gateway)
        ]
        legs = (Leg(gateway.device),)
        for prefix in (*gateway.other_prefixes, *outlying_gateways):
            routes.setdefault(prefix, Route(*prefix, static_metric(prefix), legs))
    return routes


def _default_routes(router: Router, settings: Settings) -> dict[Prefix, Route]:
    if router.gateway is None:
        return {}
    routes = {}
    for version, upstream in default_gateways(router.gateway, settings).items():
        prefix = ip.DEFAULT_V4 if version == 4 else ip.DEFAULT_V6
        legs = (Leg(router.gateway.device, upstream),)
        routes[prefix] = Route(*prefix, static_metric(prefix), legs)
    return routes
