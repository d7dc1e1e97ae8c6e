"""Joins the routers' shares of a fip namespace into one desired state."""

import dataclasses
from collections.abc import Container, Sequence

from l3_route_agent.model import division, names
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.policy import Policy


def merge_shares(shares: Sequence[Desired], newest: Desired) -> Desired:
    """A whole fip namespace. Its gateway port is as the newest share has it."""
    policies = [share.policy for share in shares]
    floating_ips = tuple(f for share in shares for f in share.router.floating_ips)
    gateway = newest.router.gateway
    return dataclasses.replace(
        newest,
        router=dataclasses.replace(
            division.with_routes(newest.router, lambda _: False),
            floating_ips=floating_ips,
            reported_statuses=dict.fromkeys(each.id for each in floating_ips),
        ),
        addresses=(
            *(a for a in newest.addresses if gateway and a.device == gateway.device),
            *(a for s in shares for a in s.addresses if names.is_pair_end(a.device)),
        ),
        policy=Policy(
            veth_pairs=tuple(pair for each in policies for pair in each.veth_pairs),
            rules=tuple(rule for each in policies for rule in each.rules),
            routes=tuple(route for each in policies for route in each.routes),
            tables={n: table for each in policies for n, table in each.tables.items()},
            proxied=frozenset().union(*(each.proxied for each in policies)),
        ),
    )


def without_floating(share: Desired, addresses: Container[bytes]) -> Desired:
    kept = tuple(
        route for route in share.policy.routes if route.network not in addresses
    )
    return dataclasses.replace(
        share, policy=dataclasses.replace(share.policy, routes=kept)
    )
