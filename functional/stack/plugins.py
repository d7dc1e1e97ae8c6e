"""Turns on the server's optional service plugins."""

from functional.sandbox import config
from functional.stack import deployment

FOR_OTHER_EXTENSIONS = (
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

_plugins = {"router"}
_options = {}


def enable(*plugins, **options):
    """They stay on: a router that uses none of them is served as before."""
    if _plugins.issuperset(plugins) and options.items() <= _options.items():
        return
    _plugins.update(plugins)
    _options.update(options)
    stack = deployment.deployment().stack
    config.write_ini(
        config.SERVER_FILE,
        config.server(sorted(_plugins, key=lambda name: (name != "router", name))),
        {"service_providers": {"service_provider": _FIREWALL_PROVIDER}},
        {"DEFAULT": _options},
    )
    for server in (stack.api, stack.rpc_server):
        server.kill_group()
        server.start()
