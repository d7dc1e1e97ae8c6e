"""The contents of our nftables sets: NAT and address scopes."""

import dataclasses
import itertools
from collections.abc import Iterable
from enum import StrEnum
from typing import Any

from l3_route_agent.model import forwards, ip, reach
from l3_route_agent.model.kernel import Elements
from l3_route_agent.model.router import Port, Router, Settings

# iptables sets these mark bits, and our rules act only on packets that carry them.
DNAT_MARK = 0x4000_0000
SNAT_MARK = 0x2000_0000
FORWARD_MARK = 0x1000_0000
SCOPE_MASK = 0x0FFF_0000
# Beside its scope in a connection's mark: it did not come in from outside.
BEGAN_INSIDE = 0x0000_8000
_FIRST_SCOPE_MARK = 1024 << 16

# By address scope.
Marks = dict[str | None, int]


class TooManyScopes(ValueError):
    pass


class Set(StrEnum):
    FLOATING_TO_FIXED = "floating_to_fixed"
    FIXED_TO_FLOATING = "fixed_to_floating"
    FORWARDED = "forwarded"
    FORWARDED_PORTS = "forwarded_ports"
    FORWARDED_BLOCKS = "forwarded_blocks"
    FORWARDED_ICMP = "forwarded_icmp"
    GATEWAY_SOURCE = "gateway_source"
    HAIRPIN_SOURCE = "hairpin_source"
    PORT_SCOPE = "port_scope"
    GUARDED_EXITS = "guarded_exits"
    ALLOWED_EXITS = "allowed_exits"
    ROUTED_SCOPE = "routed_scope"
    CROSSING_FLOATING = "crossing_floating"
    CROSSING_FIXED = "crossing_fixed"
    OUTER_PORTS = "outer_ports"
    HIDDEN_PORTS = "hidden_ports"
    COUNT_RECEIVED = "count_received"
    COUNT_SENT = "count_sent"
    ROUTED_OUTSIDE = "routed_outside"
    STANDBY = "standby"


FORWARD_SETS = (
    Set.FORWARDED,
    Set.FORWARDED_PORTS,
    Set.FORWARDED_BLOCKS,
    Set.FORWARDED_ICMP,
)
# These hold an element per floating IP or forwarded port; the others are small.
ADDRESS_SETS = frozenset(
    {
        Set.FLOATING_TO_FIXED,
        Set.FIXED_TO_FLOATING,
        *FORWARD_SETS,
        Set.CROSSING_FLOATING,
        Set.CROSSING_FIXED,
        Set.COUNT_RECEIVED,
        Set.COUNT_SENT,
        Set.ROUTED_OUTSIDE,
    }
)


def show(value: object) -> str:
    """A key or a value of one of our sets, much as nft lists it."""
    if isinstance(value, tuple) and isinstance(value[0], bytes):
        address, *protocols, port = value
        named = (str(forwards.PROTOCOL_NAMES.get(each, each)) for each in protocols)
        return " . ".join((ip.show(address), *named, str(port)))
    if isinstance(value, tuple):
        return " . ".join(map(show, value))
    if isinstance(value, bytes):
        return ip.show(value)
    if isinstance(value, int):
        return f"ipv{value}" if value in (4, 6) else f"{value:#010x}"
    return str(value)


def nat_elements(
    router: Router, count_floating_ips: bool, marks: Marks | None = None
) -> Elements:
    elements: Elements = {name: {} for name in Set}
    for floating_ip in router.floating_ips:
        floating, fixed = floating_ip.address, floating_ip.fixed_address
        elements[Set.FLOATING_TO_FIXED][floating] = fixed
        elements[Set.FIXED_TO_FLOATING].setdefault(fixed, floating)
    for name in (Set.COUNT_RECEIVED, Set.COUNT_SENT) if count_floating_ips else ():
        elements[name] = dict.fromkeys(router.floating_addresses.values())
    _add_forwards(router, elements)
    fixed_ips = router.gateway.fixed_ips if router.gateway else ()
    if source := next((a for a, _ in fixed_ips if ip.version(a) == 4), None):
        elements[Set.HAIRPIN_SOURCE][4] = source
        if router.snat:
            elements[Set.GATEWAY_SOURCE][4] = source
    elements[Set.HIDDEN_PORTS] = dict.fromkeys(_hidden_ports(router, router))
    elements[Set.ROUTED_OUTSIDE] = dict.fromkeys(reach.routed_outside(router))
    _add_scopes(router, elements, marks or scope_marks(router))
    return elements


def distributed_elements(
    router: Router,
    whole: Router,
    way_out: Port | None,
    settings: Settings,
    marks: Marks,
) -> Elements:
    """A qrouter namespace has no address outside, so only floating IPs translate."""
    joined = dataclasses.replace(router, gateway=way_out, snat=False)
    elements = nat_elements(joined, settings.count_floating_ips, marks)
    outside = dict.fromkeys(reach.routed_outside(whole) & {reach.METADATA})
    return elements | {
        Set.HAIRPIN_SOURCE: {},
        Set.ROUTED_OUTSIDE: outside,
        Set.HIDDEN_PORTS: dict.fromkeys(_hidden_ports(router, whole)),
    }


def _add_forwards(router: Router, elements: Elements) -> None:
    by_port, by_block = elements[Set.FORWARDED_PORTS], elements[Set.FORWARDED_BLOCKS]
    elements[Set.FORWARDED] = {each.address: None for each in router.forwards}
    for forward in router.forwards:
        _, _, address, protocol, ports, fixed, fixed_ports = forward
        if protocol == forwards.ICMP:
            elements[Set.FORWARDED_ICMP][address] = fixed
        elif len(ports) == 1:
            by_port[address, protocol, ports.start] = fixed, fixed_ports.start
        else:
            blocks, others = forwards.split_ports(forward)
            for first in blocks:
                by_block[address, protocol, first] = fixed
            for port in itertools.chain(*others):
                place = (port - ports.start) % len(fixed_ports)
                by_port[address, protocol, port] = fixed, fixed_ports[place]


def forward_target(
    elements: Elements, address: bytes, protocol: int, port: int
) -> tuple[bytes, int] | None:
    """Where our rules send a packet for that port, if it is forwarded."""
    if target := elements[Set.FORWARDED_PORTS].get((address, protocol, port)):
        return target[0], target[1]
    if protocol == forwards.ICMP:
        fixed = elements[Set.FORWARDED_ICMP].get(address)
    else:
        block = address, protocol, port - port % forwards.BLOCK
        fixed = elements[Set.FORWARDED_BLOCKS].get(block)
    return (fixed, port) if fixed else None


def addresses_in(changed: Iterable[tuple[Any, Any]]) -> set[bytes]:
    """The floating IPs that some elements of the NAT maps are for."""
    return {key[0] if isinstance(key, tuple) else key for key, _ in changed}


def _hidden_ports(part: Router, whole: Router) -> list[str]:
    """The interfaces whose addresses SNAT is meant to hide."""
    gateway = whole.gateway
    if not (gateway and whole.snat):
        return []
    if all(ip.version(address) == 6 for address, _ in gateway.fixed_ips):
        return []
    outer = gateway.scope(4)
    return [p.device for p in part.interfaces if not outer or p.scope(4) != outer]


def _add_scopes(router: Router, elements: Elements, marks: Marks) -> None:
    gateway = router.gateway
    outer_scope = gateway.scope(4) if gateway else None
    crossing = [f for f in router.floating_ips if f.fixed_scope != outer_scope]
    for port in router.ports:
        if router.vrrp and port is router.vrrp.port:
            continue
        for version in {ip.version(address) for address, _ in port.fixed_ips}:
            mark = marks.get(port.scope(version), _FIRST_SCOPE_MARK)
            elements[Set.PORT_SCOPE][version, port.device] = mark
            if crossing and version == 4 and port.scope(4) == outer_scope:
                elements[Set.OUTER_PORTS][port.device] = None
            # Any scope may leave by the gateway, once SNAT hides it.
            if not (port is gateway and version == 4 and router.snat):
                elements[Set.GUARDED_EXITS][version, port.device] = None
                elements[Set.ALLOWED_EXITS][version, port.device, mark] = None
    if outer_scope and router.snat:
        elements[Set.ROUTED_SCOPE][marks[outer_scope]] = None
    for _, floating, fixed, scope in crossing:
        elements[Set.CROSSING_FLOATING][floating] = marks[scope]
        elements[Set.CROSSING_FIXED][fixed] = None


def scope_marks(router: Router) -> Marks:
    """Numbers scopes as a newly started stock agent would.

    Our verdicts never depend on a stored mark, so renumbering is free for us.
    Stock's do, and after a hand-back it finds the connection marks that it expects.
    """
    gateways = [router.gateway] if router.gateway else []
    met = [None, *(port.scope(4) for port in gateways if router.snat)]
    met += (s for port in (*router.interfaces, *gateways) for _, s in port.scopes)
    met += (floating_ip.fixed_scope for floating_ip in router.floating_ips)
    marks = {
        scope: _FIRST_SCOPE_MARK + (number << 16)
        for number, scope in enumerate(dict.fromkeys(met))
    }
    if max(marks.values()) > SCOPE_MASK:
        raise TooManyScopes(f"it has {len(marks):,} address scopes, too many to mark")
    return marks
