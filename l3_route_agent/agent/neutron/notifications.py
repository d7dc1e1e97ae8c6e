"""Hears of the changes to ports and subnets that ML2 fans out to all agents."""

from collections.abc import Callable
from typing import Any

import oslo_messaging
from neutron.api.rpc.callbacks import resources
from neutron.api.rpc.handlers import resources_rpc
from neutron_lib import constants, rpc

from l3_route_agent.model.objects import Fields, fields_of


def report_versions(agent_state: dict[str, Any]) -> None:
    """The server pushes only the versions of an object that some agent has asked for.

    It stores them, and would tell all other servers again with each heartbeat.
    """
    agent_state.pop("resource_versions", None)
    if agent_state.get("start_flag"):
        agent_state["resource_versions"] = {
            kind: resources.get_resource_cls(kind).VERSION
            for kind in (resources.PORT, resources.SUBNET)
        }


class _Endpoint:
    target = oslo_messaging.Target(
        version="1.1", namespace=constants.RPC_NAMESPACE_RESOURCES
    )

    def __init__(self, notice: Callable[[Fields], None]) -> None:
        self._notice = notice

    def push(self, context: Any, resource_list: list[Any], **_: Any) -> None:
        # Nearly all concern other nodes, and are not worth making objects of.
        for primitive in resource_list:
            self._notice(fields_of(primitive))


class Pushes:
    """Of a deleted object, only the id is told."""

    def __init__(
        self, on_port: Callable[[Fields], None], on_subnet: Callable[[Fields], None]
    ) -> None:
        self._connection = rpc.Connection()
        for kind, notice in ((resources.PORT, on_port), (resources.SUBNET, on_subnet)):
            topic = resources_rpc.resource_type_versioned_topic(kind)
            self._connection.create_consumer(topic, [_Endpoint(notice)], fanout=True)
        self._connection.consume_in_threads()

    def stop(self) -> None:
        self._connection.close()
