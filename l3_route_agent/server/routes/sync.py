"""Adds each router's routes to the answer that agents get from ``sync_routers``.

Neutron's hook for extending routers runs wherever one is read. There, the routes would
slow every router call, and reach notifications and API responses. So this wraps the
one RPC method that needs them.
"""

import functools
from collections.abc import Callable
from typing import Any

from neutron_lib import context as neutron_context
from neutron_lib.db import api as db_api

from l3_route_agent.model.route_api import PAYLOAD_KEY
from l3_route_agent.server import compat
from l3_route_agent.server.routes import view

Routers = list[dict[str, Any]]
RoutesById = dict[str, dict[str, Any]]

_QUERY = view.select(
    *("router_id", "id", "destination", "resolved_nexthop", "nexthop_port_id"),
    *("unresolved_reason", "distance", "weight", "revision_number"),
    *("admin_state_up", "preempt", "health_check"),
    *("status", "status_reason", "share"),
).add_columns(view.routes.c.was_usable)


@functools.cache
def install() -> None:
    """Cached, because Neutron may make a plugin twice."""
    admin = neutron_context.get_admin_context
    compat.require("The router_routes plugin", compat.SYNC_ROUTERS)
    handlers = compat.SYNC_ROUTERS.find_owner()
    stock: Callable[..., Routers] = compat.SYNC_ROUTERS.get(handlers)

    @functools.wraps(stock)
    def sync_routers(handler: Any, context: Any, **arguments: Any) -> Routers:
        # A route may pass to or from the routes attribute while Neutron reads that.
        # One that has gone meanwhile is withdrawn by the update that follows.
        before = _routes_of(admin(), arguments.get("router_ids") or [])
        routers = stock(handler, context, **arguments)
        after = _routes_of(admin(), [router["id"] for router in routers])
        for router in routers:
            routes = before.get(router["id"], {}) | after.get(router["id"], {})
            router[PAYLOAD_KEY] = list(routes.values())
        return routers

    compat.SYNC_ROUTERS.set(handlers, sync_routers)


@db_api.retry_if_session_inactive()
def _routes_of(context: Any, router_ids: list[str]) -> dict[str, RoutesById]:
    found: dict[str, RoutesById] = {}
    query = _QUERY.where(view.routes.c.router_id.in_(router_ids))
    with db_api.CONTEXT_READER.using(context) as session:
        for row in session.execute(query).mappings():
            route = dict(row)
            route["nexthop"] = route.pop("resolved_nexthop")
            found.setdefault(route.pop("router_id"), {})[route["id"]] = route
    return found
