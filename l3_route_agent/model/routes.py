"""Route selection: from every candidate, the one route per prefix to install."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from l3_route_agent.model import ip
from l3_route_agent.model.candidates import (
    Candidate,
    Candidates,
    in_tiers,
    route_legs,
    tiers_of,
    weights_of,
)
from l3_route_agent.model.checks import NO_CHECK, HealthCheck, Target, target_of
from l3_route_agent.model.ip import Prefix
from l3_route_agent.model.kernel import (
    BUCKETS,
    PROTOCOL_BESIDE_VRRP,
    PROTOCOL_KERNEL,
    PROTOCOL_STATIC,
    UNICAST,
    UNREACHABLE,
    Leg,
    Route,
)
from l3_route_agent.model.resources import Resource
from l3_route_agent.model.route_api import DEFAULT_DISTANCE, DEFAULT_WEIGHT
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
    DISABLED = "disabled"


class Terms(NamedTuple):
    distance: int = DEFAULT_DISTANCE
    weight: int = DEFAULT_WEIGHT
    check: HealthCheck = NO_CHECK
    enabled: bool = True
    preempts: bool = True


CLASSIC_TERMS = Terms()


@dataclass(frozen=True)
class Selection:
    refusals: Refusals
    # The way to each nexthop that is on one of the router's subnets.
    legs: dict[bytes, Leg]
    # What its owners make of each route that a resource asks for.
    terms: dict[ExtraRoute, Terms] = field(default_factory=dict)
    # As they are while every nexthop is healthy.
    routes: dict[Prefix, Route] = field(default_factory=dict)
    # The prefixes that have several legs, backups included. On an HA router, all.
    ecmp: dict[Prefix, Candidates] = field(default_factory=dict)
    # The legs that take no new flow. With no other, their prefix is unreachable.
    disabled: dict[Prefix, list[Target]] = field(default_factory=dict)
    # The default routes that several gateways offer, and no extra route overrides.
    gateway_defaults: set[Prefix] = field(default_factory=set)
    # Prefixes whose nexthops are all on no port: unreachable, if they were in use.
    # Each has the nexthops of its classic routes.
    pending: dict[Prefix, set[bytes]] = field(default_factory=dict)
    # The ids of resources whose nexthop is on no port, or has no address.
    waiting: dict[Prefix, list[str]] = field(default_factory=dict)
    unresolved: list[Resource] = field(default_factory=list)
    # Why each extra route that is no candidate is not.
    verdicts: dict[ExtraRoute, tuple[State, str]] = field(default_factory=dict)

    @functools.cached_property
    def rivals(self) -> dict[Prefix, frozenset[Target]]:
        """All legs of each prefix that has several, or a disabled one."""
        sets = {c: frozenset(each.target for each in c) for c in {*self.ecmp.values()}}
        found = {p: sets[c] for p, c in self.ecmp.items() if len(c) > 1}
        for prefix, disabled in self.disabled.items():
            others = sets.get(self.ecmp.get(prefix, ()), frozenset())
            found[prefix] = others.union(disabled)
        return found

    @functools.cached_property
    def targets(self) -> frozenset[Target]:
        """All that has a health."""
        checks = (
            target_of(self.legs[route.nexthop], terms.check)
            for route, terms in self.terms.items()
            if terms.check.protocol and route not in self.verdicts
        )
        upstreams = (
            each.leg for p in self.gateway_defaults for each in self.ecmp.get(p, ())
        )
        return frozenset((*self.legs.values(), *checks, *upstreams))

    @property
    def problems(self) -> list[Problem]:
        return [
            Problem(f"route {prefix} via {ip.show(nexthop)}", f"{state}: {reason}")
            for (prefix, nexthop), (state, reason) in self.verdicts.items()
        ] + [
            Problem(
                f"route {each.destination} ({each.id})",
                f"{State.PENDING}: {each.unresolved_reason}",
            )
            for each in self.unresolved
        ]


def default_gateways(port: Port, settings: Settings) -> dict[int, bytes]:
    """The upstream router per IP version. The last subnet's wins, as with stock."""
    gateways = {ip.version(s.gateway): s.gateway for s in port.subnets if s.gateway}
    if settings.use_ipv6 and settings.ipv6_gateway:
        gateways.setdefault(6, settings.ipv6_gateway)
    return gateways


def learns_default_v6(router: Router, settings: Settings) -> bool:
    """Only the first gateway does, and only if none has an upstream."""
    return (
        settings.use_ipv6
        and router.gateway is not None
        and all(6 not in default_gateways(port, settings) for port in router.gateways)
    )


def upstream_legs(router: Router, settings: Settings) -> dict[Prefix, list[Leg]]:
    """For each default route, in the order of the gateways."""
    legs: dict[Prefix, list[Leg]] = {}
    for port in router.gateways:
        for version, upstream in default_gateways(port, settings).items():
            prefix = ip.DEFAULT_V4 if version == 4 else ip.DEFAULT_V6
            legs.setdefault(prefix, []).append(Leg(port.device, upstream))
    return legs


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

    Of an HA router's routes, only the extra ones are ours. Each uses a group: the
    kernel drops any other kind when keepalived takes a device's last address.
    """
    direct = direct_routes(router)
    terms = _combine_owners(router)
    extra = (*router.routes, *terms)
    selection = Selection(refusals, _find_legs(router, extra, direct), terms)
    routes = selection.routes
    routes.update(
        (prefix, route)
        for prefix, route in (direct | default_routes(router, settings)).items()
        if route.legs[0].device not in lost_devices and not router.vrrp
    )
    protocol = PROTOCOL_BESIDE_VRRP if router.vrrp else PROTOCOL_STATIC
    usable = _usable_legs(router, extra, direct, selection)
    _note_pending(router, direct, selection)
    # Thousands of prefixes may have the same legs.
    rank = functools.cache(_rank)
    with_disabled = {route.destination for route, t in terms.items() if not t.enabled}
    defaults = _gateway_offers(router, settings, lost_devices, refusals)
    selection.gateway_defaults.update(defaults.keys() - usable.keys())
    for prefix in (*selection.gateway_defaults, *usable):
        best = tuple(usable.get(prefix, ()))
        if best:
            selection.pending.pop(prefix, None)
        if len(best) != 1 or lost_devices or router.vrrp or prefix in with_disabled:
            offers = _offers(prefix, best, lost_devices, selection)
            candidates, best = rank(offers if best else defaults[prefix])
            # A disabled leg will be back, and can then join the group in place.
            is_grouped = router.vrrp or prefix in selection.disabled
            if len(candidates) > (0 if is_grouped else 1):
                selection.ecmp[prefix] = candidates
        metric = extra_metric(prefix, router, settings)
        routes[prefix] = (
            Route(prefix.network, prefix.length, metric, best, UNICAST, protocol)
            if best
            else unreachable(prefix, metric)
        )
    return selection


def _combine_owners(router: Router) -> dict[ExtraRoute, Terms]:
    """Of equal routes one counts: by being enabled, by distance, then by weight."""
    owners: dict[ExtraRoute, list[Terms]] = {}
    for each in router.resources.valid:
        if each.nexthop:
            route = ExtraRoute(each.destination, each.nexthop)
            owners.setdefault(route, []).append(terms_of(each))
    for route in owners.keys() & router.routes if owners else ():
        owners[route].append(CLASSIC_TERMS)

    def rank(terms: Terms) -> tuple[object, ...]:
        is_unchecked = terms.check == NO_CHECK
        return not terms.enabled, terms.distance, -terms.weight, is_unchecked, terms

    return {route: min(terms, key=rank) for route, terms in owners.items()}


def terms_of(route: Resource) -> Terms:
    return Terms(
        route.distance, route.weight, route.check, route.enabled, route.preempts
    )


def _gateway_offers(
    router: Router, settings: Settings, lost_devices: frozenset[str], refusals: Refusals
) -> dict[Prefix, Candidates]:
    """Of the default routes that several gateways have."""
    if not router.other_gateways:
        return {}
    return {
        prefix: tuple(
            Candidate(0 if router.shares_default else place, leg)
            for place, leg in enumerate(legs)
            if leg.device not in lost_devices and leg.nexthop not in refusals
        )
        for prefix, legs in upstream_legs(router, settings).items()
        if len(legs) > 1
    }


def _offers(
    prefix: Prefix,
    legs: Iterable[Leg],
    lost_devices: frozenset[str],
    selection: Selection,
) -> Candidates:
    """Each has its distance for a tier. It notes the disabled ones instead."""
    offers, disabled = list[Candidate](), list[Candidate]()
    for leg in set(legs):
        route = ExtraRoute(prefix, leg.nexthop)
        distance, weight, check, enabled, preempts = selection.terms.get(
            route, CLASSIC_TERMS
        )
        offer = Candidate(distance, leg, weight, check, preempts)
        (offers if enabled else disabled).append(offer)
    offers.sort()
    every = offers + sorted(disabled)
    for each in every[len(offers) : MAX_LEGS]:
        if each.leg.device not in lost_devices:
            selection.disabled.setdefault(prefix, []).append(each.target)
    for each in every[MAX_LEGS:]:
        verdict = State.REFUSED, f"the prefix has over {MAX_LEGS} nexthops"
        selection.verdicts[ExtraRoute(prefix, each.leg.nexthop)] = verdict
    return tuple(o for o in offers[:MAX_LEGS] if o.leg.device not in lost_devices)


def _rank(offers: Candidates) -> tuple[Candidates, tuple[Leg, ...]]:
    """Also returns the legs of the best tier."""
    candidates = in_tiers(offers)
    return candidates, route_legs(weights_of(tiers_of(candidates)[0] if offers else ()))


def _note_pending(
    router: Router, direct: Mapping[Prefix, Route], selection: Selection
) -> None:
    portless = {
        route
        for route, (state, _) in selection.verdicts.items()
        if state is State.PENDING
    }
    for prefix, nexthop in portless.intersection(router.routes) if portless else ():
        selection.pending.setdefault(prefix, set()).add(nexthop)
    for each in router.resources.valid:
        prefix = each.destination
        if each.nexthop is None:
            selection.unresolved.append(each)
        elif ExtraRoute(prefix, each.nexthop) not in portless:
            continue
        if prefix not in direct:
            selection.pending.setdefault(prefix, set())
            selection.waiting.setdefault(prefix, []).append(each.id)


def _own_addresses(router: Router) -> set[bytes]:
    return {fixed.address for port in router.ports for fixed in port.fixed_ips}


def _find_legs(
    router: Router, extra: Iterable[ExtraRoute], direct: Mapping[Prefix, Route]
) -> dict[bytes, Leg]:
    devices = ip.PrefixTable((p, route.legs[0].device) for p, route in direct.items())
    nexthops = {route.nexthop for route in extra} - _own_addresses(router)
    return {
        nexthop: Leg(device, nexthop)
        for nexthop in nexthops
        if (device := devices.get(nexthop))
    }


def _usable_legs(
    router: Router,
    extra: Iterable[ExtraRoute],
    direct: Mapping[Prefix, Route],
    selection: Selection,
) -> dict[Prefix, list[Leg]]:
    """The usable extra routes. The others get their verdicts."""
    own, legs, refusals = _own_addresses(router), selection.legs, selection.refusals
    usable: dict[Prefix, list[Leg]] = {}
    for route in extra:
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
        elif nexthop in refusals:
            verdict = State.REFUSED, refusals[nexthop]
        else:
            usable.setdefault(prefix, []).append(legs[nexthop])
            continue
        selection.verdicts[route] = verdict
    return usable


def direct_routes(router: Router) -> dict[Prefix, Route]:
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
    for gateway in router.gateways:
        legs = (Leg(gateway.device),)
        for prefix in _other_on_link(gateway):
            routes.setdefault(prefix, Route(*prefix, static_metric(prefix), legs))
    return routes


def on_link_prefixes(gateway: Port) -> list[Prefix]:
    own = (ip.prefix_of(*fixed) for fixed in gateway.fixed_ips)
    return [*own, *_other_on_link(gateway)]


def _other_on_link(gateway: Port) -> list[Prefix]:
    outlying_gateways = [
        ip.host_prefix(subnet.gateway)
        for subnet in gateway.subnets
        if subnet.gateway
        and not ip.contains(subnet.prefix, subnet.gateway)
        and not ip.is_link_local_v6(subnet.gateway)
    ]
    return [*gateway.other_prefixes, *outlying_gateways]


def default_routes(router: Router, settings: Settings) -> dict[Prefix, Route]:
    """By the first gateway that has an upstream."""
    return {
        prefix: Route(*prefix, static_metric(prefix), (first,))
        for prefix, (first, *_) in upstream_legs(router, settings).items()
    }
