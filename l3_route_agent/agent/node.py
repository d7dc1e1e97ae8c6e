"""What all routers on this node share."""

import threading
from collections.abc import Callable
from typing import Any

from neutron.agent.ovsdb.native import connection
from neutron_lib.plugins.ml2 import ovs_constants
from oslo_utils import netutils

from l3_route_agent.agent.announcer import Announcer
from l3_route_agent.agent.janitor import Janitor
from l3_route_agent.agent.outages import OutageRecovery
from l3_route_agent.agent.pushes import Pushes
from l3_route_agent.agent.reporter import Reporter
from l3_route_agent.agent.watcher import Watcher
from l3_route_agent.model import ip
from l3_route_agent.model.router import Settings
from l3_route_agent.ovs.ports import IntegrationBridge
from l3_route_agent.pauses import Pauses


def read_settings(conf: Any) -> Settings:
    return Settings(
        use_ipv6=netutils.is_ipv6_enabled(),
        ipv6_gateway=ip.parse_address(conf.ipv6_gateway) if conf.ipv6_gateway else None,
        use_veth=conf.ovs_use_veth,
        userspace_datapath=conf.OVS.datapath_type == ovs_constants.OVS_DATAPATH_NETDEV,
        random_fully=conf.AGENT.use_random_fully,
        ingress_mark=int(conf.external_ingress_mark, 0),
    )


class Node:
    def __init__(
        self, conf: Any, server_api: Any, is_hosted: Callable[[str], object]
    ) -> None:
        if conf.OVS.ovsdb_connection.startswith("ssl:"):
            connection.configure_ssl_conn()
        self.pauses = Pauses(conf.state_path)
        self.pauses.prepare()
        self.bridge = IntegrationBridge(
            conf.OVS.integration_bridge,
            conf.OVS.ovsdb_connection,
            conf.OVS.ovsdb_timeout,
        )
        self.announcer = Announcer()
        self.reporter = Reporter()
        self.watcher = Watcher(self.bridge)
        self._janitor = Janitor(conf, self.bridge, is_hosted)
        self._recovery = OutageRecovery(conf.host, server_api)
        self._pushes = Pushes(self.watcher.notice_port, self.watcher.notice_subnet)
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
            self.watcher,
            self._janitor,
            self._recovery,
            self.announcer,
            self.reporter,
        ):
            worker.stop()
        self.bridge.close()
