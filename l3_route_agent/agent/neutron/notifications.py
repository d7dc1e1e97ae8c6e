"""Hears of the changes to objects that the server fans out to all agents."""

from collections.abc import Callable, Collection
from typing import Any

import oslo_messaging
from neutron.api.rpc.callbacks import resources
from neutron.api.rpc.handlers import resources_rpc
from neutron_lib import constants, rpc

from l3_route_agent.model import additions
from l3_route_agent.model.objects import Fields, fields_of

# It gets an object's fields, and whether it was created, updated or deleted.
Listener = Callable[[Fields, str], None]


def _kinds(extensions: Collection[str]) -> list[str]:
    kinds = [resources.PORT, resources.SUBNET]
    kinds += [resources.PORTFORWARDING] * (additions.FORWARDING in extensions)
    return kinds + [resources.QOS_POLICY] * any(e in extensions for e in additions.QOS)


def report_versions(agent_state: dict[str, Any], extensions: Collection[str]) -> None:
    """The server pushes only the versions of an object that some agent has asked for.

    It stores them, and would tell all other servers again with each heartbeat.
    """
    agent_state.pop("resource_versions", None)
    if agent_state.get("start_flag"):
        agent_state["resource_versions"] = {
            kind: resources.get_resource_cls(kind).VERSION
            for kind in _kinds(extensions)
        }


class _Endpoint:
    target = oslo_messaging.Target(
        version="1.1", namespace=constants.RPC_NAMESPACE_RESOURCES
    )

    def __init__(self, notice: Listener) -> None:
        self._notice = notice

    def push(
        self, context: Any, resource_list: list[Any], event_type: str, **_: Any
    ) -> None:
        # Nearly all concern other nodes, and are not worth making objects of.
        for primitive in resource_list:
            self._notice(fields_of(primitive), event_type)


class Pushes:
    """Of a deleted port or subnet, only the id is told."""

    def __init__(
        self,
        extensions: Collection[str],
        on_port: Callable[[Fields], None],
        on_subnet: Callable[[Fields], None],
        on_forward: Listener,
        on_policy: Callable[[Fields], None],
    ) -> None:
        listeners: dict[str, Listener] = {
            resources.PORT: lambda port, _: on_port(port),
            resources.SUBNET: lambda subnet, _: on_subnet(subnet),
            resources.PORTFORWARDING: on_forward,
            resources.QOS_POLICY: lambda policy, _: on_policy(policy),
        }
        self.endpoints = {
            kind: _Endpoint(listeners[kind]) for kind in _kinds(extensions)
        }
        self._connection = rpc.Connection()
        for kind, endpoint in self.endpoints.items():
            topic = resources_rpc.resource_type_versioned_topic(kind)
            self._connection.create_consumer(topic, [endpoint], fanout=True)
        self._connection.consume_in_threads()

    def stop(self) -> None:
        self._connection.close()
