"""Reads a router's port forwards. Each that is malformed, or clashes, fails alone."""

import functools
import re
from collections.abc import Container, Mapping, Sequence
from typing import Any

from l3_route_agent.model import ip
from l3_route_agent.model.fields import (
    OBSTACLE_KEY,
    as_mapping,
    as_text,
    field,
    quote,
    refuse_if_hindered,
)
from l3_route_agent.model.router import Forward, Problem

# The agent adds them to the payload, which has only their floating IPs.
PAYLOAD_KEY = "l3_route_agent_forwards"
FLOATING_IPS_KEY = "_pf_floatingips"
FIELDS = (
    *("id", "floatingip_id", "floating_ip_address", "protocol"),
    *("external_port_range", "internal_ip_address", "internal_port_range"),
)
MAX_ELEMENTS = 100_000
ICMP = 1
PROTOCOLS = {"icmp": ICMP, "tcp": 6, "udp": 17, "dccp": 33, "sctp": 132}
PROTOCOL_NAMES = {number: name for name, number in PROTOCOLS.items()}
# nftables cannot shift a range of ports, so each port is an element of a map. Where
# they keep their numbers, one element stands for an aligned block of this many.
BLOCK = 256

_KEYS = *FIELDS, OBSTACLE_KEY
_RANGE = re.compile(r"([0-9]{1,5})(?::([0-9]{1,5}))?")


def parse_forwards(
    raws: Sequence[Any],
    floating_ips: Mapping[str, Any],
    taken: Container[bytes] | None,
    problems: list[Problem],
) -> tuple[Forward, ...]:
    """``taken`` are the router's other addresses, or None if it has no gateway."""
    parsed = []
    hindered = {i for i, each in floating_ips.items() if OBSTACLE_KEY in each}
    for raw in raws:
        try:
            forward = _forward(as_mapping(raw))
            if forward.floating_ip_id in hindered:
                refuse_if_hindered(floating_ips[forward.floating_ip_id])
            if taken is None:
                raise ValueError("the router has no gateway")
            if forward.address in taken:
                raise ValueError(f"the router already uses {ip.show(forward.address)}")
            parsed.append(forward)
        except ValueError as error:
            label = raw.get("id") if isinstance(raw, dict) else raw
            problems.append(Problem(subject(label), str(error)))
    return tuple(_within_limit(_without_clashes(parsed, problems), problems))


def subject(forward_id: object) -> str:
    return f"port forward {quote(forward_id)}"


def split_ports(forward: Forward) -> tuple[range, tuple[range, ...]]:
    """The first port of each of its whole blocks, and its other ports."""
    ports = forward.ports
    if len(ports) < BLOCK or ports != forward.fixed_ports:
        return range(0), (ports,)
    start, stop = ports.start + -ports.start % BLOCK, ports.stop - ports.stop % BLOCK
    rest = range(ports.start, start), range(stop, ports.stop)
    return range(start, stop, BLOCK), rest


def show_end(address: bytes, ports: range) -> str:
    return ip.show(address) + f":{show_ports(ports)}" * bool(ports[0])


def show_ports(ports: range) -> str:
    return f"{ports[0]}-{ports[-1]}" if len(ports) > 1 else str(ports[0])


def _forward(raw: Mapping[str, Any]) -> Forward:
    try:
        return _parse(tuple(map(raw.get, _KEYS)))
    except TypeError:
        raise ValueError("one of its fields is a list or an object") from None


# Each push has all of the router's others read again.
@functools.lru_cache(maxsize=8192)
def _parse(values: tuple[object, ...]) -> Forward:
    raw = dict(zip(_KEYS, values, strict=True))
    refuse_if_hindered(raw)
    protocol = field(raw, "protocol", _protocol)
    ports = fixed_ports = range(1)
    if protocol != ICMP:
        ports = field(raw, "external_port_range", _ports)
        fixed_ports = field(raw, "internal_port_range", _ports)
    return Forward(
        field(raw, "id", as_text),
        field(raw, "floatingip_id", as_text),
        field(raw, "floating_ip_address", ip.parse_unicast_v4),
        protocol,
        ports,
        field(raw, "internal_ip_address", ip.parse_unicast_v4),
        fixed_ports,
    )


def _protocol(value: object) -> int:
    if number := PROTOCOLS.get(as_text(value)):
        return number
    raise ValueError("cannot be forwarded over IPv4")


def _ports(value: object) -> range:
    found = _RANGE.fullmatch(as_text(value))
    if not (found and 0 < int(found[1]) <= int(found[2] or found[1]) < 65536):
        raise ValueError("is no range of ports from 1 to 65535")
    return range(int(found[1]), int(found[2] or found[1]) + 1)


def _without_clashes(forwards: list[Forward], problems: list[Problem]) -> list[Forward]:
    """The server lets none clash, unless two requests come at once."""
    kept: list[Forward] = []
    forwards.sort(key=lambda f: (f.address, f.protocol, f.ports.start, f.id))
    for each in forwards:
        if (
            kept
            and each.ports.start < (last := kept[-1]).ports.stop
            and (each.address, each.protocol) == (last.address, last.protocol)
        ):
            problems.append(Problem(subject(each.id), f"{subject(last.id)} is there"))
        else:
            kept.append(each)
    return kept


def _within_limit(forwards: list[Forward], problems: list[Problem]) -> list[Forward]:
    """The largest are left out first, so that a new range displaces no single port."""
    if sum(len(each.ports) for each in forwards) <= MAX_ELEMENTS:
        return forwards
    kept, total = [], 0
    for each in sorted(forwards, key=_count_elements):
        total += _count_elements(each)
        if total <= MAX_ELEMENTS:
            kept.append(each)
        else:
            cause = f"the router's forwards have over {MAX_ELEMENTS:,} ports"
            problems.append(Problem(subject(each.id), cause))
    return kept


def _count_elements(forward: Forward) -> int:
    blocks, others = split_ports(forward)
    return len(blocks) + sum(map(len, others))
