"""Words what an update has changed in a router, for its history."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from l3_route_agent.model import forwards, ip
from l3_route_agent.model.router import BandwidthRule, Forward, Port, Router

T = TypeVar("T")
_Terms = tuple[ip.Prefix, bytes | None, int, int]

_MOST_OF_A_KIND = 20
_MOST_ASSOCIATIONS = 200


def changes(old: Router, new: Router) -> list[str]:
    """But for associations."""
    snat = [f"turns SNAT {'on' if new.snat else 'off'}"] * (old.snat != new.snat)
    return [
        *_differing(map(_port, _ports(old)), map(_port, _ports(new)), str),
        *snat,
        *_differing(
            old.routes, new.routes, lambda r: f"route {r[0]} via {ip.show(r[1])}"
        ),
        *_differing(_resources(old), _resources(new), _resource),
        *_differing(old.forwards, new.forwards, _forward),
        *_differing(old.bandwidth_rules or (), new.bandwidth_rules or (), _limit),
    ]


def associations(old: Router, new: Router) -> list[str]:
    before, after = (
        {each.address: each.fixed_address for each in router.floating_ips}
        for router in (old, new)
    )

    def word(address: bytes) -> str:
        was, now = (a and ip.show(a) for a in (before.get(address), after.get(address)))
        if now is None:
            return f"{ip.show(address)} no longer leads to {was}"
        return f"{ip.show(address)} leads to {now}" + f", and not to {was}" * bool(was)

    changed = sorted({address for address, _ in before.items() ^ after.items()})
    return list(at_most(_MOST_ASSOCIATIONS, map(word, changed), len(changed)))


def at_most(most: int, phrases: Iterable[str], count: int) -> Iterator[str]:
    yield from itertools.islice(phrases, most)
    if count > most:
        yield f"and {count - most:,} more"


def _differing(
    old: Iterable[T], new: Iterable[T], word: Callable[[T], str]
) -> Iterator[str]:
    before, after = dict.fromkeys(old), dict.fromkeys(new)
    for verb, these, others in (("removes", before, after), ("adds", after, before)):
        found = [each for each in these if each not in others]
        phrases = (f"{verb} {word(each)}" for each in found)
        yield from at_most(_MOST_OF_A_KIND, phrases, len(found))


def _ports(router: Router) -> Iterator[Port]:
    return iter((*router.gateways, *router.interfaces))


def _port(port: Port) -> str:
    addresses = [f"{ip.show(address)}/{length}" for address, length in port.fixed_ips]
    notes = [f"MTU {port.mtu}"] * bool(port.mtu) + ["disabled"] * (not port.enabled)
    return f"port {port.device} ({', '.join(addresses + notes)})"


def _resources(router: Router) -> Iterator[_Terms]:
    valid = router.resources.valid
    return ((r.destination, r.nexthop, r.distance, r.weight) for r in valid)


def _resource(terms: _Terms) -> str:
    prefix, nexthop, distance, weight = terms
    via = ip.show(nexthop) if nexthop else "no address"
    return f"route {prefix} via {via} (distance {distance}, weight {weight})"


def _forward(forward: Forward) -> str:
    protocol = forwards.PROTOCOL_NAMES[forward.protocol]
    outside = forwards.show_end(forward.address, forward.ports)
    inside = forwards.show_end(forward.fixed_address, forward.fixed_ports)
    return f"{protocol} forward {outside} to {inside}"


def _limit(rule: BandwidthRule) -> str:
    return f"{rule.direction} limit of {rule.kbps} kbit/s for {ip.show(rule.address)}"
