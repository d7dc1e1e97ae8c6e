"""How a router reaches the addresses that must not simply take its default route."""

import functools
from collections.abc import Container

from l3_route_agent.model import division, ip
from l3_route_agent.model.router import Port, Router
from l3_route_agent.model.routes import Selection

METADATA = ip.parse_address("169.254.169.254")


def routed_outside(router: Router) -> set[bytes]:
    """Of the metadata address and the fixed ones, those that extra routes send outside.

    A default route says nothing of where a VM is.
    """
    outer = division.outer_nexthops(router) if router.gateway else None
    if not outer:
        return set()
    lengths = ip.PrefixTable(
        (prefix, prefix.length) for prefix in division.outer_prefixes(router, outer)
    )
    connected = ip.PrefixTable(
        (ip.prefix_of(*fixed), fixed.length)
        for port in router.interfaces
        for fixed in port.fixed_ips
    )
    fixed = {each.fixed_address for each in router.floating_ips}
    found = {
        address
        for address in fixed.union(each.fixed_address for each in router.forwards)
        if (lengths.get(address) or 0) > (connected.get(address) or 0)
    }
    return found if lengths.get(METADATA) is None else found | {METADATA}


def is_public(router: Router, address: bytes) -> bool:
    """Whether it is one of the router's addresses on an external network."""
    return address in router.floating_addresses.values() or bool(
        gateway_with(router, address)
    )


def gateway_with(router: Router, address: bytes) -> Port | None:
    for port in router.gateways:
        if any(each.address == address for each in port.fixed_ips):
            return port
    is_floating = router.gateway and address in router.floating_addresses.values()
    return router.owner_of(address) if is_floating else None


def is_inside(router: Router, address: bytes) -> bool:
    own = (fixed for port in router.interfaces for fixed in port.fixed_ips)
    return any(ip.contains(ip.prefix_of(*each), address) for each in own)


def is_ours(router: Router, address: bytes) -> bool:
    return is_public(router, address) or is_inside(router, address)


class WaysIn:
    """To VMs: by an interface, or by an extra route, as behind a second router."""

    def __init__(
        self, router: Router, selection: Selection, working: Container[str]
    ) -> None:
        self._subnets = ip.PrefixTable(
            (ip.prefix_of(*fixed), port.device)
            for port in router.interfaces
            for fixed in port.fixed_ips
        )
        self._gateways = {port.device for port in router.gateways}
        self._selection = selection
        self._working = working

    def works(self, address: bytes) -> bool:
        if device := self._subnets.get(address):
            return device in self._working
        return bool(self._routed.get(address))

    @functools.cached_property
    def _routed(self) -> ip.PrefixTable[bool]:
        return ip.PrefixTable(
            (prefix, self._leads_in(prefix)) for prefix in self._selection.routes
        )

    def _leads_in(self, prefix: ip.Prefix) -> bool:
        candidates = self._selection.ecmp.get(prefix, ())
        legs = [each.leg for each in candidates] or self._selection.routes[prefix].legs
        return any(
            leg.device in self._working
            and (
                leg.device not in self._gateways or bool(leg.nexthop and prefix.length)
            )
            for leg in legs
        )
