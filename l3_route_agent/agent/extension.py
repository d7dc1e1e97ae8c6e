"""The extension that neutron-l3-agent loads as ``l3_route_agent``."""

import dataclasses
import functools
import gc
from collections.abc import Callable, Collection
from typing import Any

from neutron_lib.agent import l3_extension
from neutron_lib.callbacks import events, priority_group, registry, resources
from oslo_config import cfg
from oslo_log import log
from oslo_privsep import daemon
from oslo_utils import netutils

from l3_route_agent import options
from l3_route_agent.agent.neutron import (
    compat,
    drivers,
    intake,
    notifications,
    removal,
    stock_extensions,
)
from l3_route_agent.agent.neutron.routers import distributed, ha, legacy
from l3_route_agent.agent.neutron.routers.base import ReconciledRouter
from l3_route_agent.agent.neutron.staleness import Hosted
from l3_route_agent.agent.services import Services
from l3_route_agent.agent.status.requests import Requests
from l3_route_agent.agent.uplink.bridges import GatewayKeeper
from l3_route_agent.dataplane import client, entrypoints, selinux
from l3_route_agent.dataplane.programs import ProgramError
from l3_route_agent.model import gateway_api, names, route_api
from l3_route_agent.model.choice import Choice
from l3_route_agent.model.desired import HA_TRIAL, rule_options
from l3_route_agent.model.kernel import Observed, Survey
from l3_route_agent.model.parts import Kind, kind_of
from l3_route_agent.model.placement import SNAT_MODE
from l3_route_agent.model.router import Settings
from l3_route_agent.model.uplink import GatewayError

LOG = log.getLogger(__name__)

_HA_KINDS = frozenset({Kind.HA, Kind.DISTRIBUTED_HA})


class _Obstacle(Exception):
    """What would make routers fail on this node, and its remedy."""


class L3RouteAgentExtension(l3_extension.L3AgentExtension):
    services: Services | None = None
    gateways: GatewayKeeper | None = None

    def consume_api(self, agent_api: Any) -> None:
        self._api = agent_api

    def initialize(self, connection: Any, driver_type: str) -> None:
        conf = cfg.CONF
        options.register(conf)
        slips = options.set_slips_aside(conf)
        for slip in slips:
            LOG.error("%s. No further router is taken over until that is mended", slip)
        self._agent = intake.loading_agent()
        # Until the node has passed its checks, it takes no router.
        self._choice = Choice(set(), set(), set(), in_doubt=False)
        self._taken: set[str] = set()
        client.configure(conf.AGENT.root_helper)
        if mismatches := list(compat.mismatches()):
            self._leave_ours_untouched(mismatches)
            return
        intake.add_to_heartbeat(self._agent, self._add_to_heartbeat)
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
        choice = options.read_choice(conf, in_doubt=bool(slips))
        kinds = set(choice.kinds)
        if kinds & _HA_KINDS and (lack := _lacks_for_ha(kernel_has_groups)):
            LOG.warning("HA routers stay on the stock classes: %s", lack)
            kinds -= _HA_KINDS
        self._choice = dataclasses.replace(choice, kinds=kinds)
        requests = Requests()
        self._updates = intake.install(self._agent, requests)
        self.services = Services(
            conf,
            self._agent,
            kernel_has_groups,
            self._our_routers,
            self._updates.may_have,
            requests,
        )
        self.services.readiness.on_ready = self._log_choice
        self._register_classes(conf)
        compat.hide_routers(self._agent.l3_ext_manager, ReconciledRouter)
        sooner = priority_group.PRIORITY_DEFAULT - 1
        registry.subscribe(
            removal.before_removal, resources.ROUTER, events.BEFORE_DELETE, sooner
        )
        stock_extensions.mend(self._agent)
        self._keep_gateways(conf, self.services)
        _spare_the_collector()
        LOG.info("l3_route_agent is programming routers: %s", ", ".join(sorted(kinds)))

    def add_router(self, context: Any, data: dict[str, Any]) -> None:
        router = self._api.get_router_info(data["id"])
        if isinstance(router, ReconciledRouter):
            router.extensions_done()
        elif self.services:
            self.services.readiness.finished(data["id"])
            self.services.requests.take(data["id"])

    update_router = add_router

    def delete_router(self, context: Any, data: dict[str, Any]) -> None:
        if self.services:
            self.services.readiness.finished(data["id"])

    def ha_state_change(self, context: Any, data: dict[str, Any]) -> None:
        """The kernel has told us already."""

    def update_network(self, context: Any, data: dict[str, Any]) -> None:
        """The agent turns this into an update of each router on the network."""

    def stop(self) -> None:
        """Ends our threads, for a process that goes on without the agent."""
        if self.gateways:
            self.gateways.stop()
        if self.services:
            self._updates.stop()
            self.services.stop()

    def _our_routers(self) -> list[Hosted]:
        routers = list(self._agent.router_info.values())
        return [each for each in routers if isinstance(each, ReconciledRouter)]

    def _add_to_heartbeat(self, state: dict[str, Any]) -> None:
        if self.services:
            self.services.contact.overhear(self._agent)
            state["configurations"][gateway_api.ABILITY_KEY] = True
        notifications.report_versions(state, cfg.CONF.agent.extensions)
        # The server asks only about these.
        ours = [
            each.router_id
            for each in self._our_routers()
            if each.accepted.get("distributed")
            or each.accepted.get(gateway_api.PORTS_KEY)
        ]
        if choice := self._choice.for_server(ours):
            state["configurations"][route_api.CHOICE_KEY] = choice

    def _log_choice(self) -> None:
        hosted = list(self._agent.router_info)
        LOG.info(
            "l3_route_agent has taken %d of this node's %d routers",
            len(self._our_routers()),
            len(hosted),
        )
        if unmatched := self._choice.unmatched(hosted):
            LOG.warning(
                "Ids in include_routers or exclude_routers of no router here: %s",
                ", ".join(unmatched),
            )

    def _keep_gateways(self, conf: Any, services: Services) -> None:
        try:
            pairs = options.read_pairs(conf)
        except GatewayError as error:
            LOG.error("No gateway bridge is kept: %s. Then restart the agent.", error)
            return
        if pairs:
            routers = self._agent.router_info
            self.gateways = GatewayKeeper(
                conf, pairs, routers, lambda: services.readiness.ready
            )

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
            self._register(features, functools.partial(self._create_router, ours))

    def _register(self, features: Collection[str], create: Callable[..., Any]) -> None:
        """``create`` gets the stock class, and then that class's arguments."""
        stock = self._registered_classes()[frozenset(features)]
        self._api.register_router(list(features), functools.partial(create, stock))

    def _registered_classes(self) -> Any:
        """The API has no call that returns them."""
        return compat.ROUTER_CLASSES.get(compat.ROUTER_FACTORY.get(self._api))

    def _leave_ours_untouched(self, mismatches: list[str]) -> None:
        """The stock classes would rewrite them, and ours cannot be trusted here."""
        LOG.error(
            "l3_route_agent does not fit this Neutron: %s. It takes no router, and "
            "those that it had go on forwarding but get no update. Upgrade "
            "l3-route-agent, or remove the extension to hand them back.",
            "; ".join(mismatches),
        )

        def create_unless_ours(stock: Any, **kwargs: Any) -> Any:
            observed = _survey(kwargs["router_id"])
            if observed and observed.armed:
                raise RuntimeError("l3_route_agent leaves this router untouched")
            return stock(**kwargs)

        for features in list(self._registered_classes()):
            self._register(features, create_unless_ours)

    def _create_router(self, ours: Any, stock: Any, **kwargs: Any) -> Any:
        assert self.services
        agent, payload = kwargs["agent"], kwargs["router"]
        router_id = kwargs["router_id"]
        takes = self._choice.takes(
            router_id, kind_of(payload), lambda: self._was_ours(router_id)
        )
        before = agent.router_info.get(router_id)
        if before and (takes or isinstance(before, ReconciledRouter)):
            # Its kind has changed, and the agent would just drop the old object.
            removal.rebuild(agent, payload, self.services.state)
            return agent.router_info[router_id]
        if not takes:
            self.services.state.forget(router_id)
            return stock(**kwargs)
        if self._choice.in_doubt:
            # A rebuild removes every sign that it was ours.
            self._taken.add(router_id)
        # Our hook must follow all others, in whatever order they were listed.
        manager = agent.l3_ext_manager
        ordered = sorted(manager, key=lambda each: each.obj is self)
        compat.LOADED_EXTENSIONS.set(manager, ordered)
        return ours(self.services.router_context, **kwargs)

    def _was_ours(self, router_id: str) -> bool:
        """By its iptables rules; after a reboot, by its record."""
        assert self.services
        if router_id in self._taken:
            return True
        if observed := _survey(router_id):
            return observed.armed
        return self.services.state.records.stamp(router_id) is not None


def _survey(router_id: str) -> Observed | None:
    survey = Survey((), (), rule_options(Settings()), netutils.is_ipv6_enabled())
    return client.survey(names.namespace(router_id), survey)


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
    if not drivers.load_ovs_interface_driver(conf):
        raise _Obstacle("it plugs into OVS only. Set interface_driver to openvswitch.")
    settings = options.read_settings(
        conf, netutils.is_ipv6_enabled(), kernel_has_groups=False
    )
    try:
        return entrypoints.check_node(rule_options(settings), settings.use_ipv6)
    except ProgramError as error:
        raise _Obstacle(f"{error}. {client.NETFILTER_REMEDY}") from error
    except selinux.Denied as error:
        raise _Obstacle(f"{error}. {selinux.REMEDY}") from error
    except (daemon.FailedToDropPrivileges, OSError) as error:
        cause = f"its privileged daemon cannot run ({error})."
        raise _Obstacle(f"{cause} {client.DAEMON_REMEDY}") from error
