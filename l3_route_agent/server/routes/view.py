"""A route as it stands now, as one SQL query.

The resolved nexthop and the status are worked out on every read, and never stored. So
no missed event can leave them stale, and show, list, filters and the agent's payload
cannot disagree.
"""

import datetime
from typing import Any

import sqlalchemy as sa
from neutron.db import models_v2
from neutron.db.models import agent, l3, l3_attrs, l3agent, l3ha
from neutron.plugins.ml2 import models as ml2_models
from neutron_lib import constants
from neutron_lib.db import standard_attr
from oslo_config import cfg
from oslo_utils import timeutils

from l3_route_agent.model import route_api
from l3_route_agent.model.parts import Kind
from l3_route_agent.server.routes import models

PENDING = "PENDING"
# A router that is not HA has this binding, or none.
_ONLY_BINDING = 1

routes = models.StaticRoute.__table__
reports = models.RouteReport.__table__
attributes = standard_attr.StandardAttribute.__table__
routers = l3.Router.__table__
ports = models_v2.Port.__table__
bindings = l3agent.RouterL3AgentBinding.__table__
agents = agent.Agent.__table__
_kinds = l3_attrs.RouterExtraAttributes.__table__
_ha_bindings = l3ha.L3HARouterAgentPortBinding.__table__
_distributed_bindings = ml2_models.DistributedPortBinding.__table__
_other_agents = agents.alias("other_agents")
_router_ports = l3.RouterPort.__table__
_addresses = models_v2.IPAllocation.__table__
_router_addresses = _addresses.alias("router_addresses")

_is_ipv6 = routes.c.destination.contains(":")
_is_candidate = sa.and_(
    _addresses.c.port_id == routes.c.nexthop_port_id,
    sa.case((_addresses.c.ip_address.contains(":"), 6), else_=4)
    == sa.case((_is_ipv6, 6), else_=4),
)
# By subnet, not by prefix: the router may have the same prefix on another network,
# where that address is another machine's.
_is_attached = (
    sa.exists()
    .where(
        _router_ports.c.router_id == routes.c.router_id,
        _router_addresses.c.port_id == _router_ports.c.port_id,
        _router_addresses.c.subnet_id == _addresses.c.subnet_id,
    )
    .correlate(routes, _addresses)
)
_resolved_nexthop = sa.func.coalesce(
    routes.c.nexthop,
    sa.select(sa.func.min(_addresses.c.ip_address))
    .where(_is_candidate, _is_attached)
    .correlate(routes)
    .scalar_subquery(),
)
_unresolved_reason = sa.case(
    (_resolved_nexthop.is_not(None), sa.null()),
    (
        ~sa.exists().where(ports.c.id == routes.c.nexthop_port_id).correlate(routes),
        "the nexthop port has been deleted",
    ),
    (
        sa.exists().where(_is_candidate).correlate(routes),
        "the nexthop port's subnet is not attached to the router",
    ),
    (_is_ipv6, "the nexthop port has no IPv6 address"),
    else_="the nexthop port has no IPv4 address",
)


def _oldest_live_heartbeat() -> datetime.datetime:
    return timeutils.utcnow() - datetime.timedelta(seconds=cfg.CONF.agent_down_time)


def _disabled_agents_stop() -> bool:
    return not cfg.CONF.enable_services_on_agents_with_admin_state_down


def _lacks_extension(table: Any) -> Any:
    return ~table.c.configurations.contains('"l3_route_agent"', autoescape=True)


def _some_host(condition: Any) -> Any:
    """Of those that have a distributed router."""
    return (
        sa.exists()
        .where(
            _distributed_bindings.c.router_id == routes.c.router_id,
            _other_agents.c.host == _distributed_bindings.c.host,
            _other_agents.c.agent_type == constants.AGENT_TYPE_L3,
            condition,
        )
        .correlate(routes, _kinds)
    )


def _says(sign: str, word: Any) -> Any:
    return _other_agents.c.configurations.contains(sa.literal(sign) + word + " ")


_short_id = sa.func.substr(routes.c.router_id, 1, route_api.ID_LENGTH, type_=sa.String)
_leaves_router = sa.or_(
    _kinds.c.ha & _says(route_api.LEAVES, Kind.DISTRIBUTED_HA.value),
    ~_kinds.c.ha & _says(route_api.LEAVES, Kind.DISTRIBUTED.value),
    _says(route_api.LEAVES, _short_id),
    _says(route_api.LEAVES, route_api.ALL) & ~_says(route_api.TAKES, _short_id),
)
_actives = (
    sa.select(sa.func.min(_ha_bindings.c.l3_agent_id))
    .where(
        _ha_bindings.c.router_id == routes.c.router_id,
        _ha_bindings.c.state == constants.HA_ROUTER_STATE_ACTIVE,
    )
    .correlate(routes, reports)
)
# Whose word counts. A dead node stays active in the database, beside its successor.
_speaker = sa.case(
    (
        _kinds.c.ha,
        sa.func.coalesce(
            _actives.where(
                _ha_bindings.c.l3_agent_id == reports.c.agent_id
            ).scalar_subquery(),
            _actives.scalar_subquery(),
        ),
    ),
    else_=sa.select(bindings.c.l3_agent_id)
    .where(
        bindings.c.router_id == routes.c.router_id,
        bindings.c.binding_index == _ONLY_BINDING,
    )
    .correlate(routes)
    .scalar_subquery(),
)
_agent_is_disabled = sa.and_(
    ~agents.c.admin_state_up,
    sa.bindparam(
        "disabled_agents_stop", None, sa.Boolean, callable_=_disabled_agents_stop
    ),
)
_agent_is_down = agents.c.heartbeat_timestamp < sa.bindparam(
    "oldest_live_heartbeat", None, sa.DateTime, callable_=_oldest_live_heartbeat
)
_report_is_current = sa.and_(
    reports.c.agent_id == agents.c.id,
    reports.c.agent_started_at == agents.c.started_at,
    reports.c.revision_number == attributes.c.revision_number,
    reports.c.nexthop == _resolved_nexthop,
)
# Why the agent's word cannot be taken, or NULL if it can.
_doubt = sa.case(
    (_resolved_nexthop.is_(None), _unresolved_reason),
    (~routers.c.admin_state_up, "the router is disabled"),
    (agents.c.id.is_(None) & _kinds.c.ha, "the router is not active on any agent"),
    (agents.c.id.is_(None), "the router is not on any agent"),
    (_lacks_extension(agents), "the router's agent lacks the l3_route_agent extension"),
    (
        _kinds.c.distributed & _some_host(_lacks_extension(_other_agents)),
        "an agent that has the router lacks the l3_route_agent extension",
    ),
    (
        _kinds.c.distributed & _some_host(_leaves_router),
        "an agent that has the router leaves it on the stock classes",
    ),
    (_agent_is_disabled, "the router's agent is disabled"),
    (_agent_is_down, "the router's agent is down"),
    (_report_is_current, sa.null()),
    else_="the router's agent has not reported on this route",
)

COLUMNS: dict[str, Any] = {
    "id": routes.c.id,
    "name": routes.c.name,
    "project_id": routes.c.project_id,
    "router_id": routes.c.router_id,
    "destination": routes.c.destination,
    "nexthop": routes.c.nexthop,
    "nexthop_port_id": routes.c.nexthop_port_id,
    "distance": routes.c.distance,
    "weight": routes.c.weight,
    "admin_state_up": routes.c.admin_state_up,
    "preempt": routes.c.preempt,
    "health_check": routes.c.health_check,
    "description": attributes.c.description,
    "revision_number": attributes.c.revision_number,
    "created_at": attributes.c.created_at,
    "updated_at": attributes.c.updated_at,
    "resolved_nexthop": _resolved_nexthop,
    "unresolved_reason": _unresolved_reason,
    "status": sa.case((_doubt.is_(None), reports.c.status), else_=PENDING),
    "status_reason": sa.func.coalesce(_doubt, reports.c.status_reason),
    "share": sa.case((_doubt.is_(None), reports.c.share)),
}

_SOURCE = (
    routes.join(attributes, attributes.c.id == routes.c.standard_attr_id)
    .join(routers, routers.c.id == routes.c.router_id)
    .outerjoin(_kinds, _kinds.c.router_id == routes.c.router_id)
    .outerjoin(reports, reports.c.route_id == routes.c.id)
    .outerjoin(agents, agents.c.id == _speaker)
)


def select(*names: str) -> sa.Select[Any]:
    return sa.select(*(COLUMNS[name].label(name) for name in names)).select_from(
        _SOURCE
    )
