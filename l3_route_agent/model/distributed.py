"""A distributed router's three namespaces, each as desired state.

The snat namespace is a legacy or HA router on other ports. The qrouter namespace routes
between subnets, and sends the rest there, or through a veth pair to the fip namespace.
"""

import dataclasses
import zlib
from collections.abc import Container, Iterator

from l3_route_agent.model import division, ip, limits, names, nat, routes
from l3_route_agent.model.desired import Desired, desire
from l3_route_agent.model.kernel import (
    PROTOCOL_BOOT,
    PROTOCOL_KERNEL,
    Address,
    Leg,
    Route,
    Rule,
)
from l3_route_agent.model.placement import NodeFacts, Placement
from l3_route_agent.model.policy import (
    FAST_EXIT_PRIORITY,
    FLOATING_PRIORITIES,
    FLOATING_TABLE,
    Policy,
    VethPair,
)
from l3_route_agent.model.router import FixedIp, Port, Router, Settings

_PAIR_LENGTH = 31
_FOLD = 0x3FFF_FFFF


def desire_distributed(
    router: Router, placement: Placement, facts: NodeFacts, settings: Settings
) -> tuple[Desired, ...]:
    """The qrouter namespace comes first."""
    layout = _Layout(router, placement, facts, settings)
    parts = [layout.local()]
    if placement.hosts_snat:
        parts.append(layout.snat())
    if placement.agent_port:
        parts.append(layout.share(placement.agent_port))
    return tuple(parts)


class _Layout:
    def __init__(
        self, router: Router, placement: Placement, facts: NodeFacts, settings: Settings
    ) -> None:
        self._router = router
        self._placement = placement
        self._facts = facts
        self._settings = settings
        self._marks = nat.scope_marks(
            dataclasses.replace(router, snat=router.snat and placement.hosts_snat)
        )
        self._interfaces = [port for port in router.interfaces if port.enabled]
        self._outer_nexthops = division.outer_nexthops(router)
        self._floating_ips = [f for f in router.floating_ips if f.id in placement.local]
        inner_end = names.device(names.ROUTER_END_PREFIX, router.id)
        self._inner = Address(inner_end, facts.pair, _PAIR_LENGTH)
        self._outer = Address(
            names.veth_peer(inner_end),
            (int.from_bytes(facts.pair) | 1).to_bytes(4),
            _PAIR_LENGTH,
        )

    def snat(self) -> Desired:
        whole = division.with_floating_ips(self._router, self._placement.centralised)
        router = dataclasses.replace(whole, interfaces=self._placement.snat_ports)
        if not router.gateway:
            router = division.with_routes(router, lambda _: False)
        namespace = names.snat_namespace(router.id)
        desired = desire(router, self._settings, namespace, self._marks)
        return dataclasses.replace(
            desired,
            sysctls=desired.sysctls
            | {"ipv4/ip_nonlocal_bind": 1, "netfilter/nf_conntrack_tcp_loose": 0},
        )

    def local(self) -> Desired:
        whole, outer = self._router, self._outer_nexthops
        router = dataclasses.replace(
            division.with_routes(
                self._with_local_floating_ips(self._placement.local),
                lambda nexthop: nexthop not in outer,
            ),
            gateway=None,
            vrrp=None,
        )
        thrown = division.outer_prefixes(whole, outer)
        router = division.outranked(router, thrown)
        desired = desire(router, self._settings, marks=self._marks)
        way_out = None
        if self._placement.agent_port and whole.gateway:
            way_out = dataclasses.replace(whole.gateway, device=self._inner.device)
        devices = [port.device for port in self._interfaces]
        quiet = (f"ipv4/conf/{each}/send_redirects" for each in ("all", *devices))
        return dataclasses.replace(
            desired,
            sysctls=desired.sysctls | dict.fromkeys(quiet, 0),
            addresses=(*desired.addresses, *([self._inner] if way_out else ())),
            aliases=(),
            elements=nat.distributed_elements(
                router, whole, way_out, self._settings, self._marks
            ),
            way_out=way_out,
            replicated=frozenset(devices),
            limits=limits.limits_on(way_out, router),
            distributed=True,
            policy=self._local_policy(
                way_out, division.throws(thrown, desired.selection)
            ),
        )

    def share(self, port: Port) -> Desired:
        """This router's part of the fip namespace, and the part that all share."""
        local = self._with_local_floating_ips({f.id for f in self._floating_ips})
        outer = self._outer_nexthops
        router = dataclasses.replace(
            division.with_routes(local, lambda nexthop: nexthop in outer),
            gateway=port,
            interfaces=(),
            vrrp=None,
            unusable_floating_ips=(),
            bandwidth_rules=None,
            unusable_rules=(),
        )
        settings = dataclasses.replace(self._settings, ipv6_gateway=None)
        number = _table_number(FixedIp(*self._outer[1:]))
        inward = (Leg(self._outer.device, self._inner.address),)
        prefixes = [ip.host_prefix(each.address) for each in self._floating_ips]
        prefixes += (s.prefix for p in self._fast_exits() for s in p.subnets)
        return Desired(
            namespace=names.floating_namespace(port.network_id or ""),
            router=router,
            settings=settings,
            sysctls=_floating_sysctls(port, settings),
            addresses=(
                *(Address(port.device, *f) for f in port.fixed_ips),
                self._outer,
            ),
            aliases=(),
            selection=routes.Selection({}, {}, routes=routes.direct_routes(router)),
            elements={},
            way_out=port,
            distributed=True,
            policy=Policy(
                veth_pairs=(VethPair(self._outer.device, self._inner.address),),
                rules=(Rule(number, number, bytes(4), 0, self._outer.device),),
                routes=(
                    _connected(self._outer),
                    *(Route(*p, 0, inward) for p in prefixes),
                ),
                tables={number: _table(router, settings, number)},
                proxied=frozenset(
                    Address(port.device, each.address, 32)
                    for each in self._floating_ips
                    if each.id not in self._placement.expected
                ),
            ),
        )

    def _with_local_floating_ips(self, ids: Container[str]) -> Router:
        """Until a VM has arrived, the host that it is leaving speaks for it."""
        router, expected = (
            division.with_floating_ips(self._router, ids),
            self._placement.expected,
        )
        spoken = {
            i: s for i, s in router.reported_statuses.items() if i not in expected
        }
        return dataclasses.replace(
            router, reported_statuses=spoken, unusable_forwards=()
        )

    def _fast_exits(self) -> list[Port]:
        """Their subnets are routable outside. Stock leaves out ports with IPv6."""
        gateway = self._router.gateway
        scope = gateway.scope(4) if gateway and self._placement.agent_port else None
        return [
            port
            for port in self._interfaces
            if scope
            and port.scope(4) == scope
            and all(ip.version(each.prefix.network) == 4 for each in port.subnets)
        ]

    def _local_policy(self, way_out: Port | None, throws: list[Route]) -> Policy:
        fast_exits, facts = {p.id: p for p in self._fast_exits()}, self._facts
        rules, fixed_routes, veth_pairs = [], throws, []
        neighbours = {
            (port.device, address): mac
            for port in self._interfaces
            for address, mac in facts.neighbours.get(port.id, {}).items()
        }
        for port, fixed, snat_port, address in self._snat_redirects():
            neighbours[port.device, address] = snat_port.mac
            if port.id not in fast_exits:
                number = _table_number(fixed)
                rules.append(Rule(number, number, *fixed))
                fixed_routes.append(_default(Leg(port.device, address), number))
        if way_out:
            peer_namespace = names.floating_namespace(way_out.network_id or "")
            leg = Leg(way_out.device, self._outer.address)
            veth_pairs.append(VethPair(*leg[:2], peer_namespace, way_out.mtu or 0))
            fixed_routes += _connected(self._inner), _default(leg, FLOATING_TABLE)
            rules += (
                Rule(
                    facts.priorities.get(each.address, FLOATING_PRIORITIES[0]),
                    FLOATING_TABLE,
                    each.fixed_address,
                    32,
                )
                for each in self._floating_ips
            )
            rules += (
                Rule(FAST_EXIT_PRIORITY, FLOATING_TABLE, *subnet.prefix)
                for port in fast_exits.values()
                for subnet in port.subnets
            )
        return Policy(
            veth_pairs=tuple(veth_pairs),
            rules=tuple(rules),
            routes=tuple(fixed_routes),
            neighbours=neighbours,
            unlisted=frozenset(
                p.device for p in self._interfaces if p.id in facts.unlisted
            ),
        )

    def _snat_redirects(self) -> Iterator[tuple[Port, FixedIp, Port, bytes]]:
        """Each address of the router's, with the SNAT port's on the same subnet."""
        by_subnet = {
            (port.network_id, ip.prefix_of(*fixed)): (port, fixed.address)
            for port in self._placement.snat_ports
            for fixed in port.fixed_ips
        }
        for port in self._interfaces:
            for fixed in port.fixed_ips:
                if found := by_subnet.get((port.network_id, ip.prefix_of(*fixed))):
                    yield port, fixed, *found


def _table_number(fixed: FixedIp) -> int:
    """Stock's number for an address's table, and for the priority of its rule."""
    if ip.version(fixed.address) == 4:
        return int.from_bytes(fixed.address)
    checksum = zlib.crc32(f"{ip.show(fixed.address)}/{fixed.length}".encode())
    folded = (checksum >> 30) ^ (checksum & _FOLD)
    return folded if folded >= FLOATING_PRIORITIES[0] else folded + _FOLD


def _default(leg: Leg, table: int) -> Route:
    prefix = ip.DEFAULT_V4 if ip.version(leg.nexthop) == 4 else ip.DEFAULT_V6
    return Route(*prefix, routes.static_metric(prefix), (leg,), table=table)


def _connected(address: Address) -> Route:
    prefix = ip.prefix_of(address.address, address.length)
    legs = (Leg(address.device),)
    return Route(*prefix, 0, legs, protocol=PROTOCOL_KERNEL, source=address.address)


def _table(router: Router, settings: Settings, number: int) -> routes.Selection:
    selection = routes.select_routes(router, settings, frozenset(), {})
    defaults = routes.default_routes(router, settings)
    chosen = {
        # After a hand-back, stock deletes extra routes only if they have its protocol.
        prefix: route._replace(
            table=number,
            protocol=route.protocol if route == defaults.get(prefix) else PROTOCOL_BOOT,
        )
        for prefix, route in selection.routes.items()
        if not route.is_on_link
    }
    return dataclasses.replace(selection, routes=chosen)


def _floating_sysctls(port: Port, settings: Settings) -> dict[str, int]:
    return {
        "ipv4/ip_forward": 1,
        "ipv4/ip_nonlocal_bind": 1,
        "ipv4/conf/all/arp_ignore": 1,
        "ipv4/conf/all/arp_announce": 2,
        f"ipv4/conf/{port.device}/proxy_arp": 1,
        f"ipv4/neigh/{port.device}/proxy_delay": 0,
    } | ({"ipv6/conf/all/forwarding": 1} if settings.use_ipv6 else {})
