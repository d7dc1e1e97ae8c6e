"""The tables that keep each connection on the leg where it began.

A connection's mark has the leg's number, and a rule leads from that to the leg's table.
That has only the prefixes which may still use the leg, so a connection follows a change
of routes, and no change of shares.
"""

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from l3_route_agent.model import ip, marks, names, routes
from l3_route_agent.model.checks import Target, leg_of
from l3_route_agent.model.ip import Prefix
from l3_route_agent.model.kernel import Leg, Route
from l3_route_agent.model.router import Port, Router, Settings
from l3_route_agent.model.routes import Selection

MAX_ROUTES = 200_000
# Its table has the prefixes whose routes are all disabled. It is for connections that
# began while their prefix had one leg, and so have no number.
UNNUMBERED = Leg("")

# None leaves a prefix to the main table.
Table = dict[Prefix, Leg | None]


@dataclass(frozen=True)
class Pins:
    # A gateway's own is under its leg with no nexthop.
    tables: Mapping[Target, Table] = field(default_factory=dict)
    # Of each table that is used only while its leg lives: those that can stand in.
    rivals: Mapping[Target, frozenset[Target]] = field(default_factory=dict)
    prefixes: frozenset[Prefix] = frozenset()
    # With several gateways: the legs on them, the best first.
    outer: Sequence[Target] = ()
    # Under each gateway's best leg for a default route: the table for a new connection
    # that should use that gateway. It has nothing else of the main table's.
    preferences: Mapping[Target, Table] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.tables)

    @property
    def legs(self) -> list[Leg]:
        """Those that need a number."""
        return sorted(set(map(leg_of, self.tables)) - {UNNUMBERED})

    @functools.cached_property
    def nexthops(self) -> set[Leg]:
        """The legs that its routes use, but for on-link ones."""
        used = (leg for table in self.tables.values() for leg in {*table.values()})
        return {leg for leg in used if leg and leg.nexthop}

    @property
    def asymmetric_devices(self) -> set[str]:
        """A packet may come in by one while the main table prefers another."""
        found = {leg.device for leg in self.legs if not leg.nexthop}
        for target, rivals in self.rivals.items():
            if any(each.device != target.device for each in rivals):
                found.add(target.device)
        return found


def pins_of(
    router: Router, settings: Settings, selection: Selection, others: Collection[Prefix]
) -> Pins:
    """``others`` are prefixes that the main table closes, or leaves to later ones."""
    if not (selection.rivals or router.other_gateways):
        return Pins()
    direct = routes.direct_routes(router)
    parents = _parents({*selection.routes, *direct, *others})
    usual = {p: r for p, r in (direct | selection.routes).items() if p not in others}
    own: dict[Target, Table] = {
        Leg(port.device): _gateway_table(port, settings, selection, usual, parents)
        for port in (router.gateways if router.other_gateways else ())
    }
    users = _within_limits(selection, parents, len(own))
    tables: dict[Target, Table] = {each: {} for s in {*users.values()} for each in s}
    rivals: dict[Target, frozenset[Target]] = dict.fromkeys(tables, frozenset())
    for some in set(users.values()):
        rivals |= {each: rivals[each] | some - {each} for each in some}
    none: frozenset[Target] = frozenset()
    for prefix, parent in parents.items():
        some = users.get(prefix, none)
        for each in some ^ (users.get(parent, none) if parent else none):
            tables[each][prefix] = leg_of(each) if each in some else None
    outer, preferences = [], {}
    if own:
        ranked = sorted(
            (each.tier, each.target)
            for prefix, candidates in selection.ecmp.items()
            for each in (candidates if prefix in users else ())
            if names.is_way_out(each.leg.device)
        )
        outer = list(dict.fromkeys(target for _, target in ranked))
        preferences = _preferences(router, selection, users, parents)
    draining: Table = {
        prefix: leg_of(disabled[0])
        for prefix, disabled in selection.disabled.items()
        if prefix in users and prefix not in selection.ecmp
    }
    if draining:
        own[UNNUMBERED] = _without_repeats(draining, parents)
    return Pins(own | tables, rivals, frozenset(users), outer, preferences)


def _parents(prefixes: set[Prefix]) -> dict[Prefix, Prefix | None]:
    """Each one's nearest wider prefix."""
    table = ip.PrefixTable((each, each) for each in prefixes)
    return {
        each: table.get(each.network, len(each.network) * 8 - each.length + 1)
        for each in prefixes
    }


def _within_limits(
    selection: Selection, parents: Mapping[Prefix, Prefix | None], gateways: int
) -> dict[Prefix, frozenset[Target]]:
    """Past a limit, only the gateways' default routes hold their connections."""
    # nftables cannot tell an IPv4 packet's IPv6 nexthop.
    sizes = {s: {len(t.nexthop) for t in s} for s in set(selection.rivals.values())}
    users = {
        prefix: some
        for prefix, some in selection.rivals.items()
        if sizes[some] == {len(prefix.network)}
    }
    legs = {leg_of(each) for some in sizes for each in some}
    most_routes = sum(
        len(users.get(prefix, ())) + len(users.get(parent, ()) if parent else ())
        for prefix, parent in parents.items()
    )
    if len(legs) + gateways <= len(marks.PIN_NUMBERS) and most_routes <= MAX_ROUTES:
        return users
    return {p: users[p] for p in selection.gateway_defaults if p in users}


def _gateway_table(
    port: Port,
    settings: Settings,
    selection: Selection,
    usual: Mapping[Prefix, Route],
    parents: Mapping[Prefix, Prefix | None],
) -> Table:
    """The main table, but that nothing leaves by another gateway."""
    upstreams = routes.default_gateways(port, settings)
    on_link = dict.fromkeys(routes.on_link_prefixes(port), Leg(port.device))
    table: Table = {}
    for prefix, route in usual.items():
        legs = [each.leg for each in selection.ecmp.get(prefix, ())] or [*route.legs]
        own = [leg for leg in legs if leg.device == port.device]
        if len(own) < len(legs) and all(names.is_way_out(g.device) for g in legs):
            upstream = upstreams.get(ip.version(prefix.network))
            table[prefix] = (
                own[0] if own else Leg(port.device, upstream) if upstream else None
            )
    return _without_repeats(table | on_link, parents)


def _preferences(
    router: Router,
    selection: Selection,
    pinned: Collection[Prefix],
    parents: Mapping[Prefix, Prefix | None],
) -> dict[Target, Table]:
    """There are none where a default route has a leg inside, as through a firewall."""
    found = {}
    for default in (ip.DEFAULT_V4, ip.DEFAULT_V6):
        candidates = selection.ecmp.get(default, ()) if default in pinned else ()
        if not all(names.is_way_out(each.leg.device) for each in candidates):
            continue
        for port in router.gateways:
            if best := next(
                (c for c in candidates if c.leg.device == port.device), None
            ):
                # Of two gateways on one network, the main table may have either.
                own = (
                    p
                    for p in routes.on_link_prefixes(port)
                    if _default_for(p) == default
                )
                table: Table = {default: best.leg}
                table |= dict.fromkeys(own, Leg(port.device))
                found[best.target] = _without_repeats(table, parents)
    return found


def _without_repeats(table: Table, parents: Mapping[Prefix, Prefix | None]) -> Table:
    """For a table that leaves to the main one whatever it lacks."""
    return {
        prefix: table.get(prefix)
        for prefix, parent in parents.items()
        if table.get(prefix) != (table.get(parent) if parent else None)
    }


def _default_for(prefix: Prefix) -> Prefix:
    return Prefix(bytes(len(prefix.network)), 0)
