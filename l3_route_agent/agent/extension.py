"""The extension that neutron-l3-agent loads as ``l3_route_agent``."""

from typing import Any

from neutron.agent.l3 import legacy_router
from neutron.agent.linux import interface
from neutron_lib.agent import l3_extension
from neutron_lib.utils import runtime
from oslo_config import cfg
from oslo_log import log
from oslo_privsep import daemon
from oslo_utils import netutils

from l3_route_agent import options
from l3_route_agent.agent.gateways import Gateways
from l3_route_agent.agent.node import Node
from l3_route_agent.agent.router import ReconciledRouter
from l3_route_agent.dataplane import client, entrypoints
from l3_route_agent.dataplane.programs import ProgramError
from l3_route_agent.model import names
from l3_route_agent.model.desired import rule_options
from l3_route_agent.model.gateway import GatewayError

LOG = log.getLogger(__name__)


class _Obstacle(Exception):
    """What would make routers fail on this node, and its remedy."""


class L3RouteAgentExtension(l3_extension.L3AgentExtension):
    node: Node | None = None
    gateways: Gateways | None = None

    def consume_api(self, agent_api: Any) -> None:
        self._api = agent_api

    def initialize(self, connection: Any, driver_type: str) -> None:
        conf = cfg.CONF
        options.register(conf)
        self._included = frozenset(conf[options.GROUP].include_routers)
        self._excluded = frozenset(conf[options.GROUP].exclude_routers)
        client.configure(conf.AGENT.root_helper)
        try:
            kernel_has_groups = _check_node(conf)
        except _Obstacle as obstacle:
            LOG.error(
                "l3_route_agent is off, and routers stay on the stock classes: %s "
                "Then restart the agent.",
                obstacle,
            )
            return
        if not kernel_has_groups:
            LOG.warning(
                "This kernel lacks resilient nexthop groups: ECMP failover moves flows"
            )
        self.node = Node(conf, connection, kernel_has_groups, self._api.get_router_info)
        self._api.register_router([], self._create_router)
        self._keep_gateways(conf, self.node)
        LOG.info("l3_route_agent is programming legacy routers")

    def add_router(self, context: Any, data: dict[str, Any]) -> None:
        router = self._api.get_router_info(data["id"])
        if isinstance(router, ReconciledRouter):
            router.extensions_done()
        elif self.node:
            self.node.readiness.finished(data["id"])

    update_router = add_router

    def delete_router(self, context: Any, data: dict[str, Any]) -> None:
        if self.node:
            self.node.readiness.finished(data["id"])

    def ha_state_change(self, context: Any, data: dict[str, Any]) -> None:
        """HA routers are on the stock classes."""

    def update_network(self, context: Any, data: dict[str, Any]) -> None:
        """The agent turns this into an update of each router on the network."""

    def stop(self) -> None:
        """Ends our threads, for a process that goes on without the agent."""
        if self.gateways:
            self.gateways.stop()
        if self.node:
            self.node.stop()

    def _keep_gateways(self, conf: Any, node: Node) -> None:
        try:
            pairs = options.read_pairs(conf)
        except GatewayError as error:
            LOG.error("No gateway bridge is kept: %s. Then restart the agent.", error)
            return
        if pairs:
            # The API has no call that lists all routers.
            routers = self._api._router_info
            self.gateways = Gateways(conf, pairs, routers, lambda: node.readiness.ready)

    def _create_router(self, **kwargs: Any) -> Any:
        if self.node is None or not self._takes(kwargs["router_id"]):
            if self.node:
                self.node.state.forget(kwargs["router_id"])
            return legacy_router.LegacyRouter(**kwargs)
        # Our hook must follow all others, in whatever order they were listed.
        manager = kwargs["agent"].l3_ext_manager
        manager.extensions = sorted(manager, key=lambda each: each.obj is self)
        return ReconciledRouter(self.node, **kwargs)

    def _takes(self, router_id: str) -> bool:
        chosen = router_id in self._included or not self._included
        return chosen and router_id not in self._excluded and names.is_uuid(router_id)


def _check_node(conf: Any) -> bool:
    """Returns whether the kernel has resilient groups."""
    driver = runtime.load_class_by_alias_or_classname(
        "neutron.interface_drivers", conf.interface_driver
    )
    if not issubclass(driver, interface.OVSInterfaceDriver):
        raise _Obstacle("it plugs into OVS only. Set interface_driver to openvswitch.")
    # Neutron 26 loads extensions first, and the driver registers options that we read.
    driver(conf)
    settings = options.read_settings(
        conf, netutils.is_ipv6_enabled(), kernel_has_groups=False
    )
    try:
        return entrypoints.check_node(rule_options(settings), settings.use_ipv6)
    except ProgramError as error:
        raise _Obstacle(f"{error}. {client.NETFILTER_REMEDY}") from error
    except (daemon.FailedToDropPrivileges, OSError) as error:
        cause = f"its privileged daemon cannot run ({error})."
        raise _Obstacle(f"{cause} {client.DAEMON_REMEDY}") from error
