"""Mounts /v2.0/auto-floating-ips, and adds an attribute to networks."""

from typing import Any

from neutron.api.v2 import resource_helper
from neutron_lib.api import extensions

from l3_route_agent.server import compat
from l3_route_agent.server.automatic import api_definition
from l3_route_agent.server.automatic.api_definition import COLLECTION_NAME


class Auto_floating_ips(extensions.APIExtensionDescriptor):
    api_definition = api_definition

    @classmethod
    def get_resources(cls) -> Any:
        compat.require_router_plugin(api_definition.PLUGIN)
        return resource_helper.build_resource_info(
            {COLLECTION_NAME: api_definition.RESOURCE_NAME},
            {COLLECTION_NAME: api_definition.RESOURCE_ATTRIBUTE_MAP[COLLECTION_NAME]},
            api_definition.ALIAS,
            translate_name=True,
        )
