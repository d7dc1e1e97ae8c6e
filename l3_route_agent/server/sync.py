"""Adds each router's routes to the answer that agents get from ``sync_routers``.

Neutron's hook for extending routers runs wherever one is read. There, the routes would
slow every router call, and reach notifications and API responses. So this wraps the
one RPC method that needs them.
"""

import functools
from collections.abc import Callable
from typing import Any

from neutron.api.rpc.handlers import l3_rpc
from neutron_lib import context as neutron_context
from neutron_lib.db import api as db_api

from l3_route_agent.model.route_api import PAYLOAD_KEY
from l3_route_agent.server import view

Routers = list[dict[str, Any]]

_QUERY = view.select(
    *("router_id", "id", "destination", "resolved_nexthop", "nexthop_port_id"),
    *("unresolved_reason", "distance", "weight", "revision_number"),
    *("status", "status_reason"),
)


@functools.cache
def install() -> None:
    """Cached, because Neutron may make a plugin twice."""
    stock: Callable[..., Routers] = l3_rpc.L3RpcCallback.sync_routers

    @functools.wraps(stock)
    def sync_routers(handler: Any, context: Any, **arguments: Any) -> Routers:
        routers = stock(handler, context, **arguments)
        found = _routes_of(
            neutron_context.get_admin_context(), [router["id"] for router in routers]
        )
        return [router | {PAYLOAD_KEY: found[router["id"]]} for router in routers]

    l3_rpc.L3RpcCallback.sync_routers = sync_routers


@db_api.retry_if_session_inactive()
def _routes_of(context: Any, router_ids: list[str]) -> dict[str, list[dict[str, Any]]]:
    found: dict[str, list[dict[str, Any]]] = {each: [] for each in router_ids}
    query = _QUERY.where(view.routes.c.router_id.in_(router_ids))
    with db_api.CONTEXT_READER.using(context) as session:
        for row in session.execute(query).mappings():
            route = dict(row)
            route["nexthop"] = route.pop("resolved_nexthop")
            found[route.pop("router_id")].append(route)
    return found
