"""The one call that the agent makes to the ``router_routes`` plugin."""

from collections.abc import Mapping

import oslo_messaging
from neutron_lib import context, rpc

from l3_route_agent.model import route_api
from l3_route_agent.model.resources import Report

MOST_PER_CALL = 500


def send_statuses(host: str, router_id: str, reports: Mapping[str, Report]) -> None:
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
