"""Follows a new connection's first packet through what the kernel holds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from l3_route_agent.model import ip, names, nat, reach
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.kernel import (
    EGRESS,
    INGRESS,
    Address,
    BridgePort,
    Elements,
    Leg,
    Limit,
    Observed,
    Packet,
    Way,
)
from l3_route_agent.model.nat import Set
from l3_route_agent.plan import owners, ports
from l3_route_agent.plan.ports import port_fault

_METADATA = tuple(map(ip.parse_address, ("169.254.169.254", "fe80::a9fe:a9fe")))

# The kernel's way for a packet that arrives on a device, or that it sends itself.
LookUp = Callable[[Packet, str | None], Way]


class Step(NamedTuple):
    name: str
    result: str


class _Dropped(Exception):
    pass


@dataclass
class Trace:
    steps: list[Step] = field(default_factory=list)
    # The packet as it leaves, and by which leg; None if it does not.
    packet: Packet | None = None
    leg: Leg | None = None
    dropped: bool = False
    # The verdict rests on something that may not hold.
    uncertain: bool = False


class Tracer:
    def __init__(
        self,
        desired: Desired,
        observed: Observed,
        rows: Mapping[str, BridgePort],
        look_up: LookUp,
        nexthop_notes: Mapping[bytes, tuple[bool, str]],
    ) -> None:
        """``nexthop_notes`` says of each nexthop whether it is dead, and what it is."""
        self.desired = owners.in_role(desired, observed)
        self._observed = observed
        self._rows = rows
        self._look_up = look_up
        self._nexthop_notes = nexthop_notes
        self._ports = {port.device: port for port in desired.router.ports}
        self._wired = ports.wired_devices(observed, rows)
        floating = desired.router.floating_addresses.values()
        self._floating = set(floating if desired.elements else ())
        self._sets: Elements = {name: {} for name in Set}
        if observed.armed and observed.elements:
            self._sets = observed.elements

    def trace(self, packet: Packet, ingress: str | None = None) -> Trace:
        trace = Trace()
        try:
            self._follow(packet, ingress, trace)
        except _Dropped as drop:
            trace.steps.append(Step("dropped", str(drop)))
            trace.dropped = True
        return trace

    def _follow(self, packet: Packet, ingress: str | None, trace: Trace) -> None:
        def note(name: str, result: str) -> None:
            trace.steps.append(Step(name, result))

        if self.desired.standby:
            raise _Dropped("this node is the router's standby; trace on the active one")
        ingress = ingress or self._ingress(packet.source)
        note("ingress", self._working_port(ingress))
        self._check_reception(packet, ingress)
        if fault := self._netfilter_fault():
            note("netfilter", fault)
            trace.uncertain = bool(
                self._observed.elements and not self._observed.rules_intact
            )
        is_http = (packet.protocol, packet.port) == (6, 80)
        if (
            is_http
            and packet.destination in _METADATA
            and ingress.startswith(names.INTERNAL_PREFIX)
        ):
            note("metadata", "redirected to the metadata proxy if that is enabled")
            trace.uncertain = True
            return
        translated = self._dnat(packet, ingress)
        was_floating = translated != packet
        note("DNAT", self._word_dnat(packet, translated))

        way = self._look_up(translated, ingress)
        if way.refusal:
            raise _Dropped(self._why_unrouted(translated, way.refusal))
        if way.leg is None:
            if self._is_forwarded(packet):
                if packet.port:
                    raise _Dropped("the floating IP has no forward for that port")
            elif packet.destination in self._floating:
                raise _Dropped(
                    "the floating IP has no NAT, so the router takes the packet"
                )
            note("delivered", "to the router itself")
            return
        egress = way.leg.device
        note("route", f"{way.prefix} on {egress}")
        self._check_forwarding(translated)
        self._check_exit(translated.destination, egress, was_floating)
        note("nexthop", self._nexthops(way, translated, trace))
        note("scope", self._scope(packet, ingress, egress))
        leaving = translated._replace(
            source=self._snat(packet, ingress, egress, was_floating)
        )
        note("SNAT", _translation(packet.source, leaving.source))
        for limit in self._limits(packet, ingress, leaving, egress):
            note("limit", f"{limit.direction}: {limit.terms}")
        note("egress", self._working_port(egress))
        trace.packet, trace.leg = leaving, way.leg

    def _ingress(self, source: bytes) -> str:
        """Where Neutron puts the source; else, where the kernel would answer it."""
        router = self.desired.router
        for port in (*router.interfaces, *filter(None, [router.gateway])):
            if any(ip.contains(ip.prefix_of(*f), source) for f in port.fixed_ips):
                if port.device not in self._ports:
                    raise _Dropped(
                        f"the router's port {port.id} is disabled in Neutron"
                    )
                return port.device
        back = self._look_up(Packet(b"", source), None).leg
        if back and back.device in self._ports:
            return back.device
        if router.gateway:
            return router.gateway.device
        raise _Dropped(f"no port of the router leads to the source, {ip.show(source)}")

    def _working_port(self, device: str) -> str:
        if device not in self.desired.devices:
            return f"{device}, which is not a Neutron port of this router"
        if fault := port_fault(device, self._observed, self._rows):
            raise _Dropped(f"the port {device} {fault}")
        if names.is_pair_end(device):
            return device
        if not self._ports[device].enabled:
            raise _Dropped(f"the port {device} is disabled in Neutron")
        if device not in self._wired:
            raise _Dropped(f"the port {device} is not wired: see the L2 agent")
        return f"{device}, port {self._ports[device].id}"

    def _check_reception(self, packet: Packet, ingress: str) -> None:
        """A sender must be able to find the router."""
        if (port := self._ports.get(ingress)) is None:
            return
        for fixed in port.fixed_ips:
            address = Address(ingress, *fixed)
            on_its_subnet = ip.contains(ip.prefix_of(*fixed), packet.source)
            inside = ingress.startswith(names.INTERNAL_PREFIX)
            if inside and on_its_subnet and address not in self._observed.addresses:
                raise _Dropped(f"the {address}, the sender's gateway, is missing")
        if self._observed.links[ingress].mac != port.mac:
            raise _Dropped(
                f"the port {ingress} does not have its MAC, {port.mac.hex(':')}"
            )

    def _netfilter_fault(self) -> str | None:
        if not self.desired.elements:
            return None
        if self._observed.elements is None:
            return "our nftables table is missing: nothing is translated or guarded"
        if not self._observed.armed:
            return "iptables does not hand all packets to our table; taken as none"
        if not self._observed.rules_intact:
            return "our table's rules have been changed, so what follows may be wrong"
        return None

    def _dnat(self, packet: Packet, ingress: str) -> Packet:
        destination = packet.destination
        if self._is_inside(ingress):
            return packet
        if (
            destination in self._floating
            and ingress.startswith(names.GATEWAY_PREFIX)
            and Address(ingress, destination, 32) not in self._observed.addresses
        ):
            raise _Dropped(
                f"the floating IP is not on {ingress}, so nobody answers ARP"
            )
        fixed, port = nat.forward_target(
            self._sets, destination, packet.protocol, packet.port
        ) or (
            self._sets[Set.FLOATING_TO_FIXED].get(destination, destination),
            packet.port,
        )
        return packet._replace(destination=fixed, port=port)

    def _is_forwarded(self, packet: Packet) -> bool:
        return packet.destination in self._sets[Set.FORWARDED]

    def _word_dnat(self, before: Packet, after: Packet) -> str:
        words = _translation(before.destination, after.destination)
        if before == after or not self._is_forwarded(before):
            return words
        return words + f" port {after.port}" * bool(after.port) + ", by a port forward"

    def _limits(
        self, arriving: Packet, ingress: str, leaving: Packet, egress: str
    ) -> list[Limit]:
        met = (ingress, INGRESS, arriving.destination), (egress, EGRESS, leaving.source)
        return [limit for _, limit in self._observed.limits if limit[:3] in met]

    def _is_inside(self, ingress: str) -> bool:
        """There, a distributed router takes a floating IP for any outside address."""
        return self.desired.distributed and not names.is_pair_end(ingress)

    def _why_unrouted(self, packet: Packet, refusal: str) -> str:
        is_v4 = ip.version(packet.destination) == 4
        switch = "ipv4/ip_forward" if is_v4 else "ipv6/conf/all/forwarding"
        if self._observed.sysctls.get(switch) == 0:
            return f"forwarding is off (sysctl net/{switch})"
        table = ip.PrefixTable(
            (route.prefix, route) for route in reversed(self._observed.routes)
        )
        route = table.get(packet.destination)
        if route and not (route.legs or route.group):
            return f"the route for {route.prefix} is closed: {refusal}"
        return f"no usable route to {ip.show(packet.destination)}: {refusal}"

    def _check_forwarding(self, packet: Packet) -> None:
        """Unlike an IPv4 look-up, an IPv6 one succeeds with forwarding off."""
        switch = self._observed.sysctls.get("ipv6/conf/all/forwarding")
        if ip.version(packet.destination) == 6 and switch == 0:
            raise _Dropped(self._why_unrouted(packet, ""))

    def _check_exit(self, destination: bytes, egress: str, was_floating: bool) -> None:
        guarded = self.desired.elements and self._observed.armed
        if not (guarded and names.is_way_out(egress)):
            return
        if destination in self._sets[Set.ROUTED_OUTSIDE]:
            return
        if was_floating:
            raise _Dropped(
                f"no interface or extra route leads to {ip.show(destination)}"
            )
        if destination == reach.METADATA:
            raise _Dropped("only an extra route may send metadata requests outside")

    def _nexthops(self, way: Way, packet: Packet, trace: Trace) -> str:
        """All legs in use: the kernel may hash a real packet with OVS's own hash."""
        assert way.leg
        observed, legs = self._observed, [way.leg]
        route = next((r for r in observed.routes if r[:2] == way.prefix), None)
        if route and route.group in observed.groups:
            members = observed.groups[route.group].weights
            legs = sorted(filter(None, map(observed.nexthops.get, members))) or legs
        elif route and len(route.legs) > 1:
            legs = list(route.legs)
        described = []
        for leg in legs:
            address = leg.nexthop or packet.destination
            dead, what = self._nexthop_notes.get(address, (False, ""))
            # It may forward all the same.
            trace.uncertain |= dead
            notes = what, "" if leg.nexthop else "on-link", "answers no probe" * dead
            described.append(", ".join(filter(None, (ip.show(address), *notes))))
        return described[0] if len(legs) == 1 else "one of: " + "; or ".join(described)

    def _mark(self, packet: Packet, ingress: str) -> int:
        own = self._sets[Set.PORT_SCOPE].get((ip.version(packet.source), ingress), 0)
        crossing = {} if self._is_inside(ingress) else self._sets[Set.CROSSING_FLOATING]
        mark: int = crossing.get(packet.destination) or own
        return mark

    def _scope(self, packet: Packet, ingress: str, egress: str) -> str:
        sets, version = self._sets, ip.version(packet.source)
        if (version, egress, self._mark(packet, ingress)) in sets[Set.ALLOWED_EXITS]:
            return "allowed: the same address scope, or a floating IP into it"
        if (
            packet.source in sets[Set.CROSSING_FIXED]
            and egress in sets[Set.OUTER_PORTS]
        ):
            return "allowed: the source has a floating IP"
        if self._is_forwarded(packet):
            return "allowed: a port forward may lead into any scope"
        if (version, egress) in sets[Set.GUARDED_EXITS]:
            raise _Dropped(f"{ingress} and {egress} are in different address scopes")
        return f"allowed: any scope may leave by {egress}"

    def _snat(
        self, packet: Packet, ingress: str, egress: str, was_floating: bool
    ) -> bytes:
        sets, source = self._sets, packet.source
        outward = names.is_way_out(egress)
        if ip.version(source) == 6 or not (outward or was_floating):
            return source
        translation: bytes | None = sets[Set.FIXED_TO_FLOATING].get(source)
        if translation is None and outward:
            if self._mark(packet, ingress) in sets[Set.ROUTED_SCOPE]:
                return source
            translation = sets[Set.GATEWAY_SOURCE].get(4)
        if (
            translation is None
            and was_floating
            and not ingress.startswith(names.GATEWAY_PREFIX)
        ):
            translation = sets[Set.HAIRPIN_SOURCE].get(4)
        return translation or source


def _translation(before: bytes, after: bytes) -> str:
    return "none" if before == after else f"{ip.show(before)} becomes {ip.show(after)}"
