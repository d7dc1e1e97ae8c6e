"""Joins the routers' shares of a fip namespace into one desired state."""

import dataclasses
import itertools
from collections.abc import Collection, Container, Iterable, Sequence
from typing import NamedTuple, TypeVar

from l3_route_agent.model import division, names
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.kernel import Rule
from l3_route_agent.model.policy import Policy
from l3_route_agent.model.routes import Selection

T = TypeVar("T")


class Extent(NamedTuple):
    """What a pass over some shares has to read."""

    devices: set[str]
    tables: set[int]
    rules: list[Rule]


def merge_shares(
    shares: Sequence[Desired], newest: Desired, is_partial: bool = False
) -> Desired:
    """The gateway port is as the newest share has it."""
    policies = [share.policy for share in shares]
    floating_ips = _joined(share.router.floating_ips for share in shares)
    gateway = newest.router.gateway
    tables: dict[int, Selection] = {}
    for each in policies:
        tables |= each.tables
    return dataclasses.replace(
        newest,
        router=dataclasses.replace(
            division.with_routes(newest.router, lambda _: False),
            floating_ips=floating_ips,
            reported_statuses=dict.fromkeys([each.id for each in floating_ips]),
        ),
        addresses=(
            *(a for a in newest.addresses if gateway and a.device == gateway.device),
            *[a for s in shares for a in s.addresses if names.is_pair_end(a.device)],
        ),
        policy=Policy(
            veth_pairs=_joined(each.veth_pairs for each in policies),
            rules=_joined(each.rules for each in policies),
            routes=_joined(each.routes for each in policies),
            tables=tables,
            proxied=frozenset().union(*[each.proxied for each in policies]),
        ),
        is_partial=is_partial,
    )


def _joined(parts: Iterable[Iterable[T]]) -> tuple[T, ...]:
    return tuple(itertools.chain.from_iterable(parts))


def can_change_in_part(whole: Desired, newest: Desired) -> bool:
    """Where two shares have one prefix, a change of one may owe the other its route."""
    routes = whole.policy.routes
    is_divided = len({route[:2] for route in routes}) == len(routes)
    return is_divided and whole.router.gateway == newest.router.gateway


def extent(
    devices: Collection[str], tables: Collection[int], rules: Sequence[Rule]
) -> Extent:
    """A table is deleted with its last rule, so every rule that leads there counts."""
    concerned = {*tables, *(rule.table for rule in rules if rule.device in devices)}
    leading = [rule for rule in rules if rule.table in concerned]
    pair_ends = filter(names.is_pair_end, (rule.device for rule in leading))
    return Extent({*devices, *pair_ends}, concerned, leading)


def without_floating(share: Desired, addresses: Container[bytes]) -> Desired:
    kept = tuple(
        route for route in share.policy.routes if route.network not in addresses
    )
    return dataclasses.replace(
        share, policy=dataclasses.replace(share.policy, routes=kept)
    )
