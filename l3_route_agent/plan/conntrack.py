"""Which tracked connections now leak, cannot work, or are forbidden."""

from collections.abc import Callable, Container, Iterable
from typing import NamedTuple

from l3_route_agent.model import ip, marks, names, nat
from l3_route_agent.model.checks import Target
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.ip import Prefix
from l3_route_agent.model.kernel import Address, Elements, Leg
from l3_route_agent.model.nat import Set
from l3_route_agent.plan.turns import Turn

_SCOPE_SETS = (
    Set.PORT_SCOPE,
    Set.GUARDED_EXITS,
    Set.ALLOWED_EXITS,
    Set.OUTER_PORTS,
    Set.CROSSING_FIXED,
)


class Sweep(NamedTuple):
    """Where to look. Connections that involve none of this are never touched."""

    # Outside addresses whose translation changed.
    changed: tuple[bytes, ...] = ()
    # Where translations may have changed without our seeing it.
    doubted: tuple[Prefix, ...] = ()
    # Inside addresses that may have left untranslated until now.
    sources: tuple[Prefix, ...] = ()
    snat_began: bool = False
    turns: tuple[tuple[Prefix, int], ...] = ()
    # What may cross between address scopes has changed.
    rescoped: bool = False
    # Prefixes that no longer leave by a gateway, since that or their nexthop is dead.
    stranded: tuple[tuple[str, Prefix], ...] = ()

    def __bool__(self) -> bool:
        return any(iter(self))

    def suspects(self) -> list[tuple[str, bytes]] | None:
        """Fields of a connection, with values. A stale one has one of these.

        None if no list of addresses says which may be stale.
        """
        is_wide = any(length < 32 for _, length in self.sources)
        if is_wide or self._replace(changed=(), sources=()):
            return None
        return [
            *(("destination", each) for each in self.changed),
            *(("new_source", each) for each in self.changed),
            *(("source", address) for address, _ in self.sources),
        ]

    def merged(self, other: "Sweep") -> "Sweep":
        turns = dict(self.turns)
        turns |= {p: turn or turns.get(p, turn) for p, turn in other.turns}
        return Sweep(
            tuple({*self.changed, *other.changed}),
            tuple({*self.doubted, *other.doubted}),
            tuple({*self.sources, *other.sources}),
            self.snat_began or other.snat_began,
            tuple(turns.items()),
            self.rescoped or other.rescoped,
            tuple({*self.stranded, *other.stranded}),
        )


class Connection(NamedTuple):
    """An IPv4 conntrack entry: as its first packet arrived, and as it left."""

    source: bytes
    destination: bytes
    new_source: bytes
    new_destination: bytes
    answered: bool
    mark: int
    # A helper, such as FTP's, foresaw it.
    expected: bool = False
    protocol: int = 0
    # Of the destination. 0 in a protocol that has none.
    port: int = 0
    new_port: int = 0


class Exemption(NamedTuple):
    """Another extension may keep packets between these from SNAT."""

    sources: Prefix
    destinations: Prefix


def sweep_for_table(before: Elements, after: Elements) -> Sweep:
    changed = nat.addresses_in(
        element
        for name in (Set.FLOATING_TO_FIXED, *nat.FORWARD_SETS)
        for element in before[name].items() ^ after[name].items()
    )
    for name in (Set.GATEWAY_SOURCE, Set.GATEWAY_SOURCES, Set.HAIRPIN_SOURCE):
        changed.update(a for _, a in before[name].items() - after[name].items())
    sources = after[Set.FIXED_TO_FLOATING].keys() - before[Set.FIXED_TO_FLOATING].keys()
    # For all ports, or for one that has left the external network's scope.
    snat_began = bool(after[Set.GATEWAY_SOURCE]) and (
        not before[Set.GATEWAY_SOURCE]
        or not _routed_ports(before) & after[Set.PORT_SCOPE].keys()
        <= _routed_ports(after)
    )
    return Sweep(
        changed=tuple(changed),
        sources=(ip.DEFAULT_V4,) if snat_began else tuple(map(ip.host_prefix, sources)),
        snat_began=snat_began,
        rescoped=_has_scopes(after) and any(before[s] != after[s] for s in _SCOPE_SETS),
    )


def sweep_for_routes(turns: dict[Prefix, Turn], desired: Desired) -> Sweep:
    """With several scopes, any new route may lead a connection into another."""
    plain = tuple((prefix, int(turn)) for prefix, turn in turns.items())
    return Sweep(
        turns=plain if desired.way_out else (), rescoped=_has_scopes(desired.elements)
    )


def sweep_for_dead(abandoned: Container[Target], desired: Desired) -> Sweep:
    """A connection that has one gateway's address cannot go on by another."""
    rivals = desired.selection.rivals if desired.router.other_gateways else {}
    stranded = {
        (each.device, prefix)
        for prefix, targets in rivals.items()
        for each in targets
        if each in abandoned
        and names.is_way_out(each.device)
        and len(each.nexthop) == 4
    }
    stranded.update(
        (port.device, ip.DEFAULT_V4)
        for port in (desired.router.gateways if rivals else ())
        if Leg(port.device) in abandoned
    )
    return Sweep(stranded=tuple(stranded))


def _has_scopes(elements: Elements) -> bool:
    scopes = {m for (version, _), m in elements[Set.PORT_SCOPE].items() if version == 4}
    return len(scopes) > 1


def _routed_ports(elements: Elements) -> set[tuple[int, str]]:
    routed = elements[Set.ROUTED_SCOPE]
    return {port for port, mark in elements[Set.PORT_SCOPE].items() if mark in routed}


def sweep_for_removal(addresses: Iterable[Address]) -> Sweep:
    return Sweep(changed=tuple(a.address for a in addresses if len(a.address) == 4))


def sweep_for_forwards(desired: Desired) -> Sweep:
    return Sweep(doubted=tuple(map(ip.host_prefix, desired.elements[Set.FORWARDED])))


def full_sweep(desired: Desired) -> Sweep:
    """For when the past is unknown: a restart, a takeover, or lost rules."""
    doubted = list(map(ip.host_prefix, desired.router.floating_addresses.values()))
    for gateway in desired.ways_out:
        doubted += (ip.prefix_of(*fixed) for fixed in gateway.fixed_ips)
        doubted += gateway.other_prefixes
    rescoped = _has_scopes(desired.elements)
    return Sweep(doubted=tuple(doubted), sources=(ip.DEFAULT_V4,), rescoped=rescoped)


class Judge:
    """Holds a connection against the translations now in force."""

    def __init__(
        self,
        sweep: Sweep,
        elements: Elements,
        local: Container[bytes],
        device_toward: Callable[[bytes], str],
        exemptions: Callable[[], Iterable[Exemption]],
    ) -> None:
        """``device_toward`` answers with nothing where there is no route."""
        self._exemptions = exemptions
        self._changed = frozenset(sweep.changed)
        self._doubted = ip.PrefixTable((prefix, True) for prefix in sweep.doubted)
        self._sources = ip.PrefixTable((prefix, True) for prefix in sweep.sources)
        self._snat_began = sweep.snat_began
        self._fixed_of = elements[Set.FLOATING_TO_FIXED]
        self._floating_of = elements[Set.FIXED_TO_FLOATING]
        # The device of each source address, if the router has several gateways.
        self._owners = {a: d for d, a in elements[Set.GATEWAY_SOURCES].items()}
        self._gateways = {*elements[Set.HAIRPIN_SOURCE].values(), *self._owners}
        self._owners |= {a: d for (d, _), a in elements[Set.FLOATING_SOURCES].items()}
        self._stranded = {
            device: ip.PrefixTable((p, True) for d, p in sweep.stranded if d == device)
            for device in {device for device, _ in sweep.stranded}
        }
        self._ways_out = [
            device
            for version, device in elements[Set.PORT_SCOPE]
            if version == 4 and names.is_way_out(device)
        ]
        self._snat = bool(elements[Set.GATEWAY_SOURCE])
        self._routed_scope = elements[Set.ROUTED_SCOPE]
        self._local = local
        self._device_toward = device_toward
        self._forwarded = elements[Set.FORWARDED]
        self._turns = ip.PrefixTable(sweep.turns)
        self._rescoped = sweep.rescoped
        self._elements = elements

    def is_stale(self, connection: Connection) -> bool:
        if self._has_wrong_destination(connection) or self._is_stranded(connection):
            return True
        if connection.new_source != connection.source:
            return self._has_wrong_source(connection) or self._turned_in(connection)
        return connection.source not in self._local and (
            self._lacks_source(connection)
            or self._turned_out(connection)
            or (self._rescoped and self._is_forbidden(connection))
        )

    def _is_stranded(self, connection: Connection) -> bool:
        source, far = connection.source, connection.new_destination
        dead = {device for device, table in self._stranded.items() if table.get(far)}
        if not dead or source in self._local:
            return False
        egress = self._device_toward(far)
        if egress in dead or not names.is_way_out(egress):
            return False
        if connection.new_source != source:
            return self._owners.get(connection.new_source) in dead
        # It needed no SNAT on the dead gateway, and does on this one.
        sets = self._elements
        scope = sets[Set.PORT_SCOPE].get((4, self._device_toward(source)))
        routed = {device for device, mark in sets[Set.ROUTED_EXITS] if mark == scope}
        return egress not in routed and not routed.isdisjoint(dead)

    def _has_wrong_destination(self, connection: Connection) -> bool:
        outside = connection.destination
        if outside in self._fixed_of:
            wrong = self._fixed_of[outside] != connection.new_destination
            return wrong and self._in_question(outside)
        if outside in self._forwarded:
            return self._in_question(outside) and self._misses_forward(connection)
        translated = connection.new_destination != outside
        return (
            translated and outside not in self._gateways and self._is_retired(outside)
        )

    def _misses_forward(self, connection: Connection) -> bool:
        """A helper may lead a port that has no forward to a VM, as FTP's does."""
        if connection.expected:
            return False
        asked = connection.destination, connection.port
        target = nat.forward_target(
            self._elements, asked[0], connection.protocol, asked[1]
        )
        return (target or asked) != (connection.new_destination, connection.new_port)

    def _has_wrong_source(self, connection: Connection) -> bool:
        outside = connection.new_source
        if outside in self._fixed_of:
            wrong = self._fixed_of[outside] != connection.source
            return wrong and self._in_question(outside)
        if outside in self._forwarded:
            return self._in_question(outside) and not connection.expected
        if outside in self._gateways:
            # A VM that gains a floating IP keeps these: they still work.
            hairpin = connection.new_destination != connection.destination
            return not (self._snat or hairpin) and self._in_question(outside)
        return self._is_retired(outside)

    def _lacks_source(self, connection: Connection) -> bool:
        source = connection.source
        if not self._sources.get(source):
            return False
        hidden = self._is_hidden(source, connection)
        # With no SNAT, the upstream has routed an answered one back.
        if not (hidden or (source in self._floating_of and not connection.answered)):
            return False
        # An answered one may be in a tunnel. If not, it began on a route that is gone.
        return names.is_way_out(self._device_toward(connection.new_destination)) and (
            not connection.answered
            or self._snat_began
            or not self._is_exempt(connection)
        )

    def _is_exempt(self, connection: Connection) -> bool:
        return any(
            ip.contains(sources, connection.source)
            and ip.contains(destinations, connection.new_destination)
            for sources, destinations in self._exemptions()
        )

    def _turned_in(self, connection: Connection) -> bool:
        """It was translated for the outside, and no longer goes there."""
        return (
            connection.new_destination == connection.destination
            and self._turns.get(connection.destination) == Turn.INWARD
        )

    def _turned_out(self, connection: Connection) -> bool:
        """Either direction of it now leaves with a private source."""
        ends = [(connection.source, connection.new_destination)]
        if connection.new_destination == connection.destination:
            ends.append((connection.destination, connection.source))
        return any(
            self._turns.get(far) == Turn.OUTWARD
            and near not in self._local
            and far not in self._local
            and (near in self._floating_of or self._is_hidden(near, connection))
            for near, far in ends
        )

    def _is_hidden(self, address: bytes, connection: Connection) -> bool:
        """Whether SNAT is meant for it. A stored mark may be of an older numbering."""
        if not (self._snat and self._routed_scope):
            return self._snat
        device = self._device_toward(address)
        mark = self._elements[Set.PORT_SCOPE].get((4, device), connection.mark)
        return mark & marks.SCOPE not in self._routed_scope

    def _is_forbidden(self, connection: Connection) -> bool:
        """The guard stops only its original direction. Replies would go on."""
        source, destination, _, new_destination, *_ = connection
        if connection.expected or new_destination in self._local:
            return False
        if destination in self._forwarded:
            return False
        return not any(
            self._may_cross(connection, ingress, egress)
            for egress in self._devices_toward(new_destination)
            for ingress in self._devices_toward(source)
        )

    def _devices_toward(self, address: bytes) -> list[str]:
        """A connection may be pinned to any gateway."""
        device = self._device_toward(address)
        return self._ways_out if device in self._ways_out else [device]

    def _may_cross(self, connection: Connection, ingress: str, egress: str) -> bool:
        sets, source = self._elements, connection.source
        if (4, egress) not in sets[Set.GUARDED_EXITS] or names.is_pair_end(egress):
            return True
        if source in sets[Set.CROSSING_FIXED] and egress in sets[Set.OUTER_PORTS]:
            return True
        mark = sets[Set.CROSSING_FLOATING].get(connection.destination)
        mark = mark or sets[Set.PORT_SCOPE].get((4, ingress))
        return not mark or (4, egress, mark) in sets[Set.ALLOWED_EXITS]

    def _in_question(self, address: bytes) -> bool:
        return address in self._changed or bool(self._doubted.get(address))

    def _is_retired(self, address: bytes) -> bool:
        # An address that is still here, and not in our maps, is another extension's.
        return address in self._changed or (
            address not in self._local and bool(self._doubted.get(address))
        )
