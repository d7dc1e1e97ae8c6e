"""A route's health check, which probes further than its nexthop's ARP stack."""

import hashlib
import ipaddress
from typing import Any, NamedTuple

from l3_route_agent.model import ip
from l3_route_agent.model.fields import as_mapping, field, quote
from l3_route_agent.model.kernel import Leg

ICMP, TCP = 1, 6
MAX_PER_ROUTER = 100
# Above those that Linux gives its own sockets.
SOURCE_PORTS = range(61_000, 65_536)
_PROTOCOLS = {"icmp": ICMP, "tcp": TCP}


class HealthCheck(NamedTuple):
    protocol: int = 0
    port: int = 0
    # Empty for the nexthop itself.
    address: bytes = b""

    def as_json(self) -> dict[str, Any]:
        values = {
            "type": "tcp" if self.protocol == TCP else "icmp",
            "port": self.port,
            "address": self.address and ip.show(self.address),
        }
        return {name: value for name, value in values.items() if value}


NO_CHECK = HealthCheck()


class Check(NamedTuple):
    """A health check, as it is sent through one leg."""

    device: str
    nexthop: bytes
    protocol: int
    port: int
    address: bytes

    def __str__(self) -> str:
        where = ip.show(self.address)
        return f"TCP to {where} port {self.port}" if self.port else f"a ping to {where}"


# What has a health: a leg by its nexthop's answers to ARP or ND, or by a check.
Target = Leg | Check


def target_of(leg: Leg, check: HealthCheck) -> Target:
    protocol, port, address = check
    return Check(*leg[:2], protocol, port, address or leg.nexthop) if protocol else leg


def leg_of(target: Target) -> Leg:
    return Leg(target.device, target.nexthop)


def key_of(target: Target) -> bytes:
    """How a router's nodes name it to each other."""
    if isinstance(target, Leg):
        return target.nexthop
    return hashlib.sha256(repr(tuple(target)).encode()).digest()[:16]


def describe(target: Target) -> str:
    through = f"{target} through " if isinstance(target, Check) else ""
    return f"{through}nexthop {ip.show(target.nexthop)}"


def parse_check(value: object) -> HealthCheck:
    """The API's form of it. Raises ValueError."""
    if value is None:
        return NO_CHECK
    try:
        raw = as_mapping(value)
        if unknown := raw.keys() - {"type", "port", "address"}:
            raise ValueError(f"it has no field {quote(min(unknown))}")
        protocol = field(raw, "type", _protocol)
        if protocol == ICMP and raw.get("port") is not None:
            raise ValueError("icmp has no port")
        port = field(raw, "port", _port) if protocol == TCP else 0
        return HealthCheck(protocol, port, field(raw, "address", _address))
    except ValueError as error:
        raise ValueError(f"is not valid: {error}") from None


def require_fit(check: HealthCheck, nexthop: bytes) -> None:
    if check.address and len(check.address) != len(nexthop):
        raise ValueError("the health check and the route differ in IP version")
    if check.protocol and not check.address and not may_be_probed(nexthop):
        raise ValueError("a health check never goes to a link-local nexthop")


def may_be_probed(packed: bytes) -> bool:
    """The metadata addresses are link-local."""
    address = ipaddress.ip_address(packed)
    return not (
        address.is_link_local
        or address.is_loopback
        or address.is_multicast
        # It covers the broadcast address, and IPv4 ones within IPv6.
        or address.is_reserved
        or packed[0] == 0
    )


def _protocol(value: object) -> int:
    if not isinstance(value, str) or value not in _PROTOCOLS:
        raise ValueError("is neither icmp nor tcp")
    return _PROTOCOLS[value]


def _port(value: object) -> int:
    if type(value) is not int or not 0 < value < 65536:
        raise ValueError("is no integer from 1 to 65535")
    return value


def _address(value: object) -> bytes:
    address = b"" if value is None else ip.parse_address(value)
    if address and not may_be_probed(address):
        raise ValueError("is link-local, or is not the address of another host")
    return address
