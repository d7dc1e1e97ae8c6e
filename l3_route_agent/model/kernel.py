"""Kernel objects, as both the desired and the observed state hold them.

They are named tuples so that they hash quickly and cross privsep as they are.
"""

from typing import Any, NamedTuple

from l3_route_agent.model import ip

PROTOCOL_KERNEL = 2
PROTOCOL_STATIC = 4
UNICAST = 1
UNREACHABLE = 7

# Set name -> key -> value, which is None in a plain set.
Elements = dict[str, dict[Any, Any]]


class Link(NamedTuple):
    name: str
    mac: bytes
    mtu: int
    # For a veth, both ends are up, and peer_mtu is that of the bridge's end.
    up: bool
    peer_mtu: int | None = None

    @property
    def is_veth(self) -> bool:
        return self.peer_mtu is not None


class Address(NamedTuple):
    device: str
    address: bytes
    length: int

    def __str__(self) -> str:
        return f"address {ip.show(self.address)}/{self.length} on {self.device}"


class Leg(NamedTuple):
    """One way out for a route. An on-link route has an empty gateway."""

    device: str
    gateway: bytes = b""
    weight: int = 1


class Route(NamedTuple):
    """A route of the main table. Legs are sorted, whatever the kernel's order."""

    network: bytes
    length: int
    metric: int
    legs: tuple[Leg, ...]
    kind: int = UNICAST
    protocol: int = PROTOCOL_STATIC
    source: bytes = b""

    def __str__(self) -> str:
        ways = [ip.show(gateway) if gateway else dev for dev, gateway, _ in self.legs]
        how = f"via {', '.join(ways)}" if ways else "unreachable"
        return f"route {ip.Prefix(self.network, self.length)} {how}"


class RuleOptions(NamedTuple):
    """All that the fixed rules of our table depend on."""

    random_fully: bool
    ingress_mark: int


class BridgePort(NamedTuple):
    """A router port's rows in OVSDB."""

    name: str
    port_id: str
    mac: str
    # Empty on a port that the stock agent plugged.
    router_id: str
    # The L2 agent has taken it off the dead VLAN.
    wired: bool = False


class Observed(NamedTuple):
    """What the kernel holds for one router."""

    sysctls: dict[str, int]
    links: dict[str, Link]
    # Router devices that sit in the host's namespace.
    stranded: frozenset[str]
    # Permanent addresses, each with whether it passed duplicate detection.
    addresses: dict[Address, bool]
    routes: list[Route]
    # None if our table is absent.
    elements: Elements | None
    rules_intact: bool
    # iptables sets the marks without which our rules do nothing.
    armed: bool
