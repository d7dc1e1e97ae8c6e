"""What every router class of ours is: Neutron's interface, on our reconciler."""

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import Any

from neutron.agent.l3 import namespaces, router_info
from neutron_lib import constants
from oslo_log import log

from l3_route_agent import options
from l3_route_agent.agent.locks import namespace_lock
from l3_route_agent.agent.neutron import daemons, forwards, qos, removal
from l3_route_agent.agent.neutron.iptables import HeldManager
from l3_route_agent.agent.neutron.radvd import Radvd
from l3_route_agent.agent.neutron.routers.context import RouterContext
from l3_route_agent.agent.neutron.segments import SegmentCheck
from l3_route_agent.agent.reconcile import plugging
from l3_route_agent.agent.reconcile.loop import Owner
from l3_route_agent.model import additions, gateway_api, names, segments
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.forwards import PAYLOAD_KEY as FORWARDS_KEY
from l3_route_agent.model.objects import Fields
from l3_route_agent.model.parts import Parts, desire_parts
from l3_route_agent.model.payload import PayloadError, parse_router, with_additions
from l3_route_agent.model.router import Router
from l3_route_agent.plan.flows import Tenant
from l3_route_agent.plan.result import PassResult

LOG = log.getLogger(__name__)

_SHUTDOWN_REPORT_SECONDS = 5


class _Namespace(namespaces.RouterNamespace):
    def create(self, ipv6_forwarding: bool = True) -> None:
        """The first pass does it, where a failure cannot get the router deleted."""


class ReconciledRouter(Owner, router_info.RouterInfo):
    """It goes before one of Neutron's router classes among a class's bases.

    process() never raises: the agent would answer by deleting the live router.
    """

    ns_name: str
    router: dict[str, Any]
    _forwards: forwards.Forwards | None
    _policies: qos.Policies | None
    _way_out_prefix = names.GATEWAY_PREFIX

    def __init__(self, context: RouterContext, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._context = context
        self._settings = options.read_settings(
            self.agent_conf, self.use_ipv6, context.kernel_has_groups
        )
        self.iptables_manager = self._make_iptables(self.ns_name, self._way_out_prefix)
        self._add_metadata_marks()
        self._status = context.new_status(self.router_id)
        # By namespace. The qrouter one is always there.
        self._loops = {
            self.ns_name: context.new_loop(self.ns_name, self, self.iptables_manager)
        }
        self._segments: dict[str, SegmentCheck] = {}
        self._updating = threading.Lock()
        self._parts: Parts | None = None
        self._good_payload: dict[str, Any] = {}
        # That one, with what this node adds.
        self._payload: dict[str, Any] = {}
        self._converted: set[str] = set()
        self._had_another_kind = self._has_new_way_out = False
        self._may_have_leftover = True
        self._has_pushes = False
        listed = self.agent_conf.agent.extensions
        self._forwards = self._policies = None
        if additions.serves_forwards(self.router, listed, self._settings.agent_mode):
            self._forwards = forwards.Forwards(
                context.pull, self.refetch, context.refetcher.timers
            )
        if any(each in listed for each in additions.QOS):
            self._policies = qos.Policies(context.pull, listed)

    def create_router_namespace_object(self, *args: Any) -> Any:
        return _Namespace(*args)

    def initialize(self, process_monitor: Any) -> None:
        # Not the classes in between, which write to the kernel.
        router_info.RouterInfo.initialize(self, process_monitor)
        self._advertising = Radvd(self.radvd, self.agent_conf, self.router_id)

    def process(self) -> None:
        with self._retried("apply its update"):
            self._process()

    def _process(self) -> None:
        began = time.perf_counter()
        with self._updating:
            had_run = self._parts is not None
            self._accept_payload()
            if self._parts is None:
                return
            reset = self._update(self._parts)
            self._status.note_update(time.perf_counter() - began)
        self._has_new_way_out |= had_run and any(
            p.way_out and p.way_out.device in reset for p in self._own_parts()
        )
        if self._had_another_kind or (
            had_run and self._loops[self.ns_name].namespace_lost
        ):
            removal.rebuild(self.agent, self.router, self._context.state)
        elif self._has_new_way_out:
            self._refresh_proxies()
            self._has_new_way_out = False

    def extensions_done(self) -> None:
        # If we could not understand the payload, the extensions may not have either.
        if self._parts:
            for loop in list(self._loops.values()):
                loop.extensions_done()
            self._status.extensions_done()

    def delete(self) -> None:
        with self._updating:
            for loop in self._loops.values():
                loop.end()
            # First, so that whoever takes the router over has the last word.
            self._status.part()
            # The agent has forgotten the router, so the cleanup may be at it too.
            with namespace_lock(self.ns_name):
                self._stop_daemons()
            for namespace in reversed(names.own_namespaces(self.router_id)):
                self._remove_namespace(namespace)
            self._leave_shared()
            for loop in self._loops.values():
                loop.forget()
        if self.agent_conf.cleanup_on_shutdown:
            self._status.wait_until_sent(_SHUTDOWN_REPORT_SECONDS)

    def tenants(self) -> list[Tenant]:
        """What it answers for on external networks. Empty until that is known."""
        results = self._status.results
        return [
            Tenant(part.router, not part.virtual or result.standby is False)
            for part in (self._parts.namespaces if self._parts else ())
            if (result := results.get(part.namespace))
        ]

    @property
    def accepted(self) -> dict[str, Any]:
        """The last payload that was understood."""
        return self._good_payload

    @property
    def hosts_snat(self) -> bool:
        return names.snat_namespace(self.router_id) in self._loops

    def refetch(self) -> None:
        if self.agent.router_info.get(self.router_id) is self:
            self._context.refetcher.now([self.router_id])

    def has_policy(self, policy_id: str) -> bool:
        return bool(self._policies and policy_id in self._policies.ids)

    def hear_of_forward(self, forward: Fields, event: str) -> None:
        if self._forwards:
            self._forwards.hear(forward, event)
            self._on_push()

    def is_paused(self) -> bool:
        return self.router_id in self._context.state.paused

    def hear(self, desired: Desired, result: PassResult) -> None:
        self._status.hear(desired, result)

    def on_news(self) -> None:
        self._status.on_news()

    def attend(
        self, desired: Desired, result: PassResult, confirmed: bool
    ) -> PassResult:
        # It was converted while the agent was stopped, and has carried nothing since.
        self._had_another_kind |= result.had_another_kind
        if self._had_another_kind and not confirmed:
            # Only an update rebuilds it, and the next one might come under traffic.
            self.refetch()
        if desired.namespace == self.ns_name:
            return self._advertising.update(desired, result, self.is_paused())
        return result

    def wants_converted(self, namespace: str) -> bool:
        if self.router_id not in self._context.state.to_convert:
            self._converted.clear()
            return False
        return namespace not in self._converted

    def note_converted(self, namespace: str) -> None:
        self._converted.add(namespace)
        if self._converted.issuperset(self._loops):
            self._context.state.to_convert.discard(self.router_id)
            self._converted.clear()

    def _on_push(self) -> None:
        """A pass would hold one of the threads that all notifications need."""
        if not self._has_pushes:
            self._has_pushes = True
            self._context.news_workers.submit(self._take_pushes)

    def _take_pushes(self) -> None:
        with self._retried("apply what the server has pushed"), self._updating:
            self._has_pushes = False
            if self._parts and not self._loops[self.ns_name].ended:
                self._amend(
                    self._parts, self._payload | self._pushed_facts(self._payload)
                )

    def _pushed_facts(self, payload: dict[str, Any]) -> dict[str, Any]:
        """Those of the payload's additions that change with no update."""
        return self._forwards.facts(payload) if self._forwards else {}

    def _amend(self, before: Parts, payload: dict[str, Any]) -> None:
        """No fact of those moves a namespace, or concerns one that routers share."""
        if payload == self._payload:
            return
        is_parsed = payload.get(FORWARDS_KEY) == self._payload.get(FORWARDS_KEY)
        known = before.router if is_parsed else None
        router, after = desire_parts(payload, self._settings, known)
        pairs = list(zip(before.namespaces, after, strict=True))
        changed = {new.namespace: new for old, new in pairs if new != old}
        parts = Parts(
            router, tuple(changed.get(old.namespace, old) for old, _ in pairs)
        )
        self._payload, self._parts = payload, parts
        self._status.amend(payload, parts)
        for name, loop in self._loops.items():
            if name in changed:
                loop.update(changed[name], confirmed=False)

    def _with_objects(self, payload: dict[str, Any]) -> dict[str, Any]:
        """Adds those that it only names. If a fetch fails, the last answer stands."""
        for source in (self._forwards, self._policies):
            if source:
                with self._retried(f"fetch its {source.subject}"):
                    source.refresh(payload)
                payload = payload | source.facts(payload)
        return payload

    def _annotate(self, payload: dict[str, Any], router: Router) -> dict[str, Any]:
        """Adds what this node knows, so that the commands, which read it, agree."""
        return payload

    def _update(self, parts: Parts) -> set[str]:
        """Returns the devices that were reset."""
        snat = names.snat_namespace(self.router_id)
        self._may_have_leftover &= all(p.namespace != snat for p in parts.namespaces)
        if self._may_have_leftover:
            with self._retried(f"remove {snat}"):
                self._remove_leftover(snat)
                self._may_have_leftover = False
        return self._loops[self.ns_name].update(parts.namespaces[0])

    def _leave_shared(self) -> None:
        """Gives up its part of a namespace that routers share."""

    def _stop_daemons(self) -> None:
        if self.radvd:
            self._advertising.stop(self.process_monitor)
        self._stop_vrrp()

    def _stop_vrrp(self) -> None:
        daemons.stop_vrrp(self.agent_conf, self.router_id, self.process_monitor)

    def _own_parts(self) -> list[Desired]:
        return (
            [each for each in self._parts.namespaces if not each.is_shared]
            if self._parts
            else []
        )

    def _remove_leftover(self, namespace: str) -> None:
        """Of the kind of router, or of the host, that it was before."""
        if plugging.namespace_exists(namespace):
            # Once a pass has run, the daemons under this router's id are its own.
            if self._loops[self.ns_name].desired is None:
                daemons.stop_vrrp(self.agent_conf, self.router_id, None)
            self._remove_namespace(namespace)

    @contextlib.contextmanager
    def _retried(self, what: str) -> Iterator[None]:
        """A failure lets the update go on, and has the router fetched again."""
        try:
            yield
        except Exception:
            LOG.exception(
                "Router %s: cannot %s, and will try again", self.router_id, what
            )
            self._context.refetcher.later([self.router_id])

    def _remove_namespace(self, namespace: str) -> None:
        ours = (part for part in self._own_parts() if part.namespace == namespace)
        port_ids = {port.id for part in ours for port in part.router.ports}
        if (
            namespace == self.ns_name
            or port_ids
            or plugging.namespace_exists(namespace)
        ):
            with namespace_lock(namespace):
                plugging.remove_namespace(namespace, port_ids, self._context.bridge)

    def _make_iptables(self, namespace: str, way_out_prefix: str) -> HeldManager:
        mark = f"{self._settings.ingress_mark:#x}"
        return HeldManager(namespace, self.use_ipv6, mark, way_out_prefix)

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
        self.router = gateway_api.merged(self.router)
        try:
            router = parse_router(self.router)
            payload = self._with_objects(self.router)
            router = with_additions(router, payload)
            payload = self._annotate(payload, router)
            parts = desire_parts(payload, self._settings, router)
            if obstacles := self._obstacles(parts):
                payload = segments.with_obstacles(payload, obstacles)
                parts = desire_parts(payload, self._settings)
        except PayloadError as error:
            self._status.refuse(error)
            self.router = self._good_payload or self.router
            return
        self._good_payload = self.router
        self._adopt(payload, parts)
        self._publish_attributes(parts.router)

    def _adopt(self, payload: dict[str, Any], parts: Parts) -> None:
        self._payload, self._parts = payload, parts
        self._status.accept(payload, parts)

    def _obstacles(self, parts: Parts) -> dict[str, str]:
        context, found = self._context, {}
        self._segments = {
            each.namespace: self._segments.get(each.namespace)
            or SegmentCheck(context.get_subnets, context.refetcher.later)
            for each in parts.namespaces
        }
        for each in parts.namespaces:
            found.update(self._segments[each.namespace].obstacles(each.router))
        return found

    def _publish_attributes(self, router: Router) -> None:
        """The agent and other extensions read these."""
        raw = self.router
        interfaces = zip(
            raw.get(constants.INTERFACE_KEY) or (), router.interfaces, strict=True
        )
        self.internal_ports = [
            described for described, port in interfaces if port.enabled
        ]
        self.ex_gw_port = self.get_ex_gw_port()
        self.routes = raw.get("routes") or []
        self.floating_ips = router.reported_statuses.keys() - router.forwarded_ids

    def _refresh_proxies(self) -> None:
        """ndp_proxy remembers what it put on the gateway, and misses a new device."""
        for extension in self.agent.l3_ext_manager:
            if extension.name == "ndp_proxy":
                extension.obj.mapping.clear_by_router_id(self.router_id)
