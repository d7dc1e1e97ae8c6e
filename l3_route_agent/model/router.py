"""A router as Neutron describes it, checked and frozen."""

from collections.abc import Mapping
from dataclasses import dataclass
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

    def scope(self, ip_version: int) -> str | None:
        return dict(self.scopes).get(ip_version)


class FloatingIp(NamedTuple):
    id: str
    address: bytes
    fixed_address: bytes
    fixed_scope: str | None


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
    gateway: Port | None
    interfaces: tuple[Port, ...]
    snat: bool
    floating_ips: tuple[FloatingIp, ...]
    # The classic attribute's.
    routes: tuple[ExtraRoute, ...]
    resources: Resources
    port_forwarding_addresses: frozenset[bytes]
    # What the server believes of every floating IP, malformed ones included.
    reported_statuses: dict[str, str | None]
    malformed_routes: tuple[Problem, ...]
    unusable_floating_ips: tuple[Problem, ...]
    vrrp: Vrrp | None = None

    @property
    def problems(self) -> tuple[Problem, ...]:
        malformed = self.resources.malformed
        return (
            *self.malformed_routes,
            *(Problem(f"route {each.label}", each.cause) for each in malformed),
            *self.unusable_floating_ips,
        )

    @property
    def ports(self) -> tuple[Port, ...]:
        """The ports to plug. A disabled gateway is the L2 agent's to cut off."""
        enabled = tuple(port for port in self.interfaces if port.enabled)
        others = self.gateway, self.vrrp and self.vrrp.port
        return (*enabled, *filter(None, others))
