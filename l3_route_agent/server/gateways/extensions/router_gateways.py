"""Refuses BFD by its name, where Neutron would not know the attribute."""

from typing import Any

from neutron_lib.api import extensions

from l3_route_agent.server import compat
from l3_route_agent.server.gateways import api_definition


class Router_gateways(extensions.APIExtensionDescriptor):
    api_definition = api_definition

    @classmethod
    def get_resources(cls) -> list[Any]:
        compat.require_router_plugin(api_definition.PLUGIN)
        return []
