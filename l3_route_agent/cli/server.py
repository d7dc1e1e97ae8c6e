"""Asks the Neutron server, as the agent does. None of it changes where routers are."""

import contextlib
from collections.abc import Iterator
from typing import Any

import oslo_messaging
from neutron_lib import constants
from neutron_lib.agent import topics

from l3_route_agent.cli.base import CommandError
from l3_route_agent.model import gateway_api
from l3_route_agent.model.objects import Fields, fields_of

_TIMEOUT_SECONDS = 60
# For all of a node's routers in one answer.
_LONG_TIMEOUT_SECONDS = 300
_ADMIN_CONTEXT = {"is_admin": True, "roles": ["admin"]}


class Server:
    def __init__(self, transport: Any, host: str) -> None:
        self._transport, self._host = transport, host

    def routers(self, router_id: str | None = None) -> dict[str, Any]:
        """This node's, by id. To list their ids first would schedule others here."""
        found = self._call(
            oslo_messaging.Target(topic=topics.L3PLUGIN, version="1.0"),
            "sync_routers",
            _TIMEOUT_SECONDS if router_id else _LONG_TIMEOUT_SECONDS,
            host=self._host,
            router_ids=[router_id] if router_id else None,
        )
        asked = (each for each in found if router_id in (None, each["id"]))
        return {each["id"]: gateway_api.merged(each) for each in asked}

    def ports_on(self, subnet_id: str) -> list[Fields]:
        target = oslo_messaging.Target(topic=topics.L3PLUGIN, version="1.2")
        method = "get_ports_by_subnet"
        return list(self._call(target, method, host=self._host, subnet_id=subnet_id))

    def pull(self, kind: str, **filters: Any) -> list[Fields]:
        target = oslo_messaging.Target(
            topic=topics.PLUGIN,
            version="1.1",
            namespace=constants.RPC_NAMESPACE_RESOURCES,
        )
        found = self._call(
            target, "bulk_pull", resource_type=kind, version=None, filter_kwargs=filters
        )
        return list(map(fields_of, found))

    def _call(
        self,
        target: Any,
        method: str,
        timeout: int = _TIMEOUT_SECONDS,
        **arguments: Any,
    ) -> Any:
        client = oslo_messaging.get_rpc_client(
            self._transport, target, timeout=timeout, retry=1
        )
        return client.call(_ADMIN_CONTEXT, method, **arguments)


@contextlib.contextmanager
def connected(conf: Any) -> Iterator[Server]:
    oslo_messaging.set_transport_defaults(control_exchange="neutron")
    url = oslo_messaging.TransportURL.parse(conf)
    # It would name our one queue from a shared file, under a lock that we lack.
    url.query["use_queue_manager"] = "false"
    transport = oslo_messaging.get_rpc_transport(conf, url)
    try:
        # A call would wait for the broker for ever. Nobody listens for this cast.
        nowhere = oslo_messaging.Target(topic="l3-route-agent-nobody")
        oslo_messaging.get_rpc_client(transport, nowhere, retry=1).cast({}, "nothing")
        yield Server(transport, conf.host)
    except oslo_messaging.MessagingException as error:
        raise CommandError(
            f"the server must be asked, and did not answer ({error}). Check the "
            "broker, and give the agent's files with --config-file"
        ) from None
    finally:
        transport.cleanup()


def fetch_router(conf: Any, router_id: str) -> Any:
    with connected(conf) as server:
        if router := server.routers(router_id).get(router_id):
            return router
    raise CommandError(f"the server does not have it on the host {conf.host}")
