"""Values for ``router_scheduler_driver`` that heed the segments of routed networks.

A gateway port cannot be bound on a node that does not reach its segment. The server
then fails that node's whole fetch, and with it the node's other routers.
"""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

from neutron.extensions import segment as segment_extension
from neutron.objects import network, subnet
from neutron.scheduler import l3_agent_scheduler
from neutron_lib import constants, exceptions
from neutron_lib.api.definitions import portbindings
from neutron_lib.db import api as db_api
from neutron_lib.plugins import directory
from oslo_log import log

from l3_route_agent.server import compat

LOG = log.getLogger(__name__)

_NOT_BOUND = (portbindings.VIF_TYPE_UNBOUND, portbindings.VIF_TYPE_BINDING_FAILED)

# The segments that a gateway may be on, each with the hosts that reach it.
Reach = Mapping[str, set[str]]


class SegmentOutOfReach(exceptions.Conflict):
    message = (
        "The node of agent %(agent_id)s does not reach the segment of the gateway "
        "of router %(router_id)s."
    )


class _HeedsSegments(l3_agent_scheduler.L3Scheduler):
    def __init__(self) -> None:
        used = compat.CANDIDATES, compat.SCHEDULE, compat.BIND_ROUTER
        compat.require(type(self).__name__, *used)
        super().__init__()

    def schedule(
        self, plugin: Any, context: Any, router_id: str, candidates: Any = None
    ) -> Any:
        """The server calls this on each update of a router, before it tells agents."""
        port = _gateway_port(plugin, context, router_id)
        reach = _reach(context, port) if port else None
        if port is None or reach is None:
            return super().schedule(plugin, context, router_id, candidates)
        router = plugin.get_router(context, router_id)
        hosting = plugin.get_l3_agents_hosting_routers(context, [router_id])
        hosts = set().union(*reach.values())
        if router.get("ha"):
            agents = candidates or compat.CANDIDATES(self, plugin, context, router)
            hosts = _best_segment(reach, hosting, agents)
        for agent in hosting:
            if agent.host not in hosts and not _works_on(port, agent.host):
                LOG.info("Router %s leaves %s: no segment", router_id, agent.host)
                plugin.remove_router_from_l3_agent(context, agent.id, router_id)
        offered = candidates or compat.CANDIDATES(self, plugin, context, router)
        if fitting := [agent for agent in offered if agent.host in hosts]:
            return super().schedule(plugin, context, router_id, fitting)
        if offered and not candidates:
            LOG.warning("No L3 agent reaches the gateway of router %s", router_id)
        return None

    def bind_router(
        self, plugin: Any, context: Any, router_id: str, agent_id: str, **how: Any
    ) -> Any:
        """An operator's own choice of agent comes straight here."""
        admin = context.elevated()
        port = _gateway_port(plugin, admin, router_id)
        if port and (reach := _reach(admin, port)) is not None:
            host = directory.get_plugin().get_agent(admin, agent_id)["host"]
            if not any(host in hosts for hosts in reach.values()):
                raise SegmentOutOfReach(agent_id=agent_id, router_id=router_id)
        return super().bind_router(plugin, context, router_id, agent_id, **how)


class SegmentScheduler(_HeedsSegments, l3_agent_scheduler.LeastRoutersScheduler):
    """Of the agents that reach the segment, the one with the fewest routers."""


class AZSegmentScheduler(_HeedsSegments, l3_agent_scheduler.AZLeastRoutersScheduler):
    """The same, within the router's availability zones."""


def _gateway_port(plugin: Any, context: Any, router_id: str) -> dict[str, Any] | None:
    if not segment_extension.SegmentPluginBase.is_loaded():
        return None
    routers = plugin.get_routers(context, filters={"id": [router_id]})
    port_ids = [router["gw_port_id"] for router in routers if router["gw_port_id"]]
    ports = port_ids and directory.get_plugin().get_ports(context, {"id": port_ids})
    return ports[0] if ports else None


def _reach(context: Any, port: Mapping[str, Any]) -> Reach | None:
    """None if any node will do."""
    with db_api.CONTEXT_READER.using(context):
        subnets = subnet.Subnet.get_objects(context, network_id=port["network_id"])
    if own := {fixed["subnet_id"] for fixed in port["fixed_ips"]}:
        usable = [each for each in subnets if each.id in own]
    else:
        usable = [
            each
            for each in subnets
            if not each.service_types
            or constants.DEVICE_OWNER_ROUTER_GW in each.service_types
        ]
    reach: dict[str, set[str]] = {s.segment_id: set() for s in usable if s.segment_id}
    if not reach:
        return None
    with db_api.CONTEXT_READER.using(context):
        mapped = network.SegmentHostMapping.get_objects(context, segment_id=list(reach))
    for each in mapped:
        reach[each.segment_id].add(each.host)
    return reach


def _works_on(port: Mapping[str, Any], host: str) -> bool:
    """A mapping that has lapsed is no reason to stop a router that is forwarding."""
    bound = port[portbindings.VIF_TYPE] not in _NOT_BOUND
    return bound and port[portbindings.HOST_ID] == host


def _best_segment(
    reach: Reach, hosting: Sequence[Any], agents: Sequence[Any]
) -> set[str]:
    """An HA router's nodes must share one, since its gateway cannot change segment."""
    votes = collections.Counter(agent.host for agent in agents)
    votes.update({agent.host: len(agents) + 1 for agent in hosting})
    return reach[max(sorted(reach), key=lambda s: sum(votes[h] for h in reach[s]))]
