"""Turns on the service plugins that the other L3 extensions need."""

import functools

from functional.sandbox import config
from functional.stack import deployment

_PLUGINS = (
    "router",
    "port_forwarding",
    "conntrack_helper",
    "ndp_proxy",
    "qos",
    "firewall_v2",
)
_FIREWALL_PROVIDER = (
    "FIREWALL_V2:fwaas_db:neutron_fwaas.services.firewall.service_drivers"
    ".agents.agents.FirewallAgentDriver:default"
)


@functools.cache
def enable():
    """They stay on: a router that uses none of them is served as before."""
    stack = deployment.deployment().stack
    providers = {"service_providers": {"service_provider": _FIREWALL_PROVIDER}}
    config.write_ini(config.SERVER_FILE, config.server(_PLUGINS), providers)
    for server in (stack.api, stack.rpc_server):
        server.kill_group()
        server.start()
