"""The extension that neutron-l3-agent loads as ``l3_route_agent``."""

import functools
import gc
from typing import Any

from neutron.agent.linux import interface
from neutron_lib.agent import l3_extension
from neutron_lib.utils import runtime
from oslo_config import cfg
from oslo_log import log
from oslo_privsep import daemon
from oslo_utils import netutils

from l3_route_agent import options
from l3_route_agent.agent import distributed, ha, intake, legacy
from l3_route_agent.agent.gateways import Gateways
from l3_route_agent.agent.node import Node
from l3_route_agent.agent.router import ReconciledRouter
from l3_route_agent.agent.staleness import Hosted
from l3_route_agent.dataplane import client, entrypoints
from l3_route_agent.dataplane.programs import ProgramError
from l3_route_agent.model import names
from l3_route_agent.model.desired import HA_TRIAL, rule_options
from l3_route_agent.model.gateway import GatewayError
from l3_route_agent.model.parts import Kind, kind_of
from l3_route_agent.model.placement import SNAT_MODE

LOG = log.getLogger(__name__)

_HA_KINDS = frozenset({Kind.HA, Kind.DISTRIBUTED_HA})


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
        self._agent = intake.loading_agent()
        self.node = Node(conf, self._agent, kernel_has_groups, self._our_routers)
        self._kinds = {Kind(each.lower()) for each in conf[options.GROUP].router_kinds}
        if self._kinds & _HA_KINDS and (lack := _lacks_for_ha(kernel_has_groups)):
            LOG.warning("HA routers stay on the stock classes: %s", lack)
            self._kinds -= _HA_KINDS
        self._register_classes(conf)
        self._keep_gateways(conf, self.node)
        _spare_the_collector()
        LOG.info(
            "l3_route_agent is programming routers: %s", ", ".join(sorted(self._kinds))
        )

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
        """The kernel has told us already."""

    def update_network(self, context: Any, data: dict[str, Any]) -> None:
        """The agent turns this into an update of each router on the network."""

    def stop(self) -> None:
        """Ends our threads, for a process that goes on without the agent."""
        if self.gateways:
            self.gateways.stop()
        if self.node:
            self.node.stop()

    def _our_routers(self) -> list[Hosted]:
        routers = list(self._agent.router_info.values())
        return [each for each in routers if isinstance(each, ReconciledRouter)]

    def _keep_gateways(self, conf: Any, node: Node) -> None:
        try:
            pairs = options.read_pairs(conf)
        except GatewayError as error:
            LOG.error("No gateway bridge is kept: %s. Then restart the agent.", error)
            return
        if pairs:
            routers = self._agent.router_info
            self.gateways = Gateways(conf, pairs, routers, lambda: node.readiness.ready)

    def _register_classes(self, conf: Any) -> None:
        is_edge = conf.agent_mode == SNAT_MODE
        classes = {
            (): legacy.LegacyRouter,
            ("ha",): ha.HaRouter,
            ("distributed",): distributed.EdgeRouter
            if is_edge
            else distributed.LocalRouter,
            ("distributed", "ha"): distributed.EdgeHaRouter,
        }
        for features, ours in classes.items():
            # The API has no call that returns a registered class.
            stock = self._api._router_factory._routers[frozenset(features)]
            create = functools.partial(self._create_router, ours, stock)
            self._api.register_router(list(features), create)

    def _create_router(self, ours: Any, stock: Any, **kwargs: Any) -> Any:
        assert self.node
        agent, router_id, payload = (
            kwargs["agent"],
            kwargs["router_id"],
            kwargs["router"],
        )
        takes = self._takes(router_id, kind_of(payload))
        before = agent.router_info.get(router_id)
        if before and (takes or isinstance(before, ReconciledRouter)):
            # Its kind has changed, and the agent would just drop the old object.
            if not agent._safe_router_removed(router_id):
                raise RuntimeError(f"cannot remove what router {router_id} was before")
            agent._process_added_router(payload)
            return agent.router_info[router_id]
        if not takes:
            self.node.state.forget(router_id)
            return stock(**kwargs)
        # Our hook must follow all others, in whatever order they were listed.
        manager = agent.l3_ext_manager
        manager.extensions = sorted(manager, key=lambda each: each.obj is self)
        return ours(self.node, **kwargs)

    def _takes(self, router_id: str, kind: Kind) -> bool:
        chosen = router_id in self._included or not self._included
        wanted = chosen and router_id not in self._excluded and kind in self._kinds
        return wanted and names.is_uuid(router_id)


@functools.cache
def _spare_the_collector() -> None:
    """Each full collection would walk all of Neutron's modules, and stop every thread.

    A large update sets one off, and a failover would wait for it.
    """
    gc.freeze()


def _lacks_for_ha(kernel_has_groups: bool) -> str | None:
    if not kernel_has_groups:
        return "the kernel lacks resilient nexthop groups (Linux 5.13)"
    try:
        entrypoints.check_node(HA_TRIAL, False)
    except ProgramError as error:
        return f"the kernel lacks nftables for ARP ({error})"
    return None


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
