"""Numbers the legs that connections are pinned to, and fills the sets that say so."""

import itertools
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from l3_route_agent.model import ip, marks, names
from l3_route_agent.model.checks import Target
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.kernel import Elements, Leg, Observed
from l3_route_agent.model.nat import Set

T = TypeVar("T", bound=Target)

_BY_NEXTHOP = {4: Set.NEXTHOP_PINS_V4, 6: Set.NEXTHOP_PINS_V6}


def allot(
    keys: Iterable[T], numbers: Sequence[int], kept: Mapping[T, int]
) -> dict[T, int]:
    """By a hash, so that an HA router's nodes, which share connections, agree."""
    given = dict(kept)
    taken = set(given.values())
    for key in sorted(set(keys).difference(given)):
        places = itertools.count(zlib.crc32(repr(tuple(key)).encode()))
        free = (numbers[each % len(numbers)] for each in places)
        given[key] = next(each for each in free if each not in taken)
        taken.add(given[key])
    return given


def leg_numbers(desired: Desired, observed: Observed) -> dict[Leg, int]:
    """A leg keeps the number that its connections have."""
    legs = set(desired.pins.legs)
    by_number = {n: leg for leg, n in _found(observed).items() if n and leg in legs}
    return allot(legs, marks.PIN_NUMBERS, {leg: n for n, leg in by_number.items()})


def pin_elements(
    desired: Desired, observed: Observed, macs: Mapping[Leg, bytes]
) -> Elements:
    if not desired.pins:
        return {}
    numbers, router = leg_numbers(desired, observed), desired.router
    known = {**_known_macs(observed), **macs}
    by_nexthop = {name: dict[object, int]() for name in _BY_NEXTHOP.values()}
    by_sender: dict[object, int] = {}
    same = dict.fromkeys([(0, 0)])
    for leg, number in sorted(numbers.items()):
        mark = marks.both_ways(number)
        same |= {
            (mark & each, mark & each): None for each in (marks.ONWARD, marks.BACK)
        }
        if not leg.nexthop:
            continue
        version = ip.version(leg.nexthop)
        by_nexthop[_BY_NEXTHOP[version]][leg[:2]] = mark
        # With several gateways, a reply leaves by the port that its request came by.
        by_port = router.other_gateways and names.is_way_out(leg.device)
        if not by_port and (mac := known.get(leg)):
            by_sender.setdefault((version, leg.device, mac), mark)
    elements: Elements = {Set.SENDER_PINS: by_sender, Set.SAME_PINS: same}
    elements.update(by_nexthop.items())
    return elements | (_of_gateways(desired, numbers) if router.other_gateways else {})


def _of_gateways(desired: Desired, numbers: Mapping[Leg, int]) -> Elements:
    """Marks carry a scope too, for a stock agent that finds this table."""
    router, sets = desired.router, desired.elements
    own = {port.device: numbers[Leg(port.device)] for port in router.gateways}
    scopes = {device: sets[Set.PORT_SCOPE].get((4, device), 0) for device in own}
    back = {device: marks.both_ways(n) & marks.BACK for device, n in own.items()}
    by_owner = {device: scopes[device] | marks.PINNED | back[device] for device in own}
    owners = {a: router.owner_of(a) for a in router.floating_addresses.values()}
    owners |= {a: p for p in router.gateways for a, _ in p.fixed_ips if len(a) == 4}
    preferred: dict[bytes, int] = {}
    for device, number in own.items():
        for _, floating, fixed, _ in router.floating_ips:
            if owners[floating].device == device:
                scope = sets[Set.CROSSING_FLOATING].get(floating) or scopes[device]
                preferred.setdefault(fixed, scope | marks.EARLY | number)
    return {
        Set.GATEWAY_PINS: {device: marks.both_ways(n) for device, n in own.items()},
        Set.OWNER_PINS: {a: by_owner[port.device] for a, port in owners.items()},
        Set.OWN_LEG_PINS: {
            (back[leg.device], number): by_owner[leg.device] | number
            for leg, number in numbers.items()
            if leg.nexthop and leg.device in own
        },
        Set.FOREIGN_PINS: {
            (port.device, back[other.device]): None
            for port, other in itertools.permutations(router.gateways, 2)
            if port.network_id != other.network_id
        },
        Set.FLOATING_PINS: preferred,
    }


def _found(observed: Observed) -> dict[Leg, int]:
    live = observed.elements or {}
    found = {Leg(device): m for device, m in live.get(Set.GATEWAY_PINS, {}).items()}
    for name in _BY_NEXTHOP.values():
        found |= {Leg(*key): mark for key, mark in live.get(name, {}).items()}
    return {leg: mark & marks.ONWARD for leg, mark in found.items()}


def _known_macs(observed: Observed) -> dict[Leg, bytes]:
    """A newly started agent keeps them until its probes are answered."""
    senders = (observed.elements or {}).get(Set.SENDER_PINS, {})
    macs = {mark & marks.ONWARD: mac for (_, _, mac), mark in senders.items()}
    return {leg: macs[n] for leg, n in _found(observed).items() if n in macs}
