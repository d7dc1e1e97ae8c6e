"""Distributed routers: a qrouter namespace on each host, and the ones behind it."""

from typing import Any

from neutron.agent.l3 import dvr_edge_ha_router, dvr_edge_router, dvr_local_router
from neutron_lib import constants

from l3_route_agent.agent.neutron import compat
from l3_route_agent.agent.neutron.dvr_neighbours import Neighbours
from l3_route_agent.agent.neutron.iptables import HeldManager
from l3_route_agent.agent.neutron.routers.base import ReconciledRouter
from l3_route_agent.agent.neutron.routers.fip_namespace import FloatingNamespace
from l3_route_agent.agent.neutron.routers.ha import WithVrrp
from l3_route_agent.agent.reconcile import plugging
from l3_route_agent.model import names, segments
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.parts import Parts
from l3_route_agent.model.payload import PayloadError
from l3_route_agent.model.placement import AGENT_PORTS_KEY, NODE_KEY, parse_placement
from l3_route_agent.model.router import Router
from l3_route_agent.plan.result import PassResult


class Distributed(ReconciledRouter):
    """It goes before one of Neutron's DVR classes among a class's bases."""

    snat_iptables_manager: HeldManager
    _way_out_prefix = names.ROUTER_END_PREFIX

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._neighbours = Neighbours(self.agent.get_ports_by_subnet)
        self._floating: FloatingNamespace | None = None
        # As the last pass on either side found them.
        self._pair_ends: frozenset[object] | None = None
        # One that it has yet to leave, with the addresses that it had there.
        self._former: list[tuple[FloatingNamespace, set[bytes]]] = []
        # Floating IPs that have a rule's priority there, and those that can give it up.
        self._allocated: set[bytes] = set()
        self._unneeded: set[bytes] = set()
        # For a payload that may yet be refused.
        self._next_floating: FloatingNamespace | None = None
        self._next_allocated: set[bytes] = set()
        self._subnets: dict[
            tuple[str, frozenset[str]], list[segments.NetworkSubnet]
        ] = {}

    def attend(
        self, desired: Desired, result: PassResult, confirmed: bool
    ) -> PassResult:
        result = super().attend(desired, result, confirmed)
        parts, floating = self._parts, self._floating
        if parts and floating and desired is parts.namespaces[0] and desired.way_out:
            self.rtr_fip_connect = desired.way_out.device not in result.lost
            # Only now: the fip namespace answers for an address once it routes it.
            if result.translating:
                share = parts.namespaces[-1]
                floating.admit(self, share, result.refused_floating, confirmed)
        return result

    def hear(self, desired: Desired, result: PassResult) -> None:
        """A change of one end of the veth pair raises no event at the other."""
        super().hear(desired, result)
        other = self._loops[self.ns_name] if desired.is_shared else self._floating
        for ends in result.veth_pairs.values():
            if other and self._pair_ends not in (None, ends):
                other.revisit()
            self._pair_ends = ends

    def get_arp_related_dev(self, subnet_id: str) -> tuple[None, bool]:
        """The agent only hands the answer to the next method."""
        return None, False

    @compat.UPDATE_ARP_ENTRY.override
    def _hear_of_neighbour(
        self,
        ip: str,
        mac: str,
        subnet_id: str,
        operation: str,
        *args: Any,
        **kwargs: Any,
    ) -> bool:
        self._neighbours.hear(subnet_id, ip, mac if operation == "add" else None)
        self._on_push()
        return True

    def _pushed_facts(self, payload: dict[str, Any]) -> dict[str, Any]:
        neighbours = self._neighbours.facts(payload.get(constants.INTERFACE_KEY) or ())
        return super()._pushed_facts(payload) | {
            NODE_KEY: payload[NODE_KEY] | neighbours
        }

    def _annotate(self, payload: dict[str, Any], router: Router) -> dict[str, Any]:
        where = parse_placement(payload, router, self._settings)
        interfaces = payload.get(constants.INTERFACE_KEY) or ()
        with self._retried("list its neighbours"):
            self._neighbours.refresh(interfaces, self._context.count_syncs())
        facts = self._neighbours.facts(interfaces)
        addresses = {f.address for f in router.floating_ips if f.id in where.local}
        network_id = (
            router.gateway.network_id if where.has_uplink and router.gateway else None
        )
        self._next_floating, self._next_allocated = None, set()
        if network_id and (port := self._agent_port(network_id)):
            payload = payload | {AGENT_PORTS_KEY: [port]}
            try:
                floating = self._context.fip_namespaces.of(network_id)
                facts |= floating.allocations.allocate(self.router_id, addresses)
            except Exception as error:
                self._context.refetcher.later([self.router_id])
                raise PayloadError(
                    f"cannot allocate its rules: {error!r}", payload
                ) from error
            self._next_floating, self._next_allocated = floating, addresses
        return payload | {NODE_KEY: facts}

    def _adopt(self, payload: dict[str, Any], parts: Parts) -> None:
        if self._floating and self._floating is not self._next_floating:
            self._former.append((self._floating, self._allocated))
        else:
            self._unneeded |= self._allocated
        self._floating, self._allocated = self._next_floating, self._next_allocated
        self._unneeded -= self._allocated
        self.fip_ns = self._floating and self._floating.stock
        self.rtr_fip_subnet = self.fip_ns and self.fip_ns.local_subnets.lookup(
            self.router_id
        )
        super()._adopt(payload, parts)

    def _agent_port(self, network_id: str) -> dict[str, Any] | None:
        """The fip namespace's gateway port, which the server makes on first request."""
        listed = self.router.get(AGENT_PORTS_KEY) or ()
        port = next((p for p in listed if p.get("network_id") == network_id), None)
        if not port:
            with self._retried("get this node's gateway port"):
                server, context = self.agent.plugin_rpc, self.agent.context
                port = server.get_agent_gateway_port(context, network_id)
        return port and self._within_segment(port)

    def _within_segment(self, port: dict[str, Any]) -> dict[str, Any]:
        """The server lists this port's other subnets whatever their segment."""
        gateway = self.router["gw_port"]
        on_link = {
            s.get("cidr")
            for key in ("subnets", "extra_subnets")
            for s in gateway.get(key) or ()
        }
        listed = frozenset(
            s.get("cidr")
            for key in ("subnets", "extra_subnets")
            for s in port.get(key) or ()
        )
        if listed <= on_link:
            return port
        key = port["network_id"], listed
        if key not in self._subnets:
            with self._retried("look segments up"):
                self._subnets = {key: self._context.get_subnets(port["network_id"])}
        return segments.within_segment(port, self._subnets.get(key, ()))

    def _update(self, parts: Parts) -> set[str]:
        if self._floating and parts.namespaces[-1].is_shared:
            self._floating.prepare(
                parts.namespaces[-1], self._payload[AGENT_PORTS_KEY][0]
            )
        reset = super()._update(parts)
        self.rtr_fip_connect = self.rtr_fip_connect and bool(self._floating)
        self.snat_ports = self.get_snat_interfaces()
        with self._retried("leave its former fip namespace"):
            self._leave_former()
        with self._retried("update its snat namespace"):
            reset |= self._update_snat(parts)
        return reset

    def _update_snat(self, parts: Parts) -> set[str]:
        name = names.snat_namespace(self.router_id)
        desired = next(
            (each for each in parts.namespaces if each.namespace == name), None
        )
        loop = self._loops.get(name)
        if desired is None:
            if loop:
                loop.end()
                plugging.remove_namespace(name, (), self._context.bridge)
                loop.forget()
                self._loops = {self.ns_name: self._loops[self.ns_name]}
                # VPNaaS goes on using it, to remove its rules.
                self.snat_iptables_manager.hold()
                self._refresh_proxies()
            return set()
        if loop is None:
            self.snat_iptables_manager = self._make_iptables(name, names.GATEWAY_PREFIX)
            loop = self._context.new_loop(name, self, self.snat_iptables_manager)
            self._loops = self._loops | {name: loop}
        reset = loop.update(desired)
        if loop.namespace_lost:
            # The qrouter namespace goes on forwarding meanwhile.
            self._stop_vrrp()
            loop.start_over()
            reset = loop.update(desired)
        return reset

    def _leave_shared(self) -> None:
        if self._floating:
            self._former.append((self._floating, self._allocated))
            self._floating, self._allocated = None, set()
        self._leave_former()

    def _leave_former(self) -> None:
        if self._floating and self._unneeded:
            self._floating.allocations.release_priorities(self._unneeded)
        self._unneeded = set()
        while self._former:
            floating, addresses = self._former[0]
            floating.dismiss(self.router_id, addresses)
            del self._former[0]


class LocalRouter(Distributed, dvr_local_router.DvrLocalRouter):
    pass


class EdgeRouter(Distributed, dvr_edge_router.DvrEdgeRouter):
    pass


class EdgeHaRouter(WithVrrp, Distributed, dvr_edge_ha_router.DvrEdgeHaRouter):
    pass
