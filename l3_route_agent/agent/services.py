"""What all routers on this node share."""

import threading
from collections.abc import Callable
from concurrent import futures
from typing import Any

from neutron.agent.common import base_agent_rpc
from neutron_lib import constants, context
from neutron_lib.agent import topics
from oslo_log import log

from l3_route_agent import options
from l3_route_agent.agent.neutron import fetches, rpc
from l3_route_agent.agent.neutron.cleanup import Cleanup
from l3_route_agent.agent.neutron.notifications import Fields, Pushes
from l3_route_agent.agent.neutron.resync import OutageRecovery
from l3_route_agent.agent.neutron.segments import get_subnets
from l3_route_agent.agent.neutron.staleness import Hosted, Staleness
from l3_route_agent.agent.nexthops.prober import Prober
from l3_route_agent.agent.nexthops.resolver import Resolver
from l3_route_agent.agent.reconcile.announcer import Announcer
from l3_route_agent.agent.reconcile.drift import DriftWatcher
from l3_route_agent.agent.status.metrics import Metrics
from l3_route_agent.agent.status.readiness import Readiness
from l3_route_agent.agent.status.sender import Sender
from l3_route_agent.agent.timers import Timers
from l3_route_agent.model.resources import Report
from l3_route_agent.ovs.database import Endpoint
from l3_route_agent.ovs.ports import IntegrationBridge
from l3_route_agent.state import State

LOG = log.getLogger(__name__)

# The server updates them one by one, while other routers' reports wait.
_FLOATING_IPS_PER_CALL = 100


def get_ports(filters: dict[str, Any]) -> list[dict[str, Any]]:
    """The metadata agent's call: the only one that filters ports by address."""
    api = base_agent_rpc.BasePluginApi(
        topics.PLUGIN, constants.RPC_NAMESPACE_METADATA, "1.0"
    )
    return list(api.get_ports(context.get_admin_context_without_session(), filters))


class Node:
    def __init__(
        self,
        conf: Any,
        agent: Any,
        kernel_has_groups: bool,
        our_routers: Callable[[], list[Hosted]],
    ) -> None:
        self._agent = agent
        self.kernel_has_groups = kernel_has_groups
        self.state = State(conf.state_path)
        try:
            self.state.occupy()
        except OSError as error:
            # Routers do not need it, and the cleanup tries again.
            LOG.error("The l3-route-agent command has nothing to read: %s", error)
        self.bridge = IntegrationBridge(
            conf.OVS.integration_bridge, Endpoint.of(conf.OVS, conf.OVS.ovsdb_timeout)
        )
        self.announcer = Announcer()
        self.sender = Sender[str]("floating IP", _FLOATING_IPS_PER_CALL)
        # Threads of their own: neither the disk nor the other reports hold them up.
        self.route_judge = Timers("Judging routes")
        self.route_sender = Sender[Report]("route", rpc.MOST_PER_CALL)
        self.recorder = Timers("Recording routers")
        self.large_failovers = Timers("Failing large routers over")
        self.sweeps = Timers("Dropping connections between passes")
        self.reloads = Timers("Reloading keepalived")
        self.neighbour_workers = futures.ThreadPoolExecutor(4, "Updating neighbours")
        # The keepers of fip namespaces, by external network.
        self.floating: dict[str, Any] = {}
        self.floating_lock = threading.Lock()
        self.watcher = DriftWatcher(self.bridge, self.state)
        ours = conf[options.GROUP]
        self.prober = Prober(ours.nexthop_dead_after, ours.nexthop_rejoin_after)
        self.resolver = Resolver(get_ports)
        self.get_ports = get_ports
        self.get_subnets = get_subnets
        self._cleanup = Cleanup(conf, self.bridge, self.state, agent.router_info.get)
        self.recovery = OutageRecovery(
            lambda: setattr(agent, "fullsync", True),
            lambda router_ids: agent.routers_updated(agent.context, router_ids),
        )
        self.readiness = Readiness(
            self.state, conf.handle_internal_only_routers, self.recovery.fetch_again
        )
        self.staleness = Staleness(our_routers)
        fetches.overhear(
            agent.plugin_rpc, self.recovery, self.readiness, self.staleness
        )
        self.metrics = Metrics(
            self.prober, self.readiness, ours.metrics_per_floating_ip
        )
        if ours.metrics_port:
            self.metrics.serve(ours.metrics_host, ours.metrics_port)
        self._pushes = Pushes(self.notice_port, self.staleness.notice_subnet)
        self._counting = threading.Lock()
        self.repairs = 0

    def count_repair(self) -> int:
        with self._counting:
            self.repairs += 1
            self.metrics.repairs.inc()
            # It goes out with the heartbeat, if this agent sends one.
            if state := getattr(self._agent, "agent_state", None):
                state["configurations"]["drift_repairs"] = self.repairs
            return self.repairs

    def stop(self) -> None:
        self.neighbour_workers.shutdown(cancel_futures=True)
        for worker in (
            self._pushes,
            self.staleness,
            self.metrics,
            self.readiness,
            self.prober,
            self.large_failovers,
            self.sweeps,
            self.resolver,
            self.watcher,
            self._cleanup,
            self.recovery,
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
