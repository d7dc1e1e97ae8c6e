"""Route selection: from every candidate, the one route per prefix to install."""

from collections.abc import Mapping
from dataclasses import dataclass

from l3_route_agent.model import ip
from l3_route_agent.model.ip import Prefix
from l3_route_agent.model.kernel import PROTOCOL_KERNEL, UNREACHABLE, Leg, Route
from l3_route_agent.model.router import Port, Problem, Router, Settings

MAX_LEGS = 256

_CONNECTED_METRIC_V6 = 256
STATIC_METRIC_V6 = 1024
# Wins over a default learned from advertisements without replacing it.
OVERRIDE_METRIC_V6 = 1023

# (IP version of the destination, nexthop) -> the kernel's message
Refusals = Mapping[tuple[int, bytes], str]


@dataclass(frozen=True)
class Selection:
    routes: dict[Prefix, Route]
    # Prefixes whose nexthops are all on no port: unreachable, if they were in use.
    pending: dict[Prefix, set[bytes]]
    problems: list[Problem]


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
    selection = Selection({}, {}, [])
    routes = selection.routes
    routes.update(
        (prefix, route)
        for prefix, route in (direct | _default_routes(router, settings)).items()
        if route.legs[0].device not in lost_devices
    )
    for prefix, legs in _resolve(router, direct, refusals, selection).items():
        selection.pending.pop(prefix, None)
        metric = static_metric(prefix)
        if prefix == ip.DEFAULT_V6 and learns_default_v6(router, settings):
            metric = OVERRIDE_METRIC_V6
        if len(legs) > 1:
            legs = sorted(set(legs))
            selection.problems.extend(
                Problem(_subject(prefix, leg.gateway), f"over {MAX_LEGS} nexthops")
                for leg in legs[MAX_LEGS:]
            )
            del legs[MAX_LEGS:]
        if lost_devices:
            legs = [leg for leg in legs if leg.device not in lost_devices]
        routes[prefix] = (
            Route(prefix.network, prefix.length, metric, tuple(legs))
            if legs
            else unreachable(prefix, metric)
        )
    return selection


def _resolve(
    router: Router,
    direct: Mapping[Prefix, Route],
    refusals: Refusals,
    selection: Selection,
) -> dict[Prefix, list[Leg]]:
    """Finds each extra route's port, and notes why the others are not usable."""
    devices = ip.PrefixTable((p, route.legs[0].device) for p, route in direct.items())
    own = {fixed.address for port in router.ports for fixed in port.fixed_ips}
    leg_of = {
        nexthop: Leg(device, nexthop)
        for nexthop in {route.nexthop for route in router.routes} - own
        if (device := devices.get(nexthop))
    }
    usable: dict[Prefix, list[Leg]] = {}
    for prefix, nexthop in router.routes:
        if prefix in direct:
            cause = f"shadowed: the prefix is on {direct[prefix].legs[0].device}"
        elif nexthop in own:
            cause = "the nexthop is the router's own address"
        elif nexthop not in leg_of:
            cause = "pending: no port of the router is on the nexthop's subnet"
            selection.pending.setdefault(prefix, set()).add(nexthop)
        elif refusals and (ip.version(prefix.network), nexthop) in refusals:
            cause = "refused: " + refusals[ip.version(prefix.network), nexthop]
        else:
            usable.setdefault(prefix, []).append(leg_of[nexthop])
            continue
        selection.problems.append(Problem(_subject(prefix, nexthop), cause))
    return usable


def _subject(prefix: Prefix, nexthop: bytes) -> str:
    return f"route {prefix} via {ip.show(nexthop)}"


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
