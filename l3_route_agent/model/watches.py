"""What to watch on each port of a namespace: upstreams, VMs, and its own addresses."""

from collections.abc import Container, Iterable, Mapping
from typing import NamedTuple

from l3_route_agent.model import ip, routes
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.router import FixedIp, Port

# A namespace, and a device in it.
Place = tuple[str, str]


class Watch(NamedTuple):
    port: Port
    is_outside: bool
    # The addresses that only this port may answer for.
    own: frozenset[bytes]
    upstreams: tuple[bytes, ...]
    # Those behind floating IPs, each with its MAC if it cannot be asked for.
    vms: Mapping[bytes, bytes]


class Listening(NamedTuple):
    """Which frames of a port the daemon is to keep."""

    # Of IPv4 addresses, as numbers: each first and last.
    ranges: list[tuple[int, int]]
    hears_requests: bool
    hears_v6: bool


class Probe(NamedTuple):
    # An address that the port holds. Without that, nothing is sent.
    source: bytes
    target: bytes
    # Empty for a broadcast.
    mac: bytes
    # The target is our own, so only a rival answers.
    seeks_rival: bool = False
    # A search that this node's other ports on the network should hear.
    calls_roll: bool = False


class Heard(NamedTuple):
    # Addresses that others have sent from, each with their MAC.
    senders: dict[bytes, bytes]
    # Addresses that others have asked everybody for.
    asked: list[bytes]
    # So much came that an answer may have been lost.
    is_partial: bool = False
    has_roll_call: bool = False


def watches_of(desired: Desired, working: Container[str]) -> dict[Place, Watch]:
    router = desired.router
    found = {}
    for gateway in (port for port in router.gateways if port.device in working):
        every = router.floating_addresses.values()
        floating = {each for each in every if router.owner_of(each) is gateway}
        own = (
            {a.address for a in desired.policy.proxied}
            if desired.is_shared
            else floating
        )
        upstreams = routes.default_gateways(gateway, desired.settings).values()
        found[desired.namespace, gateway.device] = Watch(
            gateway,
            is_outside=True,
            own=frozenset((*own, *(each.address for each in gateway.fixed_ips))),
            upstreams=tuple(each for each in upstreams if source_for(gateway, each)),
            vms={},
        )
    vms = _vms(desired)
    for port in router.interfaces:
        if port.device in working:
            own_v4 = frozenset(a for a, _ in port.fixed_ips if ip.version(a) == 4)
            watch = Watch(port, False, own_v4, (), vms.get(port.device, {}))
            found[desired.namespace, port.device] = watch
    return found


def _vms(desired: Desired) -> dict[str, dict[bytes, bytes]]:
    router = desired.router
    devices = ip.PrefixTable(
        (ip.prefix_of(*fixed), port.device)
        for port in router.interfaces
        for fixed in port.fixed_ips
    )
    found: dict[str, dict[bytes, bytes]] = {}
    for address in served_addresses(desired):
        if device := devices.get(address):
            mac = desired.policy.neighbours.get((device, address), b"")
            # A distributed router's broadcast would go to every host.
            if mac or not desired.distributed:
                found.setdefault(device, {})[address] = mac
    return found


def served_addresses(desired: Desired) -> set[bytes]:
    """The fixed addresses behind its floating IPs, but for a VM yet to come."""
    router = desired.router
    spoken = (f for f in router.floating_ips if f.id in router.reported_statuses)
    return {each.fixed_address for each in spoken}.union(
        each.fixed_address for each in router.forwards
    )


def source_for(port: Port, target: bytes) -> bytes | None:
    found = nearest(port.fixed_ips, target)
    return found and found.address


def nearest(fixed_ips: Iterable[FixedIp], target: bytes) -> FixedIp | None:
    """The address on the target's subnet, or else any of that family."""
    own = [fixed for fixed in fixed_ips if len(fixed.address) == len(target)]
    near = [fixed for fixed in own if ip.contains(ip.prefix_of(*fixed), target)]
    return (near or own)[0] if own else None


def listening_for(watch: Watch) -> Listening:
    has_v6 = any(ip.version(each) == 6 for each in watch.own)
    return Listening(covering_ranges(watch.own), watch.is_outside, has_v6)


def covering_ranges(
    addresses: Iterable[bytes], most: int = 64
) -> list[tuple[int, int]]:
    """At most so many, with the widest gaps left out. A socket's filter is small."""
    numbers = sorted(int.from_bytes(each) for each in addresses if len(each) == 4)
    gaps = [n for n in range(1, len(numbers)) if numbers[n] - numbers[n - 1] > 1]
    gaps.sort(key=lambda n: numbers[n - 1] - numbers[n])
    starts = [0, *sorted(gaps[: most - 1])] if numbers else []
    ends = [*starts[1:], len(numbers)]
    return [(numbers[s], numbers[e - 1]) for s, e in zip(starts, ends, strict=False)]
