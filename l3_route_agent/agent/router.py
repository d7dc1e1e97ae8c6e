"""The legacy router class: Neutron's interface, on our reconciler."""

from typing import Any

from neutron.agent.l3 import legacy_router, namespaces
from neutron_lib import constants
from neutron_lib.utils import runtime
from oslo_concurrency import lockutils

from l3_route_agent import options
from l3_route_agent.agent import plumbing
from l3_route_agent.agent.advertisements import Advertisements
from l3_route_agent.agent.iptables import HeldManager
from l3_route_agent.agent.locks import router_lock
from l3_route_agent.agent.node import Node
from l3_route_agent.agent.outcome import Outcome
from l3_route_agent.agent.segments import SegmentCheck
from l3_route_agent.agent.upkeep import Upkeep
from l3_route_agent.model import ip, segments
from l3_route_agent.model.desired import Desired, desire
from l3_route_agent.model.payload import PayloadError, parse_router
from l3_route_agent.model.router import Router

_PAUSE_CHECK_SECONDS = 0.5
_SHUTDOWN_REPORT_SECONDS = 5
# These remember what they put on the gateway device, and miss a new one.
_CACHING_EXTENSIONS = ("port_forwarding", "fip_qos", "gateway_ip_qos")


class _Namespace(namespaces.RouterNamespace):
    def create(self, ipv6_forwarding: bool = True) -> None:
        """The first pass does it, where a failure cannot get the router deleted."""


class ReconciledRouter(legacy_router.LegacyRouter):
    """process() never raises: the agent would answer by deleting the live router."""

    ns_name: str
    router: dict[str, Any]

    def __init__(self, node: Node, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._node = node
        self._settings = options.read_settings(
            self.agent_conf, self.use_ipv6, node.kernel_has_groups
        )
        self.iptables_manager = HeldManager(
            self.ns_name, self.use_ipv6, f"{self._settings.ingress_mark:#x}"
        )
        self._add_metadata_marks()
        self._upkeep = Upkeep(
            node, self.agent, self.router_id, self.iptables_manager, self._advertise
        )
        self._segments = SegmentCheck(node.get_subnets, node.recovery.fetch_again)
        self._good_payload: dict[str, Any] | None = None
        self._deleted = False

    def create_router_namespace_object(self, *args: Any) -> Any:
        return _Namespace(*args)

    def initialize(self, process_monitor: Any) -> None:
        super().initialize(process_monitor)
        self._advertisements = Advertisements(self.radvd)

    def process(self) -> None:
        if self.radvd is None:
            # The agent skips this step when a router changes its type.
            self.initialize(self.agent.process_monitor)
        with router_lock(self.router_id):
            self._deleted = False
            self._accept_payload()
            if self._upkeep.desired is None:
                return
            had_run = self._good_payload is not None
            self._good_payload = self.router
            upkeep = self._upkeep
            self._node.watcher.watch(self)
            completed = upkeep.run(confirmed=True)
            reset: set[str] = set()
            if completed:
                reset, upkeep.reconciler.reset_devices = (
                    upkeep.reconciler.reset_devices,
                    set(),
                )
        if had_run and upkeep.namespace_lost:
            self._rebuild()
        elif had_run:
            self._refresh_extensions(reset)

    def extensions_done(self) -> None:
        # If we could not understand the payload, the extensions may not have either.
        if self._upkeep.awaits_extensions and self._upkeep.desired:
            with router_lock(self.router_id):
                self._upkeep.extensions_done()

    def is_at_rest(self) -> bool:
        current = self.agent.router_info.get(self.router_id) is self
        return current and not self._deleted and self._upkeep.is_at_rest()

    def maintain(self, urgent: bool) -> None:
        successor = self.agent.router_info.get(self.router_id, self)
        if successor is not self:
            # It was made anew or changed its type, and another object has it now.
            self._node.watcher.forget(self)
            if not isinstance(successor, ReconciledRouter):
                self._upkeep.abandon()
            return
        with router_lock(self.router_id, blocking=False):
            if self._deleted:
                if self.router_id in self.agent.router_info:
                    self._upkeep.retry(ask_server=True)
            elif self.router_id in self._node.state.paused:
                self._upkeep.keep_record()
                self._node.watcher.revisit(self.ns_name, _PAUSE_CHECK_SECONDS)
            else:
                self._upkeep.repair(urgent)

    def delete(self) -> None:
        with router_lock(self.router_id):
            # If this fails, maintain() has the agent try again: it stops at five.
            self._deleted = True
            self._node.watcher.watch(self)
            self._node.watcher.revisit(self.ns_name)
            self._upkeep.abandon()
            self.disable_radvd()
            port_ids = (
                {port.id for port in self.described.ports} if self.described else ()
            )
            plumbing.remove_router(
                self.router_id, port_ids, self._node.bridge, self._settings
            )
            self._node.watcher.forget(self)
            self._upkeep.statuses.part()
        lockutils.remove_external_lock_file(
            f"iptables-{self.ns_name}", runtime.SYNCHRONIZED_PREFIX
        )
        if self.agent_conf.cleanup_on_shutdown:
            self._node.reporter.wait_until_sent(_SHUTDOWN_REPORT_SECONDS)

    def add_floating_ip(self, fip: dict[str, Any], *args: Any) -> Any:
        """Only port forwarding calls this, with the router's lock held."""
        self._upkeep.reconciler.lend(ip.parse_address(fip["floating_ip_address"]))
        return super().add_floating_ip(fip, *args)

    @property
    def described(self) -> Router | None:
        return self._upkeep.desired.router if self._upkeep.desired else None

    @property
    def lent(self) -> frozenset[bytes]:
        return self._upkeep.reconciler.lent

    def refetch(self) -> None:
        self._upkeep.refetch()

    def _advertise(self, desired: Desired, outcome: Outcome) -> None:
        self._advertisements.update(desired, outcome)

    def _add_metadata_marks(self) -> None:
        filters = (
            self.iptables_manager.ipv4["filter"],
            self.iptables_manager.ipv6["filter"],
        )
        # Stock also puts a drop rule in this chain, and erases it in its first pass.
        for table in filters:
            table.add_chain("scope")
        self.initialize_metadata_iptables()
        for table in filters:
            table.remove_chain("scope")

    def _accept_payload(self) -> None:
        payload = self.router
        try:
            router = parse_router(payload)
            if obstacles := self._segments.obstacles(router):
                payload = segments.with_obstacles(payload, obstacles)
                router = parse_router(payload)
            desired = desire(router, self._settings)
        except PayloadError as error:
            self._upkeep.refuse(error)
            self.router = self._good_payload or self.router
            return
        self._upkeep.accept(payload, desired)
        self._publish_attributes(desired)

    def _publish_attributes(self, desired: Desired) -> None:
        """The agent and other extensions read these."""
        raw, router = self.router, desired.router
        interfaces = zip(
            raw.get(constants.INTERFACE_KEY) or (), router.interfaces, strict=True
        )
        self.internal_ports = [
            described for described, port in interfaces if port.enabled
        ]
        self.ex_gw_port = self.get_ex_gw_port()
        self.routes = raw.get("routes") or []
        self.floating_ips = set(router.reported_statuses)
        self.fip_map = {
            ip.show(each.address): ip.show(each.fixed_address)
            for each in router.floating_ips
        }
        self.centralized_port_forwarding_fip_set = set(
            raw.get("port_forwardings_fip_set") or ()
        )
        self.fip_managed_by_port_forwardings = raw.get(
            "fip_managed_by_port_forwardings"
        )

    def _rebuild(self) -> None:
        """Proxies, radvd and extensions' state went with the namespace: start over."""
        paused = self.router_id in self._node.state.paused
        if self.agent._safe_router_removed(self.router_id):
            if paused:
                self._node.state.paused.add(self.router_id)
            self.agent._process_added_router(self.router)

    def _refresh_extensions(self, reset: set[str]) -> None:
        """Empties their caches, so that the update which follows does all again."""
        gateway = self.described and self.described.gateway
        if gateway and gateway.device in reset:
            for extension in self.agent.l3_ext_manager:
                if extension.name in _CACHING_EXTENSIONS:
                    extension.obj.delete_router(self.agent.context, self.router)
                elif extension.name == "ndp_proxy":
                    extension.obj.mapping.clear_by_router_id(self.router_id)
