"""What keepalived holds for an HA router, on whichever node is active."""

from typing import NamedTuple

from l3_route_agent.model import ip, routes
from l3_route_agent.model.kernel import PROTOCOL_STATIC, Address, Route
from l3_route_agent.model.router import Router, Settings

# Added to a default route's metric while a route of ours overrides it: keepalived and
# we never write the same route, and either can go without a gap.
_OVERRIDDEN = 10


class Virtual(NamedTuple):
    addresses: tuple[Address, ...]
    # On-link ones first.
    routes: tuple[Route, ...]


def aliases_of(router: Router) -> tuple[Address, ...]:
    """With these, the gateway answers ARP for the floating IPs."""
    addresses = router.floating_addresses.values() if router.gateway else ()
    return tuple(Address(router.owner_of(each).device, each, 32) for each in addresses)


def virtual_objects(router: Router, settings: Settings) -> Virtual:
    ports = [p for p in router.ports if not (router.vrrp and p is router.vrrp.port)]
    addresses = [Address(p.device, *fixed) for p in ports for fixed in p.fixed_ips]
    if settings.use_ipv6:
        addresses += (Address(p.device, ip.link_local_v6(p.mac), 64) for p in ports)
    addresses += aliases_of(router)
    on_link = routes.direct_routes(router).values()
    asked = {each.destination for each in router.routes}
    asked.update(each.destination for each in router.resources.valid)
    upstreams = routes.upstream_legs(router, settings).items()
    asked.update(prefix for prefix, legs in upstreams if len(legs) > 1)
    defaults = (
        route._replace(metric=route.metric + _OVERRIDDEN * (prefix in asked))
        for prefix, route in routes.default_routes(router, settings).items()
    )
    return Virtual(
        tuple(addresses),
        (*(route for route in on_link if route.protocol == PROTOCOL_STATIC), *defaults),
    )
