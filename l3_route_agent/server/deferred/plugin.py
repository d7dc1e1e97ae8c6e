"""The service plugin that neutron-server loads as ``deferred_floating_ips``."""

import functools

from neutron.api import extensions as neutron_extensions
from neutron_lib.services import base

from l3_route_agent.server import compat, sweeps
from l3_route_agent.server.deferred import (
    api_definition,
    extensions,
    routers,
    suspension,
    waiting,
)

PRIVATE_NAMES = (
    compat.ADD_INTERFACE,
    compat.ASSOCIATE,
    compat.CONFIRM_INTERFACE_UNUSED,
    compat.CREATE_ROUTER,
    compat.DELETE_ROUTER,
    compat.DISASSOCIATE,
    compat.FIND_ASSOCIATION,
    compat.FIND_FIXED_IP,
    compat.FIND_USERS_OF_INTERFACE,
    compat.GATEWAY_IS_USED,
    compat.NOTIFY_OF_FLOATING_IP,
    compat.REMOVE_INTERFACE,
    compat.UPDATE_ROUTER,
)


class DeferredFloatingIpsPlugin(base.ServicePluginBase):
    supported_extension_aliases = (api_definition.ALIAS,)

    def __init__(self) -> None:
        super().__init__()
        _install()
        self.add_worker(
            sweeps.periodic(
                routers.remove_abandoned, waiting.sweep, sweeps.remind_agents
            )
        )

    @classmethod
    def get_plugin_type(cls) -> str:
        return api_definition.ALIAS

    def get_plugin_description(self) -> str:
        return api_definition.DESCRIPTION


@functools.cache
def _install() -> None:
    """Cached, because Neutron may make a plugin twice."""
    compat.require(api_definition.PLUGIN, *PRIVATE_NAMES)
    neutron_extensions.append_api_extensions_path(list(extensions.__path__))
    for part in (waiting, suspension, routers):
        part.install()
