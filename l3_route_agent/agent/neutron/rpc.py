"""The calls that we make to the server."""

from collections.abc import Callable, Mapping
from typing import Any

import oslo_messaging
from neutron.agent.common import base_agent_rpc
from neutron.api.rpc.callbacks import resources
from neutron_lib import constants, context, rpc
from neutron_lib.agent import topics

from l3_route_agent.model import route_api
from l3_route_agent.model.objects import Fields, fields_of
from l3_route_agent.model.resources import Report
from l3_route_agent.model.segments import NetworkSubnet, parse_subnet

# The server updates them one by one, while other routers' reports wait.
FLOATING_IPS_PER_CALL = 100
ROUTES_PER_CALL = 500
# A router's update waits for its subnets. The server has only just sent that update.
_TIMEOUT_SECONDS = 5

# It takes a kind of object, and filters as keywords.
Pull = Callable[..., list[Fields]]


class Server:
    def __init__(self, agent: Any) -> None:
        self._agent = agent
        self.get_ports = get_ports
        self.get_subnets = get_subnets
        self.pull = pull

    @property
    def host(self) -> str:
        return str(self._agent.host)

    def report_floating_ips(self, router_id: str, statuses: dict[str, str]) -> None:
        agent = self._agent
        agent.plugin_rpc.update_floatingip_statuses(agent.context, router_id, statuses)

    def report_routes(self, router_id: str, reports: Mapping[str, Report]) -> None:
        send_route_statuses(self.host, router_id, reports)

    def refresh_tunnels(self, port_id: str) -> None:
        """Reports the port as up, and asks for all the tunnels of its network."""
        target = oslo_messaging.Target(topic=topics.PLUGIN, version="1.9")
        # Neutron's own client would hide that the broker has not taken it.
        client = oslo_messaging.get_rpc_client(
            rpc.TRANSPORT, target, serializer=rpc.RequestContextSerializer(), retry=0
        )
        client.cast(
            context.get_admin_context_without_session(),
            "update_device_up",
            device=port_id,
            host=self.host,
            refresh_tunnels=True,
        )


def get_ports(filters: dict[str, Any]) -> list[dict[str, Any]]:
    """The metadata agent's call: the only one that filters ports by address."""
    api = base_agent_rpc.BasePluginApi(
        topics.PLUGIN, constants.RPC_NAMESPACE_METADATA, "1.0"
    )
    return list(api.get_ports(context.get_admin_context_without_session(), filters))


def pull(kind: str, timeout: int | None = None, **filters: Any) -> list[Fields]:
    """Neutron's own client would make an object of each, which takes far longer."""
    target = oslo_messaging.Target(
        topic=topics.PLUGIN, version="1.1", namespace=constants.RPC_NAMESPACE_RESOURCES
    )
    options = {"timeout": timeout, "retry": 0} if timeout else {}
    client = rpc.get_client(target).prepare(**options)
    primitives = client.call(
        context.get_admin_context_without_session(),
        "bulk_pull",
        resource_type=kind,
        version=resources.get_resource_cls(kind).VERSION,
        filter_kwargs=filters,
    )
    return list(map(fields_of, primitives))


def get_subnets(network_id: str) -> list[NetworkSubnet]:
    found = pull(resources.SUBNET, _TIMEOUT_SECONDS, network_id=network_id)
    return list(map(parse_subnet, found))


def send_route_statuses(
    host: str, router_id: str, reports: Mapping[str, Report]
) -> None:
    # Nothing is left when the routes, or the plugin itself, went before their turn.
    if not reports:
        return
    target = oslo_messaging.Target(
        topic=route_api.STATUS_TOPIC, version=route_api.STATUS_RPC_VERSION
    )
    rpc.get_client(target).prepare().call(
        context.get_admin_context_without_session(),
        "update_route_statuses",
        router_id=router_id,
        host=host,
        statuses={route_id: each._asdict() for route_id, each in reports.items()},
    )
