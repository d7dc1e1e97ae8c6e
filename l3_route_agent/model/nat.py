"""The contents of our nftables sets: NAT and address scopes."""

import dataclasses
import itertools
from collections.abc import Iterable
from enum import StrEnum
from typing import Any

from l3_route_agent.model import forwards, ip, reach
from l3_route_agent.model.kernel import Elements, RuleOptions
from l3_route_agent.model.marks import SCOPE
from l3_route_agent.model.router import Port, Router, Settings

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
    FLOATING_SOURCES = "floating_sources"
    GATEWAY_SOURCES = "gateway_sources"
    ROUTED_EXITS = "routed_exits"
    CROSSING_EXITS = "crossing_exits"
    GATEWAY_PINS = "gateway_pins"
    OWNER_PINS = "owner_pins"
    OWN_LEG_PINS = "own_leg_pins"
    FOREIGN_PINS = "foreign_pins"
    FLOATING_PINS = "floating_pins"
    NEXTHOP_PINS_V4 = "nexthop_pins_v4"
    NEXTHOP_PINS_V6 = "nexthop_pins_v6"
    SENDER_PINS = "sender_pins"
    SAME_PINS = "same_pins"


# The table has these only if its rules need them.
GATEWAY_SETS = (
    *(Set.FLOATING_SOURCES, Set.GATEWAY_SOURCES, Set.ROUTED_EXITS, Set.CROSSING_EXITS),
    *(Set.GATEWAY_PINS, Set.OWNER_PINS, Set.OWN_LEG_PINS, Set.FOREIGN_PINS),
    Set.FLOATING_PINS,
)
PIN_SETS = Set.NEXTHOP_PINS_V4, Set.NEXTHOP_PINS_V6, Set.SENDER_PINS, Set.SAME_PINS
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
        Set.OWNER_PINS,
        Set.FLOATING_PINS,
    }
)


def sets_for(options: RuleOptions) -> list[Set]:
    absent = PIN_SETS * (not options.pins) + GATEWAY_SETS * (
        not options.several_gateways
    )
    return [name for name in Set if name not in absent]


def show(value: object) -> str:
    """A key or a value of one of our sets, much as nft lists it."""
    if isinstance(value, tuple) and isinstance(value[0], bytes):
        address, *protocols, port = value
        named = (str(forwards.PROTOCOL_NAMES.get(each, each)) for each in protocols)
        return " . ".join((ip.show(address), *named, str(port)))
    if isinstance(value, tuple):
        return " . ".join(map(show, value))
    if isinstance(value, bytes):
        return value.hex(":") if len(value) == 6 else ip.show(value)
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
    if source := next(filter(None, map(_source_of, router.gateways)), None):
        elements[Set.HAIRPIN_SOURCE][4] = source
        if router.snat:
            elements[Set.GATEWAY_SOURCE][4] = source
    elements[Set.HIDDEN_PORTS] = dict.fromkeys(_hidden_ports(router, router))
    elements[Set.ROUTED_OUTSIDE] = dict.fromkeys(reach.routed_outside(router))
    marks = marks or scope_marks(router)
    _add_scopes(router, elements, marks)
    if router.other_gateways:
        _add_gateways(router, elements, marks)
    return elements


def _source_of(gateway: Port) -> bytes | None:
    return next((a for a, _ in gateway.fixed_ips if ip.version(a) == 4), None)


def _add_gateways(router: Router, elements: Elements, marks: Marks) -> None:
    """With several, the way out decides how a packet is translated."""
    for port in router.gateways if router.snat else ():
        if source := _source_of(port):
            elements[Set.GATEWAY_SOURCES][port.device] = source
        if scope := port.scope(4):
            elements[Set.ROUTED_EXITS][port.device, marks[scope]] = None
    for _, floating, fixed, scope in router.floating_ips:
        owner = router.owner_of(floating)
        elements[Set.FLOATING_SOURCES].setdefault((owner.device, fixed), floating)
        if scope != owner.scope(4):
            elements[Set.CROSSING_EXITS][owner.device, fixed] = None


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
    outer = {
        port.scope(4) for port in whole.gateways if whole.snat and _source_of(port)
    }
    return [
        port.device
        for port in part.interfaces
        if any(not scope or port.scope(4) != scope for scope in outer)
    ]


def _add_scopes(router: Router, elements: Elements, marks: Marks) -> None:
    gateways, crossing = router.gateways, []
    # The scopes that floating IPs cross into. They open only if there is just one.
    entered = set()
    for each in router.floating_ips:
        outer_scope = router.owner_of(each.address).scope(4) if gateways else None
        if each.fixed_scope != outer_scope:
            crossing.append(each)
            entered.add(outer_scope)
    for port in router.ports:
        if router.vrrp and port is router.vrrp.port:
            continue
        for version in {ip.version(address) for address, _ in port.fixed_ips}:
            mark = marks.get(port.scope(version), _FIRST_SCOPE_MARK)
            elements[Set.PORT_SCOPE][version, port.device] = mark
            is_open = port not in gateways or not router.other_gateways
            if is_open and version == 4 and {port.scope(4)} == entered:
                elements[Set.OUTER_PORTS][port.device] = None
            # Any scope may leave by the gateway, once SNAT hides it.
            if not (port in gateways and version == 4 and router.snat):
                elements[Set.GUARDED_EXITS][version, port.device] = None
                elements[Set.ALLOWED_EXITS][version, port.device, mark] = None
    for port in gateways if router.snat else ():
        if port.scope(4):
            elements[Set.ROUTED_SCOPE][marks[port.scope(4)]] = None
    for _, floating, fixed, scope in crossing:
        elements[Set.CROSSING_FLOATING][floating] = marks[scope]
        elements[Set.CROSSING_FIXED][fixed] = None


def scope_marks(router: Router) -> Marks:
    """Numbers scopes as a newly started stock agent would.

    Our verdicts never depend on a stored mark, so renumbering is free for us.
    Stock's do, and after a hand-back it finds the connection marks that it expects.
    """
    first = router.gateways[:1]
    met = [None, *(port.scope(4) for port in first if router.snat)]
    met += (s for port in (*router.interfaces, *first) for _, s in port.scopes)
    met += (floating_ip.fixed_scope for floating_ip in router.floating_ips)
    met += (s for port in router.other_gateways for _, s in port.scopes)
    marks = {
        scope: _FIRST_SCOPE_MARK + (number << 16)
        for number, scope in enumerate(dict.fromkeys(met))
    }
    if max(marks.values()) > SCOPE:
        raise TooManyScopes(f"it has {len(marks):,} address scopes, too many to mark")
    return marks
