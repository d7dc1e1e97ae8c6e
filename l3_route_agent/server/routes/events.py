"""Follows changes to ports, routers and agents, and tells agents what to fetch."""

from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa
from neutron.db import agentschedulers_db
from neutron_lib import constants
from neutron_lib.callbacks import events, registry, resources
from neutron_lib.db import api as db_api
from neutron_lib.plugins import constants as plugin_constants
from neutron_lib.plugins import directory

from l3_route_agent.server.routes import reports, view, writing


def subscribe() -> None:
    registry.subscribe(_port_updated, resources.PORT, events.AFTER_UPDATE)
    registry.subscribe(_port_deleted, resources.PORT, events.AFTER_DELETE)
    registry.subscribe(_updating_router, resources.ROUTER, events.PRECOMMIT_UPDATE)
    registry.subscribe(_deleting_router, resources.ROUTER, events.PRECOMMIT_DELETE)
    registry.subscribe(_agent_heard_from, resources.AGENT, events.AFTER_UPDATE)


def notify(context: Any, router_ids: Iterable[str]) -> None:
    """Call it after the commit, or the agent may fetch too early."""
    l3_plugin = directory.get_plugin(plugin_constants.L3)
    # OVN's router plugin has no agents.
    notifier = getattr(l3_plugin, "agent_notifiers", {}).get(constants.AGENT_TYPE_L3)
    if notifier:
        notifier.routers_updated(context, sorted(router_ids), schedule_routers=False)


def _notify_where(context: Any, condition: sa.ColumnElement[bool]) -> None:
    notify(context, _routers_with_routes(context, condition))


@db_api.retry_if_session_inactive()
def _routers_with_routes(context: Any, condition: sa.ColumnElement[bool]) -> list[str]:
    query = sa.select(view.routes.c.router_id).where(condition).distinct()
    with db_api.CONTEXT_READER.using(context) as session:
        return list(session.scalars(query))


def _port_updated(_resource: str, _event: str, _trigger: Any, payload: Any) -> None:
    before, after = payload.states[0], payload.latest_state
    if before["fixed_ips"] != after["fixed_ips"]:
        _notify_where(payload.context, view.routes.c.nexthop_port_id == after["id"])


def _port_deleted(_resource: str, _event: str, _trigger: Any, payload: Any) -> None:
    port_id = payload.latest_state["id"]
    _notify_where(payload.context, view.routes.c.nexthop_port_id == port_id)


def _updating_router(_resource: str, _event: str, _trigger: Any, payload: Any) -> None:
    session, request = payload.context.session, payload.request_body or {}
    router = payload.states[0]
    if request.get("routes_added"):
        writing.check_room(session, router["id"], len(request["routes"]))
    if request.get("admin_state_up") not in (None, router["admin_state_up"]):
        reports.forget(session, router_id=router["id"])


def _deleting_router(_resource: str, _event: str, _trigger: Any, payload: Any) -> None:
    writing.delete_all(payload.context, payload.latest_state["id"])


def _agent_heard_from(_resource: str, _event: str, _trigger: Any, payload: Any) -> None:
    agent, context = payload.desired_state, payload.context
    if not agent or agent.get("agent_type") != constants.AGENT_TYPE_L3:
        return
    if not agentschedulers_db.services_available(agent["admin_state_up"]):
        # It has removed its routers. Enabling it again starts a full sync.
        _forget_agent(context, agent["id"])
    elif agent.get("start_flag"):
        # Its reports have just lapsed, even any that its new process has sent.
        hosted = sa.select(view.bindings.c.router_id).filter_by(l3_agent_id=agent["id"])
        _notify_where(context, view.routes.c.router_id.in_(hosted))


@db_api.retry_if_session_inactive()
def _forget_agent(context: Any, agent_id: str) -> None:
    with db_api.CONTEXT_WRITER.using(context) as session:
        reports.forget(session, agent_id=agent_id)
