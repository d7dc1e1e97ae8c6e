"""Which addresses to remove and add."""

from collections.abc import Iterable

from l3_route_agent.model import ip
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.kernel import Address, Observed


def stale_addresses(desired: Desired, observed: Observed) -> list[Address]:
    """All but ours, and the kernel's link-local ones."""
    wanted = {*desired.addresses, *desired.aliases}
    return [
        address
        for address, usable in observed.addresses.items()
        if not (usable and address in wanted)
        and (desired.standby or not ip.is_made_from_mac(address.address))
    ]


def missing_addresses(wanted: Iterable[Address], observed: Observed) -> list[Address]:
    return [address for address in wanted if not observed.addresses.get(address)]
