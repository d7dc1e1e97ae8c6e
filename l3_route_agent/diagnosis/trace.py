"""Follows a connection's first packet, and its reply, through one namespace."""

from collections.abc import Mapping

from l3_route_agent.diagnosis.firewall import Crossing
from l3_route_agent.diagnosis.links import Links
from l3_route_agent.diagnosis.steps import Dropped, Kernel, Passage, Trace
from l3_route_agent.model import faults, ip, marks, names, nat, reach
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
from l3_route_agent.plan import groups, owners, ports
from l3_route_agent.plan.ports import port_fault

_METADATA = tuple(map(ip.parse_address, ("169.254.169.254", "fe80::a9fe:a9fe")))


class Tracer:
    def __init__(
        self,
        desired: Desired,
        observed: Observed,
        rows: Mapping[str, BridgePort],
        kernel: Kernel,
    ) -> None:
        self.desired = owners.in_role(desired, observed)
        self._observed = observed
        self._rows = rows
        self._kernel = kernel
        self._links = Links(self.desired, kernel)
        self._ports = {port.device: port for port in desired.router.ports}
        self._wired = ports.wired_devices(observed, rows)
        floating = desired.router.floating_addresses.values()
        self._floating = set(floating if desired.elements else ())
        self._sets: Elements = {name: {} for name in Set}
        if observed.armed and observed.elements:
            self._sets = observed.elements

    def trace(self, packet: Packet, ingress: str | None = None) -> Trace:
        trace = Trace()
        with trace.until_dropped():
            self._follow(packet, ingress, trace)
        return trace

    def trace_reply(self, passage: Passage, trace: Trace) -> Leg:
        """conntrack undoes the request's NAT. Returns the leg by which it leaves."""
        ingress = passage.egress or None
        arriving, leaving = _turned(passage.leaving), _turned(passage.arriving)
        back = self._sets[Set.GATEWAY_PINS].get(passage.ingress, 0) & marks.BACK
        routed = arriving._replace(
            destination=passage.arriving.source, mark=back and back | marks.PINNED
        )
        if ingress:
            self._links.check_unclaimed(ingress, arriving.destination)
            self._filter("PREROUTING", Crossing(arriving, ingress, "", True), trace)
        way = self._kernel.look_up(routed, ingress)
        if way.refusal:
            raise Dropped(self._why_unrouted(routed, way.refusal))
        if way.leg is None:
            raise Dropped(f"the router itself has {ip.show(routed.destination)}")
        egress = way.leg.device
        trace.note("route", f"{way.prefix} on {egress}")
        if ingress:
            self._filter("FORWARD", Crossing(routed, ingress, egress, True), trace)
        self._check_return(passage, way, trace)
        self._working_port(egress)
        self._links.check_next(self._legs(way, routed), leaving.destination, trace)
        return way.leg

    def _follow(self, packet: Packet, ingress: str | None, trace: Trace) -> None:
        note = trace.note
        if self.desired.standby:
            raise Dropped("this node is the router's standby; trace on the active one")
        ingress = ingress or self._ingress(packet)
        note("ingress", self._working_port(ingress))
        self._check_reception(packet, ingress)
        self._links.check_unclaimed(ingress, packet.destination)
        if fault := self._netfilter_fault():
            observed = self._observed
            trace.is_unsound = bool(observed.elements and not observed.rules_intact)
            (trace.doubt if trace.is_unsound else note)("netfilter", fault)
        for table in self._kernel.other_tables():
            trace.doubt("firewall", f"the nftables table {table} may drop it")
        self._filter("PREROUTING", Crossing(packet, ingress, "", False), trace)
        is_http = (packet.protocol, packet.port) == (6, 80)
        if (
            is_http
            and packet.destination in _METADATA
            and ingress.startswith(names.INTERNAL_PREFIX)
        ):
            trace.doubt(
                "metadata", "redirected to the metadata proxy if that is enabled"
            )
            return
        translated = self._dnat(packet, ingress)
        was_floating = translated != packet
        note("DNAT", self._word_dnat(packet, translated))

        if not (was_floating or names.is_way_out(ingress)):
            mark = self._sets[Set.FLOATING_PINS].get(packet.source, 0)
            translated = translated._replace(mark=mark)
        way = self._kernel.look_up(translated, ingress)
        if way.refusal:
            raise Dropped(self._why_unrouted(translated, way.refusal))
        if way.leg is None:
            if self._is_forwarded(packet):
                if packet.port:
                    raise Dropped("the floating IP has no forward for that port")
            elif packet.destination in self._floating:
                raise Dropped(
                    "the floating IP has no NAT, so the router takes the packet"
                )
            self._filter("INPUT", Crossing(translated, ingress, "", False), trace)
            note("delivered", "to the router itself")
            trace.passage = Passage(ingress, packet, translated, "", translated)
            return
        egress, legs = way.leg.device, self._legs(way, translated)
        note("route", f"{way.prefix} on {egress}")
        self._check_forwarding(translated)
        self._check_exit(translated.destination, egress, was_floating)
        is_transit = names.is_way_out(ingress) and names.is_way_out(egress)
        if is_transit and self.desired.router.other_gateways and not was_floating:
            raise Dropped("a router with several gateways is no way between them")
        note("nexthop", self._links.word(legs, translated.destination))
        self._filter("FORWARD", Crossing(translated, ingress, egress, False), trace)
        note("scope", self._scope(packet, ingress, egress))
        leaving = translated._replace(
            source=self._snat(packet, ingress, egress, was_floating)
        )
        note("SNAT", _translation(packet.source, leaving.source))
        for limit in self._limits(packet, ingress, leaving, egress):
            note("limit", f"{limit.direction}: {limit.terms}")
        note("egress", self._working_port(egress))
        self._links.check_next(legs, translated.destination, trace)
        trace.packet, trace.leg = leaving, way.leg
        trace.passage = Passage(ingress, packet, translated, egress, leaving)

    def _ingress(self, packet: Packet) -> str:
        """Where Neutron puts the source; else, where a route leads to it."""
        router, source = self.desired.router, packet.source
        owner = reach.gateway_with(router, packet.destination) or router.gateway
        for port in filter(None, (*router.interfaces, owner, *router.gateways)):
            if any(ip.contains(ip.prefix_of(*f), source) for f in port.fixed_ips):
                if port.device not in self._ports:
                    raise Dropped(f"the port {port.device} is disabled in Neutron")
                return port.device
        prefix, back, _ = self._kernel.look_up(Packet(b"", source), None)
        # A tenant's default route does not move the outside world behind its nexthop.
        is_guess = (
            prefix and not prefix.length and reach.is_ours(router, packet.destination)
        )
        is_inner = (
            back and back.device in self._ports and not names.is_way_out(back.device)
        )
        if back and is_inner and not (is_guess and owner):
            return back.device
        if owner:
            return owner.device
        raise Dropped(f"no port of the router leads to the source, {ip.show(source)}")

    def _filter(self, chain: str, crossing: Crossing, trace: Trace) -> None:
        firewall = self._kernel.firewall(ip.version(crossing.packet.source))
        for rule, is_certain in firewall.suspects(chain, crossing):
            if is_certain:
                raise Dropped(f"by the iptables rule {rule}")
            trace.doubt("firewall", f"this iptables rule may drop it: {rule}")

    def _check_return(self, passage: Passage, way: Way, trace: Trace) -> None:
        assert way.leg
        came_from_outside = names.is_way_out(passage.ingress)
        goes_outside = names.is_way_out(way.leg.device)
        if came_from_outside and not goes_outside:
            trace.doubt(
                "detour",
                f"the request came by {passage.ingress}, but the route for "
                f"{way.prefix} sends the reply inside",
            )
        is_hidden = passage.egress in self._sets[Set.HIDDEN_PORTS]
        is_bare = passage.routed.destination == passage.arriving.destination
        is_leak = goes_outside and not came_from_outside and is_bare
        if is_leak and is_hidden and ip.version(passage.arriving.source) == 4:
            raise Dropped("it would leave with an address that SNAT should hide")

    def _working_port(self, device: str) -> str:
        if device not in self.desired.devices:
            return f"{device}, which is not a Neutron port of this router"
        if fault := port_fault(device, self._observed, self._rows):
            raise Dropped(f"the port {device} {fault}")
        if names.is_pair_end(device):
            return device
        if not self._ports[device].enabled:
            raise Dropped(f"the port {device} is disabled in Neutron")
        if device not in self._wired:
            raise Dropped(f"the port {device} is not wired: see the L2 agent")
        if fault := faults.vlan_fault(faults.row_of(device, self._rows)):
            raise Dropped(f"the port {device} {fault}")
        return device

    def _check_reception(self, packet: Packet, ingress: str) -> None:
        """A sender must be able to find the router."""
        if (port := self._ports.get(ingress)) is None:
            return
        for fixed in port.fixed_ips:
            address = Address(ingress, *fixed)
            on_its_subnet = ip.contains(ip.prefix_of(*fixed), packet.source)
            inside = ingress.startswith(names.INTERNAL_PREFIX)
            if inside and on_its_subnet and address not in self._observed.addresses:
                raise Dropped(f"the {address}, the sender's gateway, is missing")
        if self._observed.links[ingress].mac != port.mac:
            raise Dropped(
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
            raise Dropped(f"the floating IP is not on {ingress}, so nobody answers ARP")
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
            raise Dropped(self._why_unrouted(packet, ""))

    def _check_exit(self, destination: bytes, egress: str, was_floating: bool) -> None:
        guarded = self.desired.elements and self._observed.armed
        if not (guarded and names.is_way_out(egress)):
            return
        if destination in self._sets[Set.ROUTED_OUTSIDE]:
            return
        if was_floating:
            raise Dropped(
                f"no interface or extra route leads to {ip.show(destination)}"
            )
        if destination == reach.METADATA:
            raise Dropped("only an extra route may send metadata requests outside")

    def _legs(self, way: Way, packet: Packet) -> list[Leg]:
        """All legs in use: the kernel may hash a real packet with OVS's own hash."""
        assert way.leg
        observed, legs = self._observed, [way.leg]
        route = next((r for r in observed.routes if r[:2] == way.prefix), None)
        found = groups.legs_in_use(route, observed.nexthops, observed.groups)
        is_chosen = packet.mark and self.desired.router.other_gateways
        return sorted(found) if way.leg in found and not is_chosen else legs

    def _mark(self, packet: Packet, ingress: str) -> int:
        own = self._sets[Set.PORT_SCOPE].get((ip.version(packet.source), ingress), 0)
        crossing = {} if self._is_inside(ingress) else self._sets[Set.CROSSING_FLOATING]
        mark: int = crossing.get(packet.destination) or own
        return mark

    def _scope(self, packet: Packet, ingress: str, egress: str) -> str:
        sets, version = self._sets, ip.version(packet.source)
        if (version, egress, self._mark(packet, ingress)) in sets[Set.ALLOWED_EXITS]:
            return "allowed: the same address scope, or a floating IP into it"
        if (egress, packet.source) in sets[Set.CROSSING_EXITS] or (
            packet.source in sets[Set.CROSSING_FIXED]
            and egress in sets[Set.OUTER_PORTS]
        ):
            return "allowed: the source has a floating IP"
        if self._is_forwarded(packet):
            return "allowed: a port forward may lead into any scope"
        if (version, egress) in sets[Set.GUARDED_EXITS]:
            raise Dropped(f"{ingress} and {egress} are in different address scopes")
        return f"allowed: any scope may leave by {egress}"

    def _snat(
        self, packet: Packet, ingress: str, egress: str, was_floating: bool
    ) -> bytes:
        sets, source = self._sets, packet.source
        outward = names.is_way_out(egress)
        if ip.version(source) == 6 or not (outward or was_floating):
            return source
        translation: bytes | None = sets[Set.FIXED_TO_FLOATING].get(source)
        if outward and self.desired.router.other_gateways:
            is_routed = (egress, self._mark(packet, ingress)) in sets[Set.ROUTED_EXITS]
            translation = sets[Set.FLOATING_SOURCES].get((egress, source)) or (
                source if is_routed else sets[Set.GATEWAY_SOURCES].get(egress)
            )
        elif translation is None and outward:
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


def _turned(packet: Packet) -> Packet:
    source, destination, protocol, source_port, port, _ = packet
    return Packet(destination, source, protocol, port, source_port)
