"""Which tracked connections hold a translation that is no longer right."""

from collections.abc import Callable, Container, Iterable
from typing import NamedTuple

from l3_route_agent.model import ip
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.ip import Prefix
from l3_route_agent.model.kernel import Address, Elements
from l3_route_agent.model.nat import SCOPE_MASK, Set


class Sweep(NamedTuple):
    """Where to look. Connections that involve none of this are never touched."""

    # Outside addresses whose translation changed.
    changed: tuple[bytes, ...] = ()
    # Where translations may have changed without our seeing it.
    doubted: tuple[Prefix, ...] = ()
    # Inside addresses that may have left untranslated until now.
    sources: tuple[Prefix, ...] = ()
    snat_began: bool = False

    def __bool__(self) -> bool:
        return any(iter(self))

    def merged(self, other: "Sweep") -> "Sweep":
        return Sweep(
            tuple({*self.changed, *other.changed}),
            tuple({*self.doubted, *other.doubted}),
            tuple({*self.sources, *other.sources}),
            self.snat_began or other.snat_began,
        )


class Connection(NamedTuple):
    """An IPv4 conntrack entry: as its first packet arrived, and as it left."""

    source: bytes
    destination: bytes
    new_source: bytes
    new_destination: bytes
    answered: bool
    mark: int


def sweep_for_table(before: Elements, after: Elements) -> Sweep:
    floating = (
        before[Set.FLOATING_TO_FIXED].items() ^ after[Set.FLOATING_TO_FIXED].items()
    )
    changed = {address for address, _ in floating}
    for name in (Set.GATEWAY_SOURCE, Set.HAIRPIN_SOURCE):
        changed.update(a for _, a in before[name].items() - after[name].items())
    sources = after[Set.FIXED_TO_FLOATING].keys() - before[Set.FIXED_TO_FLOATING].keys()
    snat_began = bool(after[Set.GATEWAY_SOURCE]) and not before[Set.GATEWAY_SOURCE]
    return Sweep(
        changed=tuple(changed),
        sources=(ip.DEFAULT_V4,) if snat_began else tuple(map(ip.host_prefix, sources)),
        snat_began=snat_began,
    )


def sweep_for_removal(addresses: Iterable[Address]) -> Sweep:
    return Sweep(changed=tuple(a.address for a in addresses if len(a.address) == 4))


def full_sweep(desired: Desired) -> Sweep:
    """For when the past is unknown: a restart, a takeover, or lost rules."""
    doubted = [ip.host_prefix(each.address) for each in desired.router.floating_ips]
    if gateway := desired.way_out:
        doubted += (ip.prefix_of(*fixed) for fixed in gateway.fixed_ips)
        doubted += gateway.other_prefixes
    return Sweep(doubted=tuple(doubted), sources=(ip.DEFAULT_V4,))


class Judge:
    """Holds a connection against the translations now in force."""

    def __init__(
        self,
        sweep: Sweep,
        elements: Elements,
        local: Container[bytes],
        leaves_by_gateway: Callable[[bytes], bool],
    ) -> None:
        self._changed = frozenset(sweep.changed)
        self._doubted = ip.PrefixTable((prefix, True) for prefix in sweep.doubted)
        self._sources = ip.PrefixTable((prefix, True) for prefix in sweep.sources)
        self._snat_began = sweep.snat_began
        self._fixed_of = elements[Set.FLOATING_TO_FIXED]
        self._floating_of = elements[Set.FIXED_TO_FLOATING]
        self._gateway = elements[Set.HAIRPIN_SOURCE].get(4)
        self._snat = bool(elements[Set.GATEWAY_SOURCE])
        self._routed_scope = elements[Set.ROUTED_SCOPE]
        self._local = local
        self._leaves_by_gateway = leaves_by_gateway

    def is_stale(self, connection: Connection) -> bool:
        if self._has_wrong_destination(connection):
            return True
        if connection.new_source != connection.source:
            return self._has_wrong_source(connection)
        return self._lacks_source(connection)

    def _has_wrong_destination(self, connection: Connection) -> bool:
        outside = connection.destination
        if outside in self._fixed_of:
            wrong = self._fixed_of[outside] != connection.new_destination
            return wrong and self._in_question(outside)
        translated = connection.new_destination != outside
        return translated and outside != self._gateway and self._is_retired(outside)

    def _has_wrong_source(self, connection: Connection) -> bool:
        outside = connection.new_source
        if outside in self._fixed_of:
            wrong = self._fixed_of[outside] != connection.source
            return wrong and self._in_question(outside)
        if outside == self._gateway:
            # A VM that gains a floating IP keeps these: they still work.
            hairpin = connection.new_destination != connection.destination
            return not (self._snat or hairpin) and self._in_question(outside)
        return self._is_retired(outside)

    def _lacks_source(self, connection: Connection) -> bool:
        source = connection.source
        has_floating_ip = source in self._floating_of
        hidden = self._snat and connection.mark & SCOPE_MASK not in self._routed_scope
        return bool(
            (has_floating_ip or hidden)
            and (not connection.answered or (hidden and self._snat_began))
            and source not in self._local
            and self._sources.get(source)
            and self._leaves_by_gateway(connection.new_destination)
        )

    def _in_question(self, address: bytes) -> bool:
        return address in self._changed or bool(self._doubted.get(address))

    def _is_retired(self, address: bytes) -> bool:
        # An address that is still here, and not in our maps, is another extension's.
        return address in self._changed or (
            address not in self._local and bool(self._doubted.get(address))
        )
