"""What all routers on this node share."""

import threading
from collections.abc import Callable
from typing import Any

from neutron.agent.common import base_agent_rpc
from neutron.agent.ovsdb.native import connection
from neutron_lib import constants, context
from neutron_lib.agent import topics
from neutron_lib.plugins.ml2 import ovs_constants
from oslo_utils import netutils

from l3_route_agent import options
from l3_route_agent.agent.announcer import Announcer
from l3_route_agent.agent.janitor import Janitor
from l3_route_agent.agent.outages import OutageRecovery
from l3_route_agent.agent.prober import Prober
from l3_route_agent.agent.pushes import Fields, Pushes
from l3_route_agent.agent.reporter import Reporter
from l3_route_agent.agent.resolver import Resolver
from l3_route_agent.agent.timers import Timers
from l3_route_agent.agent.watcher import Watcher
from l3_route_agent.model import ip
from l3_route_agent.model.router import Settings
from l3_route_agent.ovs.ports import IntegrationBridge
from l3_route_agent.state import State


def read_settings(conf: Any, kernel_has_groups: bool) -> Settings:
    return Settings(
        use_ipv6=netutils.is_ipv6_enabled(),
        ipv6_gateway=ip.parse_address(conf.ipv6_gateway) if conf.ipv6_gateway else None,
        use_veth=conf.ovs_use_veth,
        userspace_datapath=conf.OVS.datapath_type == ovs_constants.OVS_DATAPATH_NETDEV,
        random_fully=conf.AGENT.use_random_fully,
        ingress_mark=int(conf.external_ingress_mark, 0),
        use_groups=kernel_has_groups and conf[options.GROUP].resilient_ecmp,
        idle_seconds=conf[options.GROUP].ecmp_idle_timer,
    )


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
        server_api: Any,
        kernel_has_groups: bool,
        is_hosted: Callable[[str], object],
    ) -> None:
        if conf.OVS.ovsdb_connection.startswith("ssl:"):
            connection.configure_ssl_conn()
        self.kernel_has_groups = kernel_has_groups
        self.state = State(conf.state_path)
        self.state.occupy()
        self.bridge = IntegrationBridge(
            conf.OVS.integration_bridge,
            conf.OVS.ovsdb_connection,
            conf.OVS.ovsdb_timeout,
        )
        self.announcer = Announcer()
        self.reporter = Reporter()
        self.recorder = Timers("Recording routers")
        self.watcher = Watcher(self.bridge, self.state)
        ours = conf[options.GROUP]
        self.prober = Prober(ours.nexthop_dead_after, ours.nexthop_rejoin_after)
        self.resolver = Resolver(get_ports)
        self._janitor = Janitor(conf, self.bridge, self.state, is_hosted)
        self._recovery = OutageRecovery(conf.host, server_api)
        self._pushes = Pushes(self._notice_port, self.watcher.notice_subnet)
        self._counting = threading.Lock()
        self.repairs = 0

    def count_repair(self, agent: Any) -> int:
        with self._counting:
            self.repairs += 1
            # It goes out with the heartbeat, if this agent sends one.
            if hasattr(agent, "agent_state"):
                agent.agent_state["configurations"]["drift_repairs"] = self.repairs
            return self.repairs

    def stop(self) -> None:
        for worker in (
            self._pushes,
            self.prober,
            self.resolver,
            self.watcher,
            self._janitor,
            self._recovery,
            self.announcer,
            self.reporter,
            self.recorder,
        ):
            worker.stop()
        self.bridge.close()
        self.state.leave()

    def _notice_port(self, port: Fields) -> None:
        self.watcher.notice_port(port)
        self.resolver.notice_port(port)
