"""Divides a distributed router's routes and floating IPs among its namespaces."""

import dataclasses
from collections.abc import Callable, Container, Iterable

from l3_route_agent.model import ip, route_api, routes
from l3_route_agent.model.ip import Prefix
from l3_route_agent.model.kernel import (
    THROW,
    Route,
)
from l3_route_agent.model.payload import floating_ip_subject
from l3_route_agent.model.resources import Resources
from l3_route_agent.model.router import Router

# A disabled route still holds its prefix, but outranks no other.
_BEYOND_DISTANCES = route_api.DISTANCES.stop


def with_floating_ips(router: Router, ids: Container[str]) -> Router:
    others = {floating_ip_subject(i) for i in router.reported_statuses if i not in ids}
    return dataclasses.replace(
        router,
        floating_ips=tuple(each for each in router.floating_ips if each.id in ids),
        forwards=tuple(each for each in router.forwards if each.floating_ip_id in ids),
        forwarded_ids=frozenset(i for i in router.forwarded_ids if i in ids),
        reported_statuses={
            i: s for i, s in router.reported_statuses.items() if i in ids
        },
        unusable_floating_ips=tuple(
            each for each in router.unusable_floating_ips if each.subject not in others
        ),
    )


def with_routes(router: Router, keeps: Callable[[bytes | None], bool]) -> Router:
    """By nexthop. Malformed routes go with those that have none."""
    resources = router.resources if keeps(None) else Resources()
    return dataclasses.replace(
        router,
        routes=tuple(each for each in router.routes if keeps(each.nexthop)),
        malformed_routes=router.malformed_routes if keeps(None) else (),
        resources=dataclasses.replace(
            resources,
            valid=tuple(each for each in router.resources.valid if keeps(each.nexthop)),
        ),
    )


def outer_nexthops(router: Router) -> frozenset[bytes]:
    nexthops = {each.nexthop for each in router.resources.valid}
    nexthops.update(each.nexthop for each in router.routes)
    direct = routes.direct_routes(router).items()
    devices = ip.PrefixTable((prefix, route.legs[0].device) for prefix, route in direct)
    outward = {port.device for port in router.gateways}
    return frozenset(each for each in nexthops if each and devices.get(each) in outward)


def outer_prefixes(router: Router, outer: Container[bytes]) -> dict[Prefix, int]:
    """The lowest distance at which each prefix has a nexthop outside."""
    offers = [
        (r.destination, routes.CLASSIC_TERMS.distance)
        for r in router.routes
        if r.nexthop in outer
    ]
    offers += (
        (r.destination, r.distance)
        for r in router.resources.valid
        if r.nexthop in outer and r.enabled
    )
    offers += (
        (r.destination, _BEYOND_DISTANCES)
        for r in router.resources.valid
        if r.nexthop in outer and not r.enabled
    )
    return dict(sorted(offers, key=lambda offer: -offer[1]))


def outranked(router: Router, outer_distances: dict[Prefix, int]) -> Router:
    """Without backups for a nexthop outside: only the next namespace can judge that."""
    if not outer_distances:
        return router
    valid = tuple(
        each
        for each in router.resources.valid
        if each.distance <= outer_distances.get(each.destination, each.distance)
    )
    resources = dataclasses.replace(router.resources, valid=valid)
    return dataclasses.replace(router, resources=resources)


def throws(prefixes: Iterable[Prefix], selection: routes.Selection) -> list[Route]:
    """A wider route to a nexthop inside must not catch these on their way out."""
    inside = {*selection.routes, *selection.pending}
    lengths = {prefix.length for prefix in inside}
    return [
        Route(*prefix, routes.static_metric(prefix), (), THROW)
        for prefix in prefixes
        if prefix not in inside
        and any(
            ip.prefix_of(prefix.network, length) in inside
            for length in lengths
            if length < prefix.length
        )
    ]
