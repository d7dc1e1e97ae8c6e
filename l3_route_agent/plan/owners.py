"""Hides from a plan what others own in a namespace: keepalived, or other routers."""

from collections.abc import Collection, Iterable

from l3_route_agent.model import ip, names
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.kernel import Address, Observed, Route
from l3_route_agent.model.policy import FLOATING_TABLE
from l3_route_agent.model.routes import direct_routes
from l3_route_agent.plan.routes import lost_connected

_ACTIVE_ADDRESS_LENGTH = 24


def is_standby(desired: Desired, addresses: Iterable[Address]) -> bool:
    """keepalived decides the role, and shows it by an address on the VRRP port."""
    return bool(desired.virtual) and not _signs_of_activity(desired, addresses)


def in_role(desired: Desired, observed: Observed) -> Desired:
    return desired.on_standby() if is_standby(desired, observed.addresses) else desired


def own_part(desired: Desired, observed: Observed) -> Observed:
    """``desired`` is in its role."""
    if desired.virtual:
        return _beside_keepalived(desired, observed)
    if desired.is_shared:
        return _beside_other_routers(desired, observed)
    if desired.distributed:
        # Stock numbers each table as the priority of its rule.
        rules = [
            r for r in observed.policy.rules if r.table in (FLOATING_TABLE, r.priority)
        ]
        wanted = desired.policy.rules
        tables = {FLOATING_TABLE, *(rule.table for rule in (*rules, *wanted))}
        routes = [route for route in observed.policy.routes if route.table in tables]
        return observed._replace(
            policy=observed.policy._replace(rules=rules, routes=routes)
        )
    return observed


def awaited(desired: Desired, observed: Observed) -> list[Address | Route]:
    """What keepalived should hold here, and does not. ``observed`` is whole."""
    if desired.standby or not desired.virtual:
        return []
    addresses, routes = desired.virtual
    live = set(observed.routes) if routes else ()
    return [
        *(address for address in addresses if not observed.addresses.get(address)),
        *(route for route in routes if route not in live),
        *lost_connected(direct_routes(desired.router).values(), observed),
    ]


def _signs_of_activity(desired: Desired, addresses: Iterable[Address]) -> list[Address]:
    assert desired.router.vrrp
    port, number = desired.router.vrrp
    return [
        each
        for each in addresses
        if (each.device, each.length) == (port.device, _ACTIVE_ADDRESS_LENGTH)
        and each.address[3:] == bytes([number])
        and each not in desired.addresses
    ]


def _beside_keepalived(desired: Desired, observed: Observed) -> Observed:
    assert desired.virtual
    addresses, routes = desired.virtual
    theirs: Collection[Address] = ()
    if not desired.standby:
        theirs = {*addresses, *_signs_of_activity(desired, observed.addresses)}
    # At any metric: its configuration may be one reload behind.
    their_routes = {(route.network, route.length, route.legs) for route in routes}
    return observed._replace(
        addresses={a: ok for a, ok in observed.addresses.items() if a not in theirs},
        routes=[r for r in observed.routes if (r[0], r[1], r[3]) not in their_routes],
    )


def _beside_other_routers(desired: Desired, observed: Observed) -> Observed:
    """A rule whose veth pair is gone is nobody's, and goes with its table."""
    foreign = set(filter(names.is_pair_end, observed.links)).difference(desired.devices)

    def is_foreign(device: str, address: bytes) -> bool:
        """What is IPv6 on a veth pair is the kernel's, or the ndp_proxy extension's."""
        return device in foreign or (
            names.is_pair_end(device) and ip.version(address) == 6
        )

    rules, routes, neighbours = observed.policy
    ours = [r for r in rules if names.is_pair_end(r.device) and r.device not in foreign]
    tables = {rule.table for rule in ours}.difference(
        r.table for r in rules if r.device in foreign
    )
    tables.update(rule.table for rule in desired.policy.rules)
    return observed._replace(
        links={
            name: link for name, link in observed.links.items() if name not in foreign
        },
        addresses={
            a: ok for a, ok in observed.addresses.items() if a.device not in foreign
        },
        routes=[
            route
            for route in observed.routes
            if not any(is_foreign(leg.device, route.network) for leg in route.legs)
        ],
        policy=observed.policy._replace(
            rules=ours,
            routes=[route for route in routes if route.table in tables],
            neighbours={k: mac for k, mac in neighbours.items() if not is_foreign(*k)},
        ),
    )
