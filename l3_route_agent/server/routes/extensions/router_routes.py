"""Mounts /v2.0/router-routes."""

from typing import Any

from neutron.api.v2 import resource_helper
from neutron_lib.api import extensions

from l3_route_agent.server.routes import api_definition, quota


class Router_routes(extensions.APIExtensionDescriptor):
    api_definition = api_definition

    @classmethod
    def get_resources(cls) -> Any:
        quota.register()
        return resource_helper.build_resource_info(
            {api_definition.COLLECTION_NAME: api_definition.RESOURCE_NAME},
            api_definition.RESOURCE_ATTRIBUTE_MAP,
            api_definition.ALIAS,
            translate_name=True,
            allow_bulk=True,
        )
