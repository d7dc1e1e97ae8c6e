"""The service plugin that neutron-server loads as ``router_gateways``."""

import functools

from neutron.api import extensions as neutron_extensions
from neutron.conf.db import l3_extra_gws_db
from neutron_lib.api.definitions import (
    l3,
    l3_enable_default_route_ecmp,
    l3_ext_gw_multihoming,
)
from neutron_lib.db import resource_extend
from neutron_lib.services import base
from oslo_config import cfg

from l3_route_agent.server import compat
from l3_route_agent.server.gateways import (
    actions,
    agents,
    api_definition,
    extensions,
    networks,
    ports,
)

PRIVATE_NAMES = (
    compat.AGENT_CANDIDATES,
    compat.BIND_PORT,
    compat.CHECK_GATEWAY,
    compat.CHECK_OVERLAP,
    compat.CREATE_GATEWAY_PORT,
    compat.DESCRIBE_PORTS,
    compat.GET_ROUTER_ROW,
    compat.OFFER_SUBNET,
    compat.REPORT_FLOATING_IPS,
    compat.REPORT_ROLES,
    compat.SYNC_ROUTERS,
    compat.UPDATE_ROUTER,
)


class RouterGatewaysPlugin(base.ServicePluginBase):
    supported_extension_aliases = (
        api_definition.ALIAS,
        l3_ext_gw_multihoming.ALIAS,
        l3_enable_default_route_ecmp.ALIAS,
    )

    def __init__(self) -> None:
        super().__init__()
        _install()

    @classmethod
    def get_plugin_type(cls) -> str:
        return api_definition.ALIAS

    def get_plugin_description(self) -> str:
        return api_definition.DESCRIPTION


@functools.cache
def _install() -> None:
    """Cached, because Neutron may make a plugin twice."""
    compat.require(api_definition.PLUGIN, *PRIVATE_NAMES)
    l3_extra_gws_db.register_db_l3_extragws_opts()
    if cfg.CONF.enable_default_route_bfd:
        raise RuntimeError(f"Unset enable_default_route_bfd: {api_definition.NO_BFD}")
    neutron_extensions.append_api_extensions_path(list(extensions.__path__))
    resource_extend.register_funcs(l3.ROUTERS, [ports.extend_router])
    actions.install()
    agents.install()
    networks.install()
