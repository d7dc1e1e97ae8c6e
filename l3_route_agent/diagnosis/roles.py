"""What an address is to a router, and which routers two addresses point to."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from l3_route_agent.model import ip, reach
from l3_route_agent.model.kernel import Packet
from l3_route_agent.model.router import Port, Router

FIXED = "fixed IP"


class Role(NamedTuple):
    name: str
    # The router's port on the network where ``address`` is.
    via: Port | None
    # The address of the Neutron port that it concerns.
    address: bytes
    detail: str = ""

    @property
    def key(self) -> tuple[str | None, bytes]:
        return self.via.network_id if self.via else None, self.address


def roles_of(address: bytes, router: Router) -> Iterator[Role]:
    """A fixed IP with no detail is only an address within one of its subnets."""
    leads = {(each.address, each.fixed_address, "") for each in router.floating_ips}
    leads.update((f.address, f.fixed_address, " by a forward") for f in router.forwards)
    behind = []
    for floating, fixed, how in sorted(leads):
        if floating == address:
            detail = f"leads to {ip.show(fixed)}{how}"
            yield Role("floating IP", port_toward(router, fixed), fixed, detail)
        elif fixed == address:
            behind.append(ip.show(floating) + how)
    via = port_toward(router, address)
    if via and any(each.address == address for each in via.fixed_ips):
        name = "gateway" if via in router.gateways else "interface"
        yield Role(name, via, address, f"on {via.device}")
    elif behind or (via and via not in router.gateways):
        yield Role(FIXED, via, address, f"behind {', '.join(behind)}" * bool(behind))
    for port in router.gateways:
        if any(each.gateway == address for each in port.subnets):
            yield Role("upstream", port, address, f"on {port.device}")
    routes = [
        *router.routes,
        *((r.destination, r.nexthop) for r in router.resources.valid),
    ]
    if prefixes := sorted({prefix for prefix, nexthop in routes if nexthop == address}):
        more = f", and {len(prefixes) - 3:,} more" * (len(prefixes) > 3)
        yield Role(
            "nexthop", via, address, f"for {', '.join(map(str, prefixes[:3]))}{more}"
        )


def entered_by(packet: Packet, routers: Mapping[str, Router]) -> list[str]:
    """The routers that it may come to first. Tenants reuse inner addresses."""
    source, destination = packet[:2]
    inside = {i for i, each in routers.items() if reach.is_inside(each, source)}
    public = {i for i, each in routers.items() if reach.is_public(each, destination)}
    near = {i for i, each in routers.items() if reach.is_inside(each, destination)}
    return sorted(inside & (public | near) or public or inside or near)


def port_toward(router: Router, address: bytes) -> Port | None:
    """Of two gateways on one subnet, the one that has the address comes first."""
    near = [
        (each.address != address, place, port)
        for place, port in enumerate((*router.interfaces, *router.gateways))
        for each in port.fixed_ips
        if ip.contains(ip.prefix_of(*each), address)
    ]
    return min(near)[2] if near else None
