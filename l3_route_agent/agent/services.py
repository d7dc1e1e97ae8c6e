"""Makes the parts that all routers on this node share, and connects them."""

import functools
import threading
from collections.abc import Callable
from concurrent import futures
from typing import Any

from oslo_context import context as oslo_context
from oslo_log import log

from l3_route_agent import options
from l3_route_agent.agent.ha.drain import Drain
from l3_route_agent.agent.ha.member import HaSettings
from l3_route_agent.agent.ha.rebinding import RebindingGuard
from l3_route_agent.agent.ha.reports import RoleReports
from l3_route_agent.agent.ha.rounds import HaRounds
from l3_route_agent.agent.ha.tunnels import TunnelRefresh
from l3_route_agent.agent.health.monitor import HealthMonitor
from l3_route_agent.agent.neutron import compat, fetches, rpc
from l3_route_agent.agent.neutron.cleanup import Cleanup
from l3_route_agent.agent.neutron.contact import Contact
from l3_route_agent.agent.neutron.notifications import Pushes
from l3_route_agent.agent.neutron.refetch import Refetcher
from l3_route_agent.agent.neutron.resync import OutageRecovery
from l3_route_agent.agent.neutron.routers.base import ReconciledRouter
from l3_route_agent.agent.neutron.routers.context import RouterContext
from l3_route_agent.agent.neutron.routers.fip_namespace import FloatingNamespaces
from l3_route_agent.agent.neutron.staleness import Hosted, Staleness
from l3_route_agent.agent.nexthops.failover import Failover
from l3_route_agent.agent.nexthops.prober import Prober
from l3_route_agent.agent.nexthops.resolver import Resolver
from l3_route_agent.agent.reconcile.announcer import Announcer
from l3_route_agent.agent.reconcile.drift import DriftWatcher
from l3_route_agent.agent.reconcile.loop import NamespaceLoop
from l3_route_agent.agent.status.floating_ips import FloatingIpStatuses
from l3_route_agent.agent.status.history import History
from l3_route_agent.agent.status.holders import Holders
from l3_route_agent.agent.status.metrics import Metrics, Summary
from l3_route_agent.agent.status.nat_log import NatLog
from l3_route_agent.agent.status.node import NodeStatus
from l3_route_agent.agent.status.readiness import Readiness
from l3_route_agent.agent.status.record import Recorder, Sources
from l3_route_agent.agent.status.requests import Requests
from l3_route_agent.agent.status.router import RouterStatus
from l3_route_agent.agent.status.routes import RouteStatuses
from l3_route_agent.agent.status.sender import Sender
from l3_route_agent.agent.timers import Timers
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.faults import Fault
from l3_route_agent.model.objects import Fields
from l3_route_agent.model.resources import Report
from l3_route_agent.ovs.database import Endpoint
from l3_route_agent.ovs.ports import IntegrationBridge
from l3_route_agent.ovs.tag_guard import TagGuard
from l3_route_agent.state import State

LOG = log.getLogger(__name__)


class Services:
    def __init__(
        self,
        conf: Any,
        agent: Any,
        kernel_has_groups: bool,
        our_routers: Callable[[], list[Hosted]],
        is_on_its_way: Callable[[str], bool],
        requests: Requests,
    ) -> None:
        self.requests = requests
        self._agent = agent
        self._is_on_its_way = is_on_its_way
        self._server = rpc.Server(agent)
        self.state = State(conf.state_path)
        try:
            self.state.occupy()
        except OSError as error:
            # Routers do not need it, and the cleanup tries again.
            LOG.error("The l3-route-agent command has nothing to read: %s", error)
        ovsdb = Endpoint.of(conf.OVS, conf.OVS.ovsdb_timeout)
        self.bridge = IntegrationBridge(conf.OVS.integration_bridge, ovsdb)
        self.announcer = Announcer()
        self.sender = Sender[str]("floating IP", rpc.FLOATING_IPS_PER_CALL)
        # Threads of their own: neither the disk nor the other reports hold them up.
        self.route_judge = Timers("Judging routes")
        self.route_sender = Sender[Report]("route", rpc.ROUTES_PER_CALL)
        self.recorder = Timers("Recording routers")
        self.large_failovers = Timers("Failing large routers over")
        self.sweeps = Timers("Dropping connections between passes")
        self.reloads = Timers("Reloading keepalived")
        self.news_workers = futures.ThreadPoolExecutor(4, "Applying pushes")
        self.watcher = DriftWatcher(self.bridge, self.state)
        ours = conf[options.GROUP]
        self.prober = Prober(ours.nexthop_dead_after, ours.nexthop_rejoin_after)
        self.resolver = Resolver(self._server.get_ports)
        self._fetches = Timers("Fetching routers again")
        self.recovery = OutageRecovery(
            lambda: setattr(agent, "fullsync", True), self._fetches
        )
        self.refetcher = Refetcher(
            lambda ids: agent.routers_updated(agent.context, ids), self._fetches
        )
        self.readiness = Readiness(
            self.state, conf.handle_internal_only_routers, self.refetcher.later
        )
        self._cleanup = Cleanup(
            conf,
            self.bridge,
            self.state,
            self.readiness,
            is_on_its_way,
            lambda router_id: router_id in agent.router_info,
        )
        self.staleness = Staleness(our_routers, self._fetches)
        fetches.overhear(
            agent.plugin_rpc,
            self.recovery,
            self.refetcher,
            self.readiness,
            self.staleness,
            requests,
        )
        self._watch_health(ours)
        self._watch_roles(conf, ovsdb)
        self.pushes = Pushes(
            conf.agent.extensions,
            self.notice_port,
            self.staleness.notice_subnet,
            self._notice_forward,
            self.staleness.notice_policy,
        )
        self._counting = threading.Lock()
        self.repairs = 0
        self.router_context = self._connect(kernel_has_groups)

    def _watch_health(self, ours: Any) -> None:
        summaries: dict[str, Summary] = {}
        self.contact = Contact()
        self.monitor = HealthMonitor(self.bridge, may_probe=self.prober.is_on)
        self.node = NodeStatus(
            self.state,
            self.monitor.timers,
            ours.max_connections_per_router,
            lambda: {
                namespace: summary.on_news
                for router_id, summary in summaries.copy().items()
                for namespace in summary.own(router_id)
            },
            self.contact.conditions,
        )
        self.state.topics.update(conditions=self.node.conditions, ports=self._get_ports)
        self.metrics = Metrics(
            self.prober.health,
            self.readiness,
            ours.metrics_per_floating_ip,
            summaries,
            self.node,
            self.state,
        )
        if ours.metrics_port:
            self.metrics.serve(ours.metrics_host, ours.metrics_port)
        self._holders: Holders | None = None
        self._nat_log: NatLog | None = None
        if ours.nat_log_megabytes:
            self._holders = Holders(self._server.get_ports)
            self._nat_log = NatLog(
                self.state.nat_log,
                ours.nat_log_megabytes,
                self.metrics,
                self._holders,
                lambda: self.readiness.syncs,
            )
            self.state.topics["holders"] = self._nat_log.holders_of
            self.state.topics["catch_up"] = self._nat_log.catch_up

    def _watch_roles(self, conf: Any, ovsdb: Endpoint) -> None:
        ours, agent = conf[options.GROUP], self._agent
        self._roles = Timers("Reporting HA roles")
        self._guard = RebindingGuard(
            self.bridge, TagGuard(ovsdb), conf.host, self._roles
        )
        send = compat.REPORT_ROLES.get(agent.plugin_rpc)
        reports = RoleReports(
            lambda: self.ha_rounds.members,
            self._guard,
            lambda states: send(agent.context, states),
            self._roles,
        )
        compat.REPORT_ROLES.set(
            agent.plugin_rpc, lambda _, states: reports.pass_on(states)
        )
        self.ha_rounds: HaRounds = HaRounds(
            HaSettings(
                conf.host,
                conf.ha_vrrp_advert_int,
                conf.ha_vrrp_auth_password or "",
                ours.ha_fast_failover,
            ),
            Drain(self.state, ours.drain_routers_per_second),
            self.prober.is_on,
            reports.report_soon,
        )
        self.state.topics["handovers"] = self.ha_rounds.progress

    def _get_ports(self, filters: dict[str, Any]) -> list[dict[str, Any]]:
        """For a command, which would rather know at once that the server is away."""
        for reason in self.contact.conditions().values():
            raise ConnectionError(reason)
        return self._server.get_ports(filters)

    def _faults(self, part: Desired) -> list[Fault]:
        return self.monitor.faults(part) + self.node.faults(part.namespace)

    def _connect(self, kernel_has_groups: bool) -> RouterContext:
        new_loop = functools.partial(
            NamespaceLoop,
            bridge=self.bridge,
            watcher=self.watcher,
            announcer=self.announcer,
            monitor=self.monitor,
            sweeps=self.sweeps,
            metrics=self.metrics,
            count_repair=self._count_repair,
            new_failover=functools.partial(
                Failover, self.prober, self.resolver, self.large_failovers
            ),
        )
        return RouterContext(
            kernel_has_groups=kernel_has_groups,
            state=self.state,
            bridge=self.bridge,
            new_loop=new_loop,
            new_status=self._new_status,
            fip_namespaces=FloatingNamespaces(self._agent, self.bridge, new_loop),
            get_subnets=self._server.get_subnets,
            pull=self._server.pull,
            refetcher=self.refetcher,
            count_syncs=lambda: self.readiness.syncs,
            keepalived_reloads=self.reloads,
            news_workers=self.news_workers,
            ha_rounds=self.ha_rounds,
            tunnels=TunnelRefresh(self._server.refresh_tunnels, self._fetches),
        )

    def _new_status(self, router_id: str) -> RouterStatus:
        server, health = self._server, self.prober.health
        return RouterStatus(
            router_id,
            server,
            FloatingIpStatuses(self.sender, server.report_floating_ips, router_id),
            RouteStatuses(
                router_id,
                self.route_judge,
                self.route_sender,
                server.report_routes,
                health,
            ),
            Recorder(
                router_id,
                self.recorder,
                self.state,
                self.metrics.summaries,
                Sources(health, self.resolver.resolution, self._faults),
                History(router_id, self.state, self.requests),
            ),
            self.metrics,
            self.readiness,
        )

    def _count_repair(self) -> int:
        with self._counting:
            self.repairs += 1
            self.metrics.repairs.inc()
            # It goes out with the heartbeat, if this agent sends one.
            if state := getattr(self._agent, "agent_state", None):
                state["configurations"]["drift_repairs"] = self.repairs
            return self.repairs

    def stop(self) -> None:
        self.news_workers.shutdown(cancel_futures=True)
        if self._nat_log:
            self._nat_log.stop()
        for worker in (
            self.pushes,
            self.ha_rounds,
            self._roles,
            self._guard,
            self.metrics,
            self.readiness,
            self.prober,
            self.large_failovers,
            self.sweeps,
            self.resolver,
            self.watcher,
            self.monitor,
            self._cleanup,
            self.recovery,
            self._fetches,
            self.announcer,
            self.sender,
            self.route_judge,
            self.route_sender,
            self.recorder,
            self.reloads,
        ):
            worker.stop()
        self.bridge.close()
        self.state.leave()

    def notice_port(self, port: Fields) -> None:
        self.staleness.notice_port(port)
        self.resolver.notice_port(port)
        self._guard.notice_port(port)
        if self._holders:
            self._holders.notice_port(port)

    def _notice_forward(self, forward: Fields, event: str) -> None:
        router_id = forward["router_id"]
        # Asked first, since it may arrive meanwhile.
        is_on_its_way = self._is_on_its_way(router_id)
        router = self._agent.router_info.get(router_id)
        if isinstance(router, ReconciledRouter):
            if request := oslo_context.get_current():
                self.requests.hear_push(router_id, request.request_id)
            router.hear_of_forward(forward, event)
        elif is_on_its_way and not router:
            self.refetcher.now([router_id])
