"""Checks a route's fields, and gives each value one spelling. Raises ValueError."""

import ipaddress
import re
import reprlib
from typing import Any

from l3_route_agent.model import checks, ip, names

_DIGITS = re.compile(r"[0-9]{1,18}")


def quoted(value: object) -> str:
    """Short, and harmless in a log or a terminal."""
    brief = reprlib.Repr()
    brief.maxstring = 80
    return brief.repr(value).encode("ascii", "backslashreplace").decode()


def destination(value: object) -> str:
    prefix = ip.parse_prefix(value)
    if ipaddress.ip_network(prefix).is_loopback:
        raise ValueError("is a loopback prefix")
    return str(prefix)


def nexthop(value: object) -> str:
    packed = ip.parse_address(value)
    address = ipaddress.ip_address(packed)
    if address.is_unspecified or address.is_loopback or address.is_multicast:
        raise ValueError("is not the address of another host")
    if ip.is_link_local_v6(packed):
        raise ValueError("is link-local, which does not tell the subnet")
    return ip.show(packed)


def identifier(value: object) -> str:
    if not isinstance(value, str) or not names.is_uuid(value.lower()):
        raise ValueError("is not a UUID")
    return value.lower()


def whole_number(value: object, allowed: range) -> int:
    """Digits count too: a filter is always text."""
    if isinstance(value, str) and _DIGITS.fullmatch(value):
        value = int(value)
    if type(value) is not int or value not in allowed:
        raise ValueError(f"is not a whole number from {allowed[0]} to {allowed[-1]}")
    return value


def health_check(value: object) -> dict[str, Any]:
    return checks.parse_check(value).as_json()


def check_health_check(value: object, prefix: str, address: str | None) -> None:
    """A port's address is not known yet, and the agent checks that."""
    stand_in = "2001:db8::1" if ":" in prefix else "192.0.2.1"
    checks.require_fit(checks.parse_check(value), ip.parse_address(address or stand_in))


def check_target(prefix: str, address: str | None, port_id: str | None) -> None:
    if (address is None) == (port_id is None):
        raise ValueError("give exactly one of nexthop and nexthop_port_id")
    if address is not None and (":" in address) != (":" in prefix):
        raise ValueError(
            f"nexthop {address} and destination {prefix} differ in IP version"
        )
