"""What a distributed router's namespaces hold beyond a legacy router's."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from l3_route_agent.model.kernel import Address, Neighbours, Route, Rule
from l3_route_agent.model.routes import Selection

# The stock agent's numbers.
FLOATING_TABLE = 16
FLOATING_PRIORITIES = range(32768, 72768)
FAST_EXIT_PRIORITY = 80000


class VethPair(NamedTuple):
    """One end of the veth pair between a qrouter and a fip namespace."""

    device: str
    peer_address: bytes
    # Only on the router's end, which makes the pair and keeps it up.
    peer_namespace: str = ""
    mtu: int = 0


@dataclass(frozen=True)
class Policy:
    veth_pairs: tuple[VethPair, ...] = ()
    rules: tuple[Rule, ...] = ()
    # Of any table.
    routes: tuple[Route, ...] = ()
    # Tables whose routes are chosen like the main table's.
    tables: Mapping[int, Selection] = field(default_factory=dict)
    neighbours: Neighbours = field(default_factory=dict)
    # Devices whose neighbours the server has yet to list: none is removed there.
    unlisted: frozenset[str] = frozenset()
    # Floating IPs that this node answers ARP for, and should announce.
    proxied: frozenset[Address] = frozenset()

    def without(self, devices: frozenset[str]) -> "Policy":
        """Rules stay: one that leads to an empty table does nothing."""
        return dataclasses.replace(
            self,
            routes=tuple(r for r in self.routes if _avoids(r, devices)),
            tables={
                number: table
                for number, table in self.tables.items()
                if all(_avoids(route, devices) for route in table.routes.values())
            },
            neighbours={
                k: v for k, v in self.neighbours.items() if k[0] not in devices
            },
        )


def _avoids(route: Route, devices: frozenset[str]) -> bool:
    return not any(leg.device in devices for leg in route.legs)
