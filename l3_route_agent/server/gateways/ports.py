"""A router's gateway ports. The first is Neutron's own; the others are plain rows."""

import ipaddress
from typing import Any

from neutron_lib import constants
from neutron_lib.callbacks import events, registry, resources
from neutron_lib.callbacks.exceptions import CallbackFailure
from neutron_lib.db import api as db_api
from neutron_lib.exceptions import extraroute as route_exceptions
from neutron_lib.exceptions import l3 as l3_exceptions
from neutron_lib.plugins import directory

from l3_route_agent.server import compat, sweeps
from l3_route_agent.server.gateways.api_definition import BadGateways
from l3_route_agent.server.gateways.requests import FIXED_IPS, GATEWAYS, Port, Request

_OWNER = constants.DEVICE_OWNER_ROUTER_GW


def extend_router(router: dict[str, Any], row: Any) -> None:
    router[GATEWAYS] = [
        {
            "network_id": port.network_id,
            FIXED_IPS: [
                {"subnet_id": each.subnet_id, "ip_address": each.ip_address}
                for each in port.fixed_ips
            ],
        }
        for port in _in_order(row)
    ]


def _in_order(row: Any) -> list[Any]:
    """After the first, by age."""
    ports = (each.port for each in row.attached_ports if each.port_type == _OWNER)
    return sorted(ports, key=lambda p: (p.id != row.gw_port_id, p.standard_attr_id))


@db_api.retry_if_session_inactive()
def of_router(context: Any, router_id: str) -> list[Port]:
    with db_api.CONTEXT_READER.using(context):
        ids = [port.id for port in _in_order(_row(context, router_id))]
        found = directory.get_plugin().get_ports(context.elevated(), {"id": ids})
    return sorted(found, key=lambda port: ids.index(port["id"])) if ids else []


def create(context: Any, router_id: str, request: Request) -> None:
    """Beside the first."""
    plugin, network_id = sweeps.router_plugin(), request["network_id"]
    addresses = request.get(FIXED_IPS, [])
    with db_api.CONTEXT_READER.using(context):
        row = _row(context, router_id)
        # With no routes, since this gateway replaces none.
        compat.CHECK_GATEWAY(plugin, context, request, addresses, _Routeless)
        subnets = _subnets_of(context, network_id)
        require_unsegmented(context, network_id)
        if all(port.network_id != network_id for port in _in_order(row)):
            compat.CHECK_OVERLAP(plugin, context, row, subnets, _OWNER)
    compat.CREATE_GATEWAY_PORT(plugin, context, row, network_id, addresses, False)


class _Routeless:
    route_list = ()


def require_unsegmented(context: Any, network_id: str) -> None:
    """The schedulers heed the segment of the first gateway alone."""
    if any(each.get("segment_id") for each in _subnets_of(context, network_id)):
        raise BadGateways(
            cause=f"only the first may be on the routed network {network_id}"
        )


def require_no_floating_ips(context: Any, router_id: str, network_id: str) -> None:
    on_it = {"router_id": [router_id], "floating_network_id": [network_id]}
    if sweeps.router_plugin().get_floatingips_count(context.elevated(), on_it):
        raise l3_exceptions.RouterExternalGatewayInUseByFloatingIp(
            router_id=router_id, net_id=network_id
        )


def require_no_routes(context: Any, router: dict[str, Any], network_id: str) -> None:
    nexthops = [ipaddress.ip_address(e["nexthop"]) for e in router["routes"] or ()]
    for subnet in _subnets_of(context, network_id):
        if any(each in ipaddress.ip_network(subnet["cidr"]) for each in nexthops):
            raise route_exceptions.RouterInterfaceInUseByRoute(
                router_id=router["id"], subnet_id=subnet["id"]
            )


@db_api.retry_if_session_inactive()
def require_first_unused(context: Any, router_id: str) -> None:
    """Asks the plugins that know only the first gateway, such as VPNaaS."""
    with db_api.CONTEXT_WRITER.using(context):
        payload = events.DBEventPayload(
            context, states=(_row(context, router_id),), resource_id=router_id
        )
        try:
            registry.publish(
                resources.ROUTER_GATEWAY,
                events.BEFORE_DELETE,
                sweeps.router_plugin(),
                payload=payload,
            )
        except CallbackFailure as failure:
            raise failure.errors[0].error from failure


@db_api.retry_if_session_inactive()
def put_first(context: Any, router_id: str, port_id: str) -> None:
    with db_api.CONTEXT_WRITER.using(context):
        row = _row(context, router_id)
        row.gw_port_id = port_id
        row.bump_revision()


def readdress(context: Any, port: Port, request: Request) -> None:
    fixed_ips = {"port": {"fixed_ips": request[FIXED_IPS]}}
    directory.get_plugin().update_port(context.elevated(), port["id"], fixed_ips)


def delete(context: Any, port: Port) -> None:
    directory.get_plugin().delete_port(
        context.elevated(), port["id"], l3_port_check=False
    )


def _row(context: Any, router_id: str) -> Any:
    return compat.GET_ROUTER_ROW(sweeps.router_plugin(), context, router_id)


def _subnets_of(context: Any, network_id: str) -> list[Any]:
    core = directory.get_plugin()
    return list(core.get_subnets(context.elevated(), {"network_id": [network_id]}))
