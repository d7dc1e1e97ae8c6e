"""A router as Neutron describes it, checked and frozen."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from l3_route_agent.model import ip
from l3_route_agent.model.ip import Prefix
from l3_route_agent.model.resources import Resources


@dataclass(frozen=True)
class Settings:
    """The options of l3_agent.ini, and the kernel's abilities, that shape a router."""

    use_ipv6: bool = True
    ipv6_gateway: bytes | None = None
    use_veth: bool = False
    userspace_datapath: bool = False
    random_fully: bool = True
    ingress_mark: int = 0x2
    use_groups: bool = True
    idle_seconds: int = 60
    count_floating_ips: bool = False
    host: str = ""
    agent_mode: str = "legacy"
    most_connections: int = 0
    logs_nat: bool = False

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {
            "ipv6_gateway": self.ipv6_gateway and ip.show(self.ipv6_gateway)
        }

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        gateway = values["ipv6_gateway"]
        return cls(**{**values, "ipv6_gateway": gateway and ip.parse_address(gateway)})


class Problem(NamedTuple):
    """Why one object is not in force. Safe to log: payload text is escaped."""

    subject: str
    cause: str

    def __str__(self) -> str:
        return f"{self.subject}: {self.cause}"


class FixedIp(NamedTuple):
    address: bytes
    length: int


@dataclass(frozen=True)
class Subnet:
    prefix: Prefix
    gateway: bytes | None
    ra_mode: str | None
    nameservers: tuple[bytes, ...]


@dataclass(frozen=True)
class Port:
    id: str
    network_id: str | None
    device: str
    mac: bytes
    mtu: int | None
    enabled: bool
    fixed_ips: tuple[FixedIp, ...]
    subnets: tuple[Subnet, ...]
    other_prefixes: tuple[Prefix, ...]
    scopes: tuple[tuple[int, str | None], ...]
    # A tenant may give a router a port of a kind that OVS cannot bind.
    is_bindable: bool = True

    def scope(self, ip_version: int) -> str | None:
        return dict(self.scopes).get(ip_version)


class FloatingIp(NamedTuple):
    id: str
    address: bytes
    fixed_address: bytes
    fixed_scope: str | None


class Forward(NamedTuple):
    """A port forward. An ICMP one has the port 0, and takes all of that protocol."""

    id: str
    floating_ip_id: str
    address: bytes
    protocol: int
    ports: range
    fixed_address: bytes
    # If they are fewer than ``ports``, they are used again from the first.
    fixed_ports: range


class BandwidthRule(NamedTuple):
    """A QoS policy's rule, for one address that has the policy."""

    address: bytes
    direction: str
    kbps: int
    # In kilobits. With 0, it follows from the rate.
    burst: int
    policy_id: str


class ExtraRoute(NamedTuple):
    destination: Prefix
    nexthop: bytes


class Vrrp(NamedTuple):
    port: Port
    # The last byte of the address that keepalived gives that port while it is active.
    number: int


@dataclass(frozen=True)
class Router:
    id: str
    # The first, which is all that Neutron's own code knows of.
    gateway: Port | None
    interfaces: tuple[Port, ...]
    snat: bool
    floating_ips: tuple[FloatingIp, ...]
    # The classic attribute's.
    routes: tuple[ExtraRoute, ...]
    resources: Resources
    # What the server believes of every floating IP, malformed ones included.
    reported_statuses: dict[str, str | None]
    malformed_routes: tuple[Problem, ...]
    unusable_floating_ips: tuple[Problem, ...]
    vrrp: Vrrp | None = None
    forwards: tuple[Forward, ...] = ()
    # The floating IPs that have forwards, even if only unusable ones.
    forwarded_ids: frozenset[str] = frozenset()
    unusable_forwards: tuple[Problem, ...] = ()
    # None if the agent lists no QoS extension: tc is then left alone.
    bandwidth_rules: tuple[BandwidthRule, ...] | None = None
    unusable_rules: tuple[Problem, ...] = ()
    other_gateways: tuple[Port, ...] = ()
    # Otherwise the other gateways are backups.
    shares_default: bool = False
    # The floating IPs that are on those.
    other_owners: Mapping[bytes, Port] = field(default_factory=dict)

    @property
    def gateways(self) -> tuple[Port, ...]:
        return (self.gateway, *self.other_gateways) if self.gateway else ()

    def owner_of(self, floating_address: bytes) -> Port:
        assert self.gateway
        return self.other_owners.get(floating_address, self.gateway)

    @functools.cached_property
    def floating_addresses(self) -> dict[str, bytes]:
        """By id: the floating IPs that have a VM, and those that have forwards."""
        return {each.id: each.address for each in self.floating_ips} | {
            each.floating_ip_id: each.address for each in self.forwards
        }

    @property
    def problems(self) -> tuple[Problem, ...]:
        malformed = self.resources.malformed
        return (
            *self.malformed_routes,
            *(Problem(f"route {each.label}", each.cause) for each in malformed),
            *self.unusable_floating_ips,
            *self.unusable_forwards,
            *self.unusable_rules,
        )

    @property
    def ports(self) -> tuple[Port, ...]:
        """The ports to plug. A disabled gateway is the L2 agent's to cut off."""
        enabled = tuple(port for port in self.interfaces if port.enabled)
        return (*enabled, *self.gateways, *([self.vrrp.port] if self.vrrp else ()))
