"""Stands in for the `router_routes` plugin's end of the status call."""

import oslo_messaging
from neutron_lib import rpc

from l3_route_agent.model import route_api


class RoutePlugin:
    """Like the real one, it ignores a report on an older version of a route."""

    target = oslo_messaging.Target(version=route_api.STATUS_RPC_VERSION)

    def __init__(self, server):
        self._server = server
        self.calls = []
        topic = oslo_messaging.Target(topic=route_api.STATUS_TOPIC, server="plugin")
        self._listener = rpc.get_server(topic, [self])
        self._listener.start()

    def stop(self):
        self._listener.stop()

    def update_route_statuses(self, context, router_id, host, statuses):
        self.calls.append((host, statuses))
        router = self._server.routers.get(router_id, {})
        for route in router.get(route_api.PAYLOAD_KEY, ()):
            report = statuses.get(route["id"])
            if report and all(
                report[key] == route[key] for key in ("nexthop", "revision_number")
            ):
                self._server.route_statuses[route["id"]] = {
                    key: report[key] for key in ("status", "status_reason", "share")
                }
