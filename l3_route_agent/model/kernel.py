"""Kernel objects, as both the desired and the observed state hold them.

They are named tuples so that they hash quickly and cross privsep as they are.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from l3_route_agent.model import ip

PROTOCOL_KERNEL = 2
PROTOCOL_BOOT = 3
PROTOCOL_STATIC = 4
# For an HA router's extra routes. The kernel would let keepalived's deletion of a
# static IPv6 route take one that uses a nexthop group.
PROTOCOL_BESIDE_VRRP = 143
UNICAST = 1
UNREACHABLE = 7
THROW = 9
MAIN_TABLE = 254
# Nexthop objects with other ids are not ours. Each single one has a twin, at the
# same place in the next range of this size.
NEXTHOP_IDS = range(1_300_000_000, 1_310_000_000)
# The tables that hold connections to their legs. No table of a distributed router's
# has such a number, which is a multicast address.
PIN_TABLES = range(3_800_000_000, 3_810_000_000)
# In each resilient group. With more, a twin would get one.
BUCKETS = 128
# Why a nexthop object is refused, when that is no fault of the nexthop.
NO_CARRIER = "the router's port has no carrier"
# As a VM sees it.
INGRESS, EGRESS = DIRECTIONS = "ingress", "egress"

# Set name -> key -> value, which is None in a plain set.
Elements = dict[str, dict[Any, Any]]
# (Device, address) -> the MAC of a permanent entry.
Neighbours = dict[tuple[str, bytes], bytes]


class Link(NamedTuple):
    name: str
    mac: bytes
    mtu: int
    # For a veth, both ends are up, and peer_mtu is that of the other end.
    up: bool
    peer_mtu: int | None = None
    peer_mac: bytes = b""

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
    """One way out for a route. An on-link route has an empty nexthop."""

    device: str
    nexthop: bytes = b""
    weight: int = 1


class Route(NamedTuple):
    """Legs are sorted, whatever the kernel's order."""

    network: bytes
    length: int
    metric: int
    legs: tuple[Leg, ...]
    kind: int = UNICAST
    protocol: int = PROTOCOL_STATIC
    source: bytes = b""
    # The id of the nexthop group that it uses in place of legs.
    group: int = 0
    table: int = MAIN_TABLE

    @property
    def prefix(self) -> ip.Prefix:
        return ip.Prefix(self.network, self.length)

    @property
    def is_on_link(self) -> bool:
        return bool(self.legs) and not self.legs[0].nexthop

    def __str__(self) -> str:
        ways = [
            (ip.show(nexthop) if nexthop else device)
            + f" weight {weight}" * (weight > 1)
            for device, nexthop, weight in self.legs
        ]
        how = f"via {', '.join(ways)}" if ways else "unreachable"
        if self.group:
            how = f"via group {self.group}"
        elif self.kind == THROW:
            how = "throw"
        where = f" table {self.table}" * (self.table != MAIN_TABLE)
        return f"route {self.prefix} {how}{where}"


class Rule(NamedTuple):
    """Looks up a table, for packets from a source or a device, or with a mark."""

    priority: int
    table: int
    # Host bits may be set, as they are in stock's.
    source: bytes
    length: int
    device: str = ""
    mark: int = 0
    mask: int = 0

    def __str__(self) -> str:
        origin = self.device or f"{ip.show(self.source)}/{self.length}"
        origin += f" with mark {self.mark:#x}/{self.mask:#x}" * bool(self.mark)
        return f"rule {self.priority} from {origin} to table {self.table}"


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


class Limit(NamedTuple):
    """A tc filter that drops what one address sends or receives beyond a rate."""

    device: str
    direction: str
    address: bytes
    bytes_per_second: int
    # How long that rate takes to send a burst.
    burst_microseconds: int

    def __str__(self) -> str:
        return f"limit of {ip.show(self.address)}, {self.direction} on {self.device}"

    @property
    def terms(self) -> str:
        burst = self.bytes_per_second * self.burst_microseconds / 1e6
        return f"{self.bytes_per_second / 125:.0f} kbit/s, burst {burst / 128:.0f} kbit"


class Packet(NamedTuple):
    source: bytes
    destination: bytes
    protocol: int = 0
    source_port: int = 0
    port: int = 0
    mark: int = 0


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
    # Floating IPs arrive only through a veth pair.
    distributed: bool = False
    # For an HA router, the subnet of its VRRP port.
    vrrp_subnet: tuple[bytes, int] | None = None
    # 0 for no cap.
    most_connections: int = 0
    # Connections stay on the legs where they began.
    pins: bool = False
    several_gateways: bool = False


class Survey(NamedTuple):
    """What to read of a namespace, beyond its links, addresses and main table."""

    devices: tuple[str, ...]
    sysctls: tuple[str, ...]
    # None if it has no table of ours.
    rule_options: RuleOptions | None
    use_ipv6: bool
    policy: bool = False
    # Where the other ends of the veth pairs among ``devices`` belong.
    peer_namespace: str = ""
    # The devices whose limits are ours.
    limited: tuple[str, ...] = ()
    # Unless None, only these and ``devices`` are read, with what rules tie to them.
    tables: tuple[int, ...] | None = None


class BridgePort(NamedTuple):
    """A router port's rows in OVSDB."""

    name: str
    port_id: str
    mac: str
    # Its namespace's label. Empty on a port that the stock agent plugged.
    owner: str
    # It works in OVS, and the L2 agent has taken it off the dead VLAN.
    wired: bool = False
    # Its VLAN, and the one that the L2 agent has noted for it, if they differ.
    wrong_tags: tuple[int, int] | None = None
    is_overlay: bool = False


class ObservedPolicy(NamedTuple):
    rules: list[Rule]
    # Of the tables that the kernel does not make by itself.
    routes: list[Route]
    neighbours: Neighbours


class ObservedPins(NamedTuple):
    rules: list[Rule]
    routes: list[Route]


class Observed(NamedTuple):
    """What the kernel holds in one namespace."""

    sysctls: dict[str, int]
    links: dict[str, Link]
    # Ports that sit in the host's namespace, and veth pairs that lead to the wrong one.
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
    # These are empty unless the survey asks for them. Each limit comes with its handle.
    policy: ObservedPolicy = ObservedPolicy([], [], {})
    limits: Sequence[tuple[int, Limit]] = ()
    # Those of PIN_TABLES, which ``policy`` leaves out.
    pins: ObservedPins = ObservedPins([], [])
    # Of an HA router: the devices on which a socket has joined VRRP's group.
    vrrp_listeners: Sequence[str] = ()


class Neighbour(NamedTuple):
    """A host on one of a router's links."""

    # Empty if nobody knows it.
    mac: bytes
    is_permanent: bool
    # None if it was not asked.
    answers: bool | None
