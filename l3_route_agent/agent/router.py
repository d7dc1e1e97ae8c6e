"""The legacy router class: Neutron's interface, on our reconciler."""

import time
from collections.abc import Collection
from typing import Any

from neutron.agent.l3 import legacy_router, namespaces
from neutron_lib import constants
from neutron_lib.utils import runtime
from oslo_concurrency import lockutils
from oslo_log import log

from l3_route_agent.agent import plumbing
from l3_route_agent.agent.advertisements import Advertisements
from l3_route_agent.agent.iptables import HeldManager
from l3_route_agent.agent.janitor import router_lock
from l3_route_agent.agent.journal import Journal
from l3_route_agent.agent.node import Node, read_settings
from l3_route_agent.agent.reconciler import Outcome, Reconciler
from l3_route_agent.agent.reporter import RouterStatuses
from l3_route_agent.agent.timers import Backoff
from l3_route_agent.dataplane.namespaces import NamespaceMissing
from l3_route_agent.model import ip, status
from l3_route_agent.model.desired import Desired, desire
from l3_route_agent.model.payload import PayloadError, parse_router
from l3_route_agent.model.router import Router

LOG = log.getLogger(__name__)

# An extension that keeps raising must not keep iptables frozen for good.
_EXTENSION_PATIENCE_SECONDS = 120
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
        self._settings = read_settings(self.agent_conf)
        self.iptables_manager = HeldManager(
            self.ns_name, self.use_ipv6, f"{self._settings.ingress_mark:#x}"
        )
        self._add_metadata_marks()
        self._reconciler = Reconciler(self.router_id, node.bridge, self._arm)
        self._statuses = RouterStatuses(node.reporter, self._report, self.router_id)
        self._journal = Journal(self.router_id)
        self._backoff = Backoff()
        self._desired: Desired | None = None
        self._good_payload: dict[str, Any] | None = None
        self._extensions_deadline = time.monotonic() + _EXTENSION_PATIENCE_SECONDS
        # The last pass did all that it could, so what differs now is drift.
        self._settled = False
        self._raised = False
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
            if self._desired is None:
                return
            had_run = self._good_payload is not None
            self._good_payload = self.router
            outcome = self._converge(confirmed=True)
            self._node.watcher.watch(self)
        if outcome is _NAMESPACE_LOST and had_run:
            self._rebuild()
        elif had_run and outcome and outcome.plugged:
            self._refresh_extensions(outcome.plugged)

    def extensions_done(self) -> None:
        """Every extension has put its rules in memory: iptables may be written."""
        if self._extensions_deadline:
            with router_lock(self.router_id):
                if self._desired is None:
                    # Extensions cannot be trusted to have understood it either.
                    return
                self._extensions_deadline = 0
                if self.iptables_manager.held:
                    self._settled = False
                    self._converge(confirmed=False)

    def maintain(self, urgent: bool) -> None:
        if self.agent.router_info.get(self.router_id, self) is not self:
            # It changed its type, and another object has it now.
            self._node.watcher.forget(self)
            return
        with router_lock(self.router_id):
            if urgent:
                self._backoff.reset()
            if self.router_id in self._node.pauses:
                self._node.watcher.revisit(self.ns_name, _PAUSE_CHECK_SECONDS)
            elif self._deleted:
                if self.router_id in self.agent.router_info:
                    self._retry(ask_server=True)
            elif self._raised and self._backoff.remaining:
                self._retry(ask_server=False)
            else:
                self._converge(confirmed=False)

    def delete(self) -> None:
        with router_lock(self.router_id):
            # If this fails, maintain() has the agent try again: it stops at five.
            self._deleted = True
            self._node.watcher.watch(self)
            self._node.watcher.revisit(self.ns_name, self._backoff.remaining)
            self.disable_radvd()
            plumbing.remove_router(self.router_id, self._node.bridge, self._settings)
            self._node.watcher.forget(self)
            self._node.pauses.discard(self.router_id)
            self._statuses.tell(dict.fromkeys(self.floating_ips, status.DOWN))
        lockutils.remove_external_lock_file(
            f"iptables-{self.ns_name}", runtime.SYNCHRONIZED_PREFIX
        )
        if self.agent_conf.cleanup_on_shutdown:
            self._node.reporter.wait_until_sent(_SHUTDOWN_REPORT_SECONDS)

    def add_floating_ip(self, fip: dict[str, Any], *args: Any) -> Any:
        """Only port forwarding calls this, with the router's lock held."""
        self._reconciler.lent |= {ip.parse_address(fip["floating_ip_address"])}
        return super().add_floating_ip(fip, *args)

    @property
    def described(self) -> Router | None:
        return self._desired.router if self._desired else None

    def refetch(self) -> None:
        """The agent fetches the router, then updates it or deletes it."""
        self.agent.routers_updated(self.agent.context, [self.router_id])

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
        try:
            self._desired = desire(parse_router(self.router), self._settings)
        except PayloadError as error:
            LOG.error(
                "Router %s: update refused, and its last good state kept: %s",
                *(self.router_id, error),
            )
            self.router = self._good_payload or self.router
            return
        self._statuses.hear(self._desired.router.reported_statuses)
        self._publish_attributes(self._desired)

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

    def _converge(self, confirmed: bool) -> Outcome | None:
        """One pass, and what follows from it. None if it failed."""
        assert self._desired is not None
        watching_for_drift = self._settled and not confirmed
        self._settled = self._raised = False
        try:
            outcome = self._reconciler.reconcile(self._desired, confirmed)
            self._follow_up(self._desired, outcome)
        except NamespaceMissing:
            if watching_for_drift:
                self._journal.lost("its namespace", self._node.count_repair(self.agent))
            self._retry(ask_server=not confirmed)
            return _NAMESPACE_LOST
        except Exception:
            LOG.exception(
                "Router %s: a pass failed; it will be retried", self.router_id
            )
            self._raised = True
            self._retry(ask_server=False)
            return None

        if watching_for_drift and outcome.lost:
            ports = "port " + ", ".join(sorted(outcome.lost))
            self._journal.lost(ports, self._node.count_repair(self.agent))
        elif watching_for_drift and outcome.written:
            self._journal.repaired(outcome.written, self._node.count_repair(self.agent))
        if outcome.lost or outcome.incomplete:
            self._retry(ask_server=bool(outcome.lost) and not confirmed)
        else:
            self._backoff.reset()
            self._settled = outcome.translating
        return outcome

    def _follow_up(self, desired: Desired, outcome: Outcome) -> None:
        self._journal.problems(outcome.problems)
        self._node.announcer.announce(self.ns_name, outcome.to_announce)
        if outcome.plugged:
            # Whoever unplugged the ports may still be reporting DOWN.
            self._statuses.distrust()
        if outcome.statuses is not None:
            self._statuses.tell(outcome.statuses, even_if_same=outcome.removed_aliases)
        if outcome.translating and self.iptables_manager.held:
            self._arm()
        self._advertisements.update(desired.router, outcome.plugged)

    def _arm(self) -> bool:
        if not self.iptables_manager.held:
            self.iptables_manager.restore()
            return True
        waiting = time.monotonic() < self._extensions_deadline
        if waiting and not self._reconciler.created_namespace:
            return False
        self.iptables_manager.release()
        return True

    def _retry(self, ask_server: bool) -> None:
        if not self._backoff.remaining:
            self._backoff.fail()
            if ask_server:
                self.refetch()
        self._node.watcher.revisit(self.ns_name, self._backoff.remaining)

    def _rebuild(self) -> None:
        """Proxies, radvd and extensions' state went with the namespace: start over."""
        paused = self.router_id in self._node.pauses
        if self.agent._safe_router_removed(self.router_id):
            if paused:
                self._node.pauses.add(self.router_id)
            self.agent._process_added_router(self.router)

    def _refresh_extensions(self, plugged: Collection[str]) -> None:
        """Empties their caches, so that the update which follows does all again."""
        gateway = self.described and self.described.gateway
        if gateway and gateway.device in plugged:
            for extension in self.agent.l3_ext_manager:
                if extension.name in _CACHING_EXTENSIONS:
                    extension.obj.delete_router(self.agent.context, self.router)
                elif extension.name == "ndp_proxy":
                    extension.obj.mapping.clear_by_router_id(self.router_id)

    def _report(self, router_id: str, statuses: dict[str, str]) -> None:
        rpc = self.agent.plugin_rpc
        rpc.update_floatingip_statuses(self.agent.context, router_id, statuses)


_NAMESPACE_LOST = Outcome()
