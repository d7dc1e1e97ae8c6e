"""Which addresses to remove and add."""

from collections.abc import Iterable

from l3_route_agent.model import ip
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.kernel import Address, Observed


def stale_addresses(
    desired: Desired, observed: Observed, lent: frozenset[bytes]
) -> list[Address]:
    """All but ours, the kernel's link-local ones, and other extensions' aliases."""
    wanted = {*desired.addresses, *desired.aliases}
    router = desired.router
    if router.gateway and not desired.standby:
        wanted.update(
            Address(router.gateway.device, address, 32)
            for address in lent | router.port_forwarding_addresses
        )
    return [
        address
        for address, usable in observed.addresses.items()
        if not (usable and address in wanted)
        and (desired.standby or not ip.is_made_from_mac(address.address))
    ]


def missing_addresses(wanted: Iterable[Address], observed: Observed) -> list[Address]:
    return [address for address in wanted if not observed.addresses.get(address)]
