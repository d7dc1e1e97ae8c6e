"""Asks the Neutron server for a router, as the agent does."""

from typing import Any

import oslo_messaging
from neutron_lib import context, rpc
from neutron_lib.agent import topics

from l3_route_agent.cli.base import CommandError

_TIMEOUT_SECONDS = 60


def fetch_router(conf: Any, router_id: str) -> Any:
    oslo_messaging.set_transport_defaults(control_exchange="neutron")
    rpc.init(conf)
    try:
        client = rpc.get_client(
            oslo_messaging.Target(topic=topics.L3PLUGIN, version="1.0")
        )
        routers = client.prepare(timeout=_TIMEOUT_SECONDS, retry=1).call(
            context.get_admin_context_without_session(),
            "sync_routers",
            host=conf.host,
            router_ids=[router_id],
        )
    except oslo_messaging.MessagingException as error:
        raise CommandError(
            "the server must say which of its routes are still wanted, and did not "
            f"({error}). Give the agent's files with --config-file"
        ) from None
    finally:
        rpc.cleanup()
    for router in routers:
        if router["id"] == router_id:
            return router
    raise CommandError(f"the server does not have it on the host {conf.host}")
