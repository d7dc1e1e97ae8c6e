"""The configuration files of the sandbox's Neutron, for releases 26 to 29."""

import configparser
import sys
from pathlib import Path

from functional.sandbox import seal
from functional.sandbox.ovs import OpenVSwitch

CHECKOUT = Path(__file__).resolve().parents[2]
PREFIX = Path(sys.prefix)
ETC = seal.STATE / "etc"
NEUTRON_STATE = seal.STATE / "neutron"

API_PORT = 9696
API_URL = f"http://127.0.0.1:{API_PORT}"
BROKER_PORT = 5672
TRANSPORT_URL = f"rabbit://guest:guest@127.0.0.1:{BROKER_PORT}/"
DATABASE_SOCKET = seal.STATE / "mariadb.sock"
DATABASE_URL = f"mysql+pymysql://root@localhost/neutron?unix_socket={DATABASE_SOCKET}"

INTEGRATION_BRIDGE = "br-int"
PHYSICAL_BRIDGE = "br-ex"
PHYSICAL_NETWORK = "physnet"

COMMON_FILE = ETC / "neutron.conf"
SERVER_FILE = ETC / "server.ini"
L2_AGENT_FILE = ETC / "openvswitch_agent.ini"
L3_AGENT_FILE = ETC / "l3_agent.ini"
MIDDLEWARE = CHECKOUT / "functional/sandbox/middleware"

ROUTE_PLUGIN, GATEWAY_PLUGIN = "router_routes", "router_gateways"
FLOATING_IP_PLUGINS = ("deferred_floating_ips", "auto_floating_ips")
# At one thread per core, the stock agent's sleeping arpings fill the pool.
STOCK_TUNING = {"thread_pool_size": 64}

_MOST_ROUTES = 50_000
# Neutron's own filter expects one context and one file under /etc.
_NEUTRON_PRIVSEP_FILTER = (
    r"RegExpFilter, privsep-helper, root, privsep-helper, "
    r"--config-file, .+, --config-file, .+, "
    r"--privsep_context, neutron\.privileged\.\w+, --privsep_sock_path, /.+"
)


def write_ini(path, *layers):
    """Write {section: {option: value}} mappings; later layers override earlier."""
    parser = configparser.ConfigParser(interpolation=None)
    for layer in layers:
        parser.read_dict(layer)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        parser.write(file)


def root_helper(name, prefix=PREFIX, filter_folders=()):
    """Write a rootwrap.conf for an installation, and return the command using it."""
    folder = ETC / f"{name}-rootwrap"
    write_ini(
        folder / "filters/neutron-privsep.filters",
        {"Filters": {"neutron_privsep": _NEUTRON_PRIVSEP_FILTER}},
    )
    filters = [*filter_folders, prefix / "etc/neutron/rootwrap.d", folder / "filters"]
    settings = {
        "filters_path": ",".join(map(str, filters)),
        "exec_dirs": f"{prefix}/bin,/usr/sbin,/usr/bin,/sbin,/bin",
        "rlimit_nofile": 1024,
    }
    write_ini(folder / "rootwrap.conf", {"DEFAULT": settings})
    return f"{prefix}/bin/neutron-rootwrap {folder}/rootwrap.conf"


def common():
    return {
        "DEFAULT": {
            "host": seal.HOSTNAME,
            "state_path": NEUTRON_STATE,
            "transport_url": TRANSPORT_URL,
            "rpc_ping_enabled": True,
            "use_stderr": True,
        },
        "oslo_concurrency": {"lock_path": NEUTRON_STATE / "lock"},
        "privsep": STOCK_TUNING,
        "ovs": {
            "ovsdb_connection": OpenVSwitch.connection,
            "integration_bridge": INTEGRATION_BRIDGE,
            "datapath_type": OpenVSwitch.datapath_type,
        },
        # Bulk port creation fails with security groups turned off.
        "securitygroup": {"enable_security_group": True, "firewall_driver": "noop"},
    }


def _api_pipeline():
    """Write Neutron's api-paste.ini, with one more filter, and return its path."""
    paste = configparser.ConfigParser(interpolation=None)
    paste.read(PREFIX / "etc/neutron/api-paste.ini")
    pipelines = paste["composite:neutronapi_v2_0"]
    pipelines["noauth"] = pipelines["noauth"].replace(
        " extensions ", " claimed_identity extensions "
    )
    paste["filter:claimed_identity"] = {
        "paste.filter_factory": "claimed_identity:filter_factory"
    }
    path = ETC / "api-paste.ini"
    write_ini(path, paste)
    return path


def server(service_plugins):
    extension_drivers = ["port_security"]
    if "qos" in service_plugins:
        extension_drivers.append("qos")
    resources = ("network", "subnet", "port", "router", "floatingip", "router_route")
    quotas = {f"quota_{resource}": _MOST_ROUTES for resource in resources}
    # Counting costs time, and only the route plugin's tests need it.
    if ROUTE_PLUGIN not in service_plugins:
        quotas["quota_driver"] = "neutron.db.quota.driver_null.DbQuotaDriverNull"
    return {
        "DEFAULT": {
            "core_plugin": "ml2",
            "service_plugins": ",".join(service_plugins),
            "auth_strategy": "noauth",
            "api_paste_config": _api_pipeline(),
            "api_workers": 1,
            "rpc_workers": 1,
            "dhcp_agent_notification": False,
            "notify_nova_on_port_status_changes": False,
            "notify_nova_on_port_data_changes": False,
            "max_routes": _MOST_ROUTES,
            "l3_ha_network_type": "vlan",
            # An agent that a test has stopped must keep its routers and ports.
            "agent_down_time": 3600,
        },
        "database": {"connection": DATABASE_URL},
        "quotas": quotas,
        "ml2": {
            "type_drivers": "vlan,flat,local",
            "mechanism_drivers": "openvswitch",
            "extension_drivers": ",".join(extension_drivers),
        },
        "ml2_type_vlan": {"network_vlan_ranges": f"{PHYSICAL_NETWORK}:3000:3099"},
    }


def l2_agent():
    return {
        "agent": {"root_helper": root_helper("l2"), "polling_interval": 1},
        "ovs": {"bridge_mappings": f"{PHYSICAL_NETWORK}:{PHYSICAL_BRIDGE}"},
    }


def overlay_server(tenant_networks):
    """Over `server`. HA routers' own networks are of the same type as tenants'."""
    return {
        "DEFAULT": {"l3_ha_network_type": tenant_networks},
        "ml2": {
            "type_drivers": "vxlan,vlan,flat,local",
            "mechanism_drivers": "openvswitch,l2population",
        },
        "ml2_type_vxlan": {"vni_ranges": "3000:3099"},
    }


def overlay_l2_agent(address):
    """Over `l2_agent`."""
    return {
        "agent": {
            "tunnel_types": "vxlan",
            "l2_population": True,
            "arp_responder": True,
        },
        "ovs": {"local_ip": address},
        "securitygroup": {"firewall_driver": "openvswitch"},
    }


def l3_agent(extensions, prefix):
    # Another installation must bring its own filter, as an operator's would.
    filter_folders = [CHECKOUT / "rootwrap.d"] if prefix == PREFIX else []
    return {
        "DEFAULT": {"interface_driver": "openvswitch", "periodic_fuzzy_delay": 0},
        "agent": {
            "root_helper": root_helper("l3", prefix, filter_folders),
            "extensions": ",".join(extensions),
        },
    }
