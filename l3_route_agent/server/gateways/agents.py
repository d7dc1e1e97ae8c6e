"""What agents are sent of a router's other gateways, and which agents may have it."""

from collections.abc import Callable, Mapping
from typing import Any

import sqlalchemy as sa
from neutron.db import models_v2
from neutron.db.models import l3, l3agent
from neutron_lib import constants
from neutron_lib import context as neutron_context
from neutron_lib.api.definitions import portbindings
from neutron_lib.callbacks import events, registry, resources
from neutron_lib.exceptions import l3 as l3_exceptions

from l3_route_agent.model import choice, gateway_api, route_api
from l3_route_agent.model.parts import kind_of
from l3_route_agent.server import compat, sweeps
from l3_route_agent.server.gateways import actions, ports
from l3_route_agent.server.gateways.requests import GATEWAYS

Router = dict[str, Any]

_routers, _links = l3.Router.__table__, l3.RouterPort.__table__
_floating_ips, _ports = l3.FloatingIP.__table__, models_v2.Port.__table__
_WITH_SEVERAL = (
    sa.select(_links.c.router_id)
    .join(_routers, _routers.c.id == _links.c.router_id)
    .where(
        _links.c.port_type == constants.DEVICE_OWNER_ROUTER_GW,
        _links.c.port_id != _routers.c.gw_port_id,
    )
    .distinct()
)
_ON_OTHER_GATEWAYS = (
    sa.select(_floating_ips.c.id, _floating_ips.c.status)
    .join(_routers, _routers.c.id == _floating_ips.c.router_id)
    .join(_ports, _ports.c.id == _routers.c.gw_port_id)
    .where(_ports.c.network_id != _floating_ips.c.floating_network_id)
)


def install() -> None:
    compat.AGENT_CANDIDATES.wrap(_candidates)
    compat.REPORT_FLOATING_IPS.wrap(_report_floating_ips)
    compat.REPORT_ROLES.wrap(_report_roles)
    compat.SYNC_ROUTERS.wrap(_sync_routers)
    registry.subscribe(_agent_heard_from, resources.AGENT, events.AFTER_UPDATE)


def _can_run(configurations: Mapping[str, Any], router: Router) -> bool:
    words = configurations.get(route_api.CHOICE_KEY, "")
    is_left = choice.is_left(words, router["id"], kind_of(router))
    return bool(configurations.get(gateway_api.ABILITY_KEY)) and not is_left


def _has_several(router: Router) -> bool:
    return len(router.get(GATEWAYS) or ()) > 1


def _candidates(
    stock: Callable[..., Any],
    context: Any,
    sync_router: Router,
    *more: Any,
    **named: Any,
) -> list[Any]:
    read = sweeps.router_plugin().get_configuration_dict
    is_gaining = actions.gaining_gateways.get() == sync_router["id"]
    needs_us = is_gaining or _has_several(sync_router)
    return [
        agent
        for agent in stock(context, sync_router, *more, **named)
        if not needs_us or _can_run(read(agent), sync_router)
    ]


def _sync_routers(stock: Any, context: Any, **arguments: Any) -> list[Router]:
    routers: list[Router] = stock(context, **arguments)
    admin, (handler,) = neutron_context.get_admin_context(), stock.args
    return [
        _with_gateways(handler, admin, arguments.get("host"), each)
        if _has_several(each) and each.get("gw_port")
        else each
        for each in routers
    ]


def _with_gateways(
    handler: Any, context: Any, host: str | None, router: Router
) -> Router:
    plugin, router_id = sweeps.router_plugin(), router["id"]
    try:
        every = ports.of_router(context, router_id)
        unserved = _unserved(context, router_id)
    except l3_exceptions.RouterNotFound:
        # The agent is about to hear of that.
        every, unserved = [], {}
    others = [port for port in every if port["id"] != router["gw_port"]["id"]]
    for port in others:
        compat.BIND_PORT(handler, context, host, port, router_id, router.get("ha"))
    compat.DESCRIBE_PORTS(plugin, context, others)
    for floating_ip_id, status in unserved.items():
        if status != constants.FLOATINGIP_STATUS_DOWN:
            plugin.update_floatingip_status(
                context, floating_ip_id, constants.FLOATINGIP_STATUS_DOWN
            )
    first_network = router["gw_port"]["network_id"]
    return gateway_api.withheld(router, first_network) | {gateway_api.PORTS_KEY: others}


def _unserved(context: Any, router_id: str) -> dict[str, str]:
    """The statuses of its other gateways' floating IPs, if its agent lacks those."""
    query = _ON_OTHER_GATEWAYS.where(_floating_ips.c.router_id == router_id)
    if not (found := sweeps.rows(context, query)):
        return {}
    plugin = sweeps.router_plugin()
    router = plugin.get_router(context, router_id)
    agents = plugin.list_l3_agents_hosting_router(context, router_id)["agents"]
    # A node that has just become active may report before the server knows its role.
    active = [
        e for e in agents if e.get("ha_state") == constants.HA_ROUTER_STATE_ACTIVE
    ]
    if len(active) > 1:
        # A dead node stays active for a while. The ports go to its successor at once.
        hosts = {
            each[portbindings.HOST_ID]
            for each in ports.of_router(context, router_id)[:1]
        }
        active = [each for each in active if each["host"] in hosts]
    is_served = any(
        _can_run(each["configurations"], router) for each in active or agents
    )
    return {} if is_served else {row.id: row.status for row in found}


def _report_floating_ips(
    stock: Callable[..., Any],
    context: Any,
    router_id: str,
    fip_statuses: dict[str, str],
) -> Any:
    """Neutron's port forwarding extension takes a forward that is pushed to it."""
    unserved = _unserved(neutron_context.get_admin_context(), router_id)
    down = dict.fromkeys(unserved, constants.FLOATINGIP_STATUS_DOWN)
    return stock(context, router_id, fip_statuses | down)


def _report_roles(stock: Callable[..., Any], context: Any, **arguments: Any) -> Any:
    result = stock(context, **arguments)
    states = arguments["states"].items()
    if ids := [i for i, state in states if state == constants.HA_ROUTER_STATE_ACTIVE]:
        _have_fetched(context, _links.c.router_id.in_(ids))
    return result


def _agent_heard_from(_resource: str, _event: str, _trigger: Any, payload: Any) -> None:
    agent = payload.desired_state or {}
    if agent.get("agent_type") == constants.AGENT_TYPE_L3 and agent.get("start_flag"):
        bindings = l3agent.RouterL3AgentBinding.__table__
        hosted = sa.select(bindings.c.router_id).filter_by(l3_agent_id=agent["id"])
        _have_fetched(payload.context, _links.c.router_id.in_(hosted))


def _have_fetched(context: Any, condition: Any) -> None:
    """Another kind of agent may serve them now, and a fetch puts the statuses right."""
    if rows := sweeps.rows(context, _WITH_SEVERAL.where(condition)):
        notifier = sweeps.router_plugin().agent_notifiers[constants.AGENT_TYPE_L3]
        ids = [row.router_id for row in rows]
        notifier.routers_updated(context, ids, schedule_routers=False)
