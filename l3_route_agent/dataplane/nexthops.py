"""Nexthop objects and resilient groups of the current namespace.

pyroute2 has no messages for these in the releases that we support.

The kernel does not note which buckets are in use while a group has one member, so a
leg that joined would take live flows. A lone member is therefore given its twin: a
second object for the same nexthop, too light to get a bucket. Callers never see it.
"""

import collections
import errno
import functools
import itertools
import socket
import struct
from collections.abc import Iterator, Mapping, Sequence

from l3_route_agent.dataplane import links, namespaces, netlink, routing
from l3_route_agent.dataplane.netlink import (
    Message,
    Netlink,
    attribute,
    attributes,
    u32,
)
from l3_route_agent.model import ip
from l3_route_agent.model.kernel import (
    BUCKETS,
    NEXTHOP_IDS,
    NO_CARRIER,
    PROTOCOL_STATIC,
    Group,
    GroupSetting,
    Leg,
)

_NEW, _DELETE, _GET, _GET_BUCKET = 104, 105, 106, 118
_ID, _GROUP, _GROUP_TYPE, _BLACKHOLE, _DEVICE, _GATEWAY = 1, 2, 3, 4, 5, 6
_RESILIENCE, _BUCKET_COUNT, _IDLE_TIMER, _UNBALANCED_TIMER = 12, 1, 2, 3
_BUCKET, _BUCKET_IDLE_TIME, _BUCKET_NEXTHOP = 13, 2, 3
_RESILIENT = struct.pack("=H", 1)
_ONLINK = 0x4
_TICKS_PER_SECOND = 100
_HEADER = struct.Struct("=BBBxI")
_MEMBER = struct.Struct("=IB3x")
_SCAFFOLD = NEXTHOP_IDS[0]
_TWIN = len(NEXTHOP_IDS)
# Kernels before 6.12 take no more.
_HEAVIEST = 255


@functools.cache
def supported() -> bool:
    """Whether this kernel has resilient groups, tried in a spare namespace."""
    member, group = NEXTHOP_IDS[:2]
    with namespaces.scratch(), Netlink() as connection:
        links.bring_up_loopback()
        blackhole = _head(socket.AF_INET, member) + attribute(_BLACKHOLE, b"")
        return not connection.batch(
            [
                Message(_NEW, netlink.CREATE, blackhole),
                _group(group, {member: 1}, 0, netlink.CREATE),
            ]
        )


def read(
    connection: Netlink, names: Mapping[int, str]
) -> tuple[dict[int, Leg | None], dict[int, Group]]:
    """Our single nexthops and our groups. None is for what we would never make."""
    singles: dict[int, Leg | None] = {}
    groups: dict[int, tuple[dict[int, int], int]] = {}
    if not supported():
        return {}, {}
    for body in connection.dump(_GET, bytes(_HEADER.size)):
        found = attributes(body, _HEADER.size)
        number = netlink.number(found[_ID])
        if not _is_ours(number):
            continue
        resilience = attributes(found.get(_RESILIENCE, b""))
        if resilience.get(_BUCKET_COUNT) == struct.pack("=H", BUCKETS):
            weights = {i: extra + 1 for i, extra in _MEMBER.iter_unpack(found[_GROUP])}
            groups[number] = weights, netlink.number(resilience[_IDLE_TIMER])
        elif _GATEWAY in found:
            device = names.get(netlink.number(found[_DEVICE]), "")
            singles[number] = Leg(device, found[_GATEWAY])
        else:
            singles[number] = None
    buckets = _read_buckets(connection) if groups else {}
    return _paired(singles), {
        number: Group(
            weights=_without_twin(weights),
            idle_seconds=idle_ticks // _TICKS_PER_SECOND,
            layout=tuple(member for member, _ in buckets[number]),
            busy=any(idle < idle_ticks for _, idle in buckets[number]),
        )
        for number, (weights, idle_ticks) in groups.items()
        if len(buckets.get(number, ())) == BUCKETS
    }


def _paired(singles: Mapping[int, Leg | None]) -> dict[int, Leg | None]:
    firsts = {n if n in NEXTHOP_IDS else n - _TWIN for n in singles}
    return {
        n: singles.get(n) if singles.get(n) == singles.get(n + _TWIN) else None
        for n in firsts
    }


def _with_twin(weights: Mapping[int, int]) -> Mapping[int, int]:
    if len(weights) > 1:
        return weights
    (member,) = weights
    # In this order: the kernel rounds running totals, and the first gets all.
    return {member: _HEAVIEST, member + _TWIN: 1}


def _without_twin(weights: dict[int, int]) -> dict[int, int]:
    """A lone member that lacks its twin gets a weight that is never wanted."""
    member = min(weights)
    if weights == _with_twin({member: 1}):
        return {member: 1}
    return {member: 0} if len(weights) == 1 else weights


def _read_buckets(connection: Netlink) -> dict[int, list[tuple[int, int]]]:
    """For each group, in order: each bucket's nexthop, and how long it has idled."""
    buckets: dict[int, list[tuple[int, int]]] = {}
    for body in connection.dump(_GET_BUCKET, bytes(_HEADER.size)):
        found = attributes(body, _HEADER.size)
        bucket = attributes(found[_BUCKET])
        (idle,) = struct.unpack("=Q", bucket[_BUCKET_IDLE_TIME])
        entry = netlink.number(bucket[_BUCKET_NEXTHOP]), idle
        buckets.setdefault(netlink.number(found[_ID]), []).append(entry)
    return buckets


def add(
    wanted: Sequence[tuple[int, Leg]], dry_run: bool, onlink: bool
) -> dict[int, str]:
    """Returns the cause for each that was refused, by position.

    With ``onlink``, a device needs no address on its nexthop's subnet.
    """
    # The kernel checks a nexthop before it finds that there is none to replace.
    flags = netlink.REPLACE if dry_run else netlink.CREATE | netlink.EXCLUSIVE

    def encode(item: tuple[int, Leg], indexes: Mapping[str, int]) -> Message:
        number, (device, gateway, _) = item
        body = _head(ip.family(gateway), number, _ONLINK if onlink else 0)
        body += attribute(_GATEWAY, gateway)
        return Message(_NEW, flags, body + attribute(_DEVICE, u32(indexes[device])))

    twins = [(number + _TWIN, leg) for number, leg in wanted]
    refused = routing.send(
        [*wanted, *twins],
        encode,
        harmless=errno.ENOENT if dry_run else 0,
        causes={errno.ENETDOWN: NO_CARRIER},
    )
    return {position % len(wanted): cause for position, cause in refused.items()}


def write_groups(settings: Sequence[GroupSetting]) -> dict[int, str]:
    """One message each, unless one is a copy. Returns causes by group id."""
    messages, owners = [], []
    with Netlink() as connection:
        for number, weights, idle_seconds, create, layout in settings:
            steps = list(_laying_out(connection, number, layout)) if layout else []
            flags = (
                netlink.CREATE | netlink.EXCLUSIVE
                if create and not layout
                else netlink.REPLACE
            )
            steps.append(_group(number, _with_twin(weights), idle_seconds, flags))
            if layout:
                steps.append(_deletion(_SCAFFOLD))
            messages += steps
            owners += [number] * len(steps)
        refusals = connection.batch(messages)
    return {owners[index]: refusals[index].text for index in reversed(refusals)}


def _laying_out(
    connection: Netlink, number: int, layout: Sequence[int]
) -> Iterator[Message]:
    """Buckets cannot be set, but idle ones are given away in order.

    So all begin on a scaffold, which hands over one run of them at a time.
    """
    model = connection.get(_GET, bytes(_HEADER.size) + _id(layout[0]))
    found = attributes(model, _HEADER.size)
    family, _, _, flags = _HEADER.unpack_from(model)
    body = _head(family, _SCAFFOLD, flags & _ONLINK)
    body += b"".join(
        attribute(kind, found[kind]) for kind in found.keys() & (_DEVICE, _GATEWAY)
    )
    yield Message(_NEW, netlink.CREATE | netlink.REPLACE, body)
    weights = collections.Counter({_SCAFFOLD: BUCKETS})
    yield _group(number, weights, 0, netlink.CREATE | netlink.EXCLUSIVE)
    for member, run in itertools.groupby(layout):
        length = len(list(run))
        weights.update({member: length, _SCAFFOLD: -length})
        yield _group(number, +weights, 0, netlink.REPLACE)


def delete(numbers: Sequence[int]) -> None:
    with Netlink() as connection:
        twins = [number + _TWIN for number in numbers]
        for refusal in connection.batch([*map(_deletion, (*numbers, *twins))]).values():
            # A group has no twin, and goes with its last member.
            if refusal.code != errno.ENOENT:
                raise OSError(*refusal)


def _is_ours(number: int) -> bool:
    return number in NEXTHOP_IDS or number - _TWIN in NEXTHOP_IDS


def _id(number: int) -> bytes:
    if not _is_ours(number):
        raise ValueError(f"{number!r} is not one of our nexthop ids")
    return attribute(_ID, u32(number))


def _head(family: int, number: int, flags: int = 0) -> bytes:
    return _HEADER.pack(family, 0, PROTOCOL_STATIC, flags) + _id(number)


def _deletion(number: int) -> Message:
    return Message(_DELETE, 0, bytes(_HEADER.size) + _id(number))


def _group(
    number: int, weights: Mapping[int, int], idle_seconds: int, flags: int
) -> Message:
    members = b"".join(_MEMBER.pack(i, weight - 1) for i, weight in weights.items())
    resilience = attribute(_BUCKET_COUNT, struct.pack("=H", BUCKETS))
    resilience += attribute(_IDLE_TIMER, u32(idle_seconds * _TICKS_PER_SECOND))
    # Never take a busy bucket, however uneven the shares stay.
    resilience += attribute(_UNBALANCED_TIMER, u32(0))
    body = _head(socket.AF_UNSPEC, number) + attribute(_GROUP, members)
    body += attribute(_GROUP_TYPE, _RESILIENT)
    return Message(
        _NEW, flags, body + attribute(_RESILIENCE | netlink.NESTED, resilience)
    )
