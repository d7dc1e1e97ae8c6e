"""Asks the Neutron server for a router, as the agent does."""

from typing import Any

import oslo_messaging
from neutron_lib.agent import topics

from l3_route_agent.cli.base import CommandError

_TIMEOUT_SECONDS = 60
_ADMIN_CONTEXT = {"is_admin": True, "roles": ["admin"]}


def fetch_router(conf: Any, router_id: str) -> Any:
    oslo_messaging.set_transport_defaults(control_exchange="neutron")
    url = oslo_messaging.TransportURL.parse(conf)
    # It would name our one queue from a shared file, under a lock that we lack.
    url.query["use_queue_manager"] = "false"
    transport = oslo_messaging.get_rpc_transport(conf, url)
    target = oslo_messaging.Target(topic=topics.L3PLUGIN, version="1.0")
    client = oslo_messaging.get_rpc_client(
        transport, target, timeout=_TIMEOUT_SECONDS, retry=1
    )
    try:
        routers = client.call(
            _ADMIN_CONTEXT, "sync_routers", host=conf.host, router_ids=[router_id]
        )
    except oslo_messaging.MessagingException as error:
        raise CommandError(
            "the server must say which of its routes are still wanted, and did not "
            f"({error}). Give the agent's files with --config-file"
        ) from None
    finally:
        transport.cleanup()
    for router in routers:
        if router["id"] == router_id:
            return router
    raise CommandError(f"the server does not have it on the host {conf.host}")
