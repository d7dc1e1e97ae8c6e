"""Kernel objects, as both the desired and the observed state hold them.

They are named tuples so that they hash quickly and cross privsep as they are.
"""

from typing import Any, NamedTuple

from l3_route_agent.model import ip

PROTOCOL_KERNEL = 2
PROTOCOL_STATIC = 4
UNICAST = 1
UNREACHABLE = 7
# Nexthop objects with other ids are not ours. Each single one has a twin, at the
# same place in the next range of this size.
NEXTHOP_IDS = range(1_300_000_000, 1_310_000_000)
# In each resilient group. With more, a twin would get one.
BUCKETS = 128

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
    # The id of the nexthop group that it uses in place of legs.
    group: int = 0

    @property
    def is_on_link(self) -> bool:
        return bool(self.legs) and not self.legs[0].gateway

    def __str__(self) -> str:
        ways = [
            (ip.show(gateway) if gateway else device)
            + f" weight {weight}" * (weight > 1)
            for device, gateway, weight in self.legs
        ]
        how = f"via {', '.join(ways)}" if ways else "unreachable"
        if self.group:
            how = f"via group {self.group}"
        return f"route {ip.Prefix(self.network, self.length)} {how}"


class Group(NamedTuple):
    """A resilient nexthop group. Its members are named by their ids."""

    weights: dict[int, int]
    idle_seconds: int
    # Each bucket's member.
    layout: tuple[int, ...]
    # Some bucket was used, or moved, within the idle time.
    busy: bool


class GroupSetting(NamedTuple):
    number: int
    weights: dict[int, int]
    idle_seconds: int
    create: bool = False
    # For a new group: the members that its buckets begin with.
    layout: tuple[int, ...] = ()


class Packet(NamedTuple):
    source: bytes
    destination: bytes
    protocol: int = 0
    source_port: int = 0
    port: int = 0


class Way(NamedTuple):
    """Where the kernel routes a packet. With no leg and no refusal, to itself."""

    prefix: ip.Prefix | None = None
    leg: Leg | None = None
    refusal: str | None = None


class RuleOptions(NamedTuple):
    """All that the fixed rules of our table depend on."""

    random_fully: bool
    ingress_mark: int
    count_floating_ips: bool = False


class BridgePort(NamedTuple):
    """A router port's rows in OVSDB."""

    name: str
    port_id: str
    mac: str
    # Empty on a port that the stock agent plugged.
    router_id: str
    # It works in OVS, and the L2 agent has taken it off the dead VLAN.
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
    # Differs whenever iptables' rules do.
    iptables_digest: bytes
    # Ours, by id. None is for what we would never make.
    nexthops: dict[int, Leg | None]
    groups: dict[int, Group]
