"""Adds two attributes to requests about routers."""

from typing import Any

from neutron_lib.api import extensions

from l3_route_agent.server import compat
from l3_route_agent.server.deferred import api_definition


class Deferred_floating_ips(extensions.APIExtensionDescriptor):
    api_definition = api_definition

    @classmethod
    def get_resources(cls) -> list[Any]:
        compat.require_router_plugin(api_definition.PLUGIN)
        return []
