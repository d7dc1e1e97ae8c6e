"""Every private name of Neutron's that we use, and every method that we patch.

A release may change any of them without notice, so ``mismatches`` checks them at start.
"""

import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from l3_route_agent import private_names
from l3_route_agent.private_names import Attribute, Method

_AGENT = "neutron.agent.l3.agent:L3NATAgent"
_SERVER_API = "neutron.agent.l3.agent:L3PluginApi"
_HA_ROUTER = "neutron.agent.l3.ha_router:HaRouter"
_FIP_NAMESPACE = "neutron.agent.l3.dvr_fip_ns:FipNamespace"
_IPTABLES = "neutron.agent.linux.iptables_manager:IptablesManager"
_EXTENSIONS = "neutron.agent.l3.extensions."
_FORWARDING = _EXTENSIONS + "port_forwarding:PortForwardingAgentExtension"
_QOS = _EXTENSIONS + "qos.base:L3QosAgentExtensionBase"
_HELPERS = _EXTENSIONS + "conntrack_helper:ConntrackHelperAgentExtension"
_PROXIES = _EXTENSIONS + "ndp_proxy:NDPProxyAgentExtension"
_FIREWALL = (
    "neutron_fwaas.services.firewall.service_drivers.agents.drivers.linux"
    ".iptables_fwaas_v2:IptablesFwaasDriver"
)
# These matter only if the agent has loaded them.
_OPTIONAL = _FORWARDING, _QOS, _HELPERS, _PROXIES, _FIREWALL

ROUTER_FACTORY = Attribute(
    "neutron.agent.l3.l3_agent_extension_api:L3AgentExtensionAPI", "_router_factory"
)
ROUTER_CLASSES = Attribute("neutron.agent.l3.agent:RouterFactory", "_routers")

UPDATE_QUEUE = Attribute(_AGENT, "_queue")
IS_EXITING = Attribute(_AGENT, "_exiting")
FIP_NAMESPACES = Attribute(_AGENT, "_fip_namespaces")
START_WORKERS = Method(_AGENT, "_process_routers_loop")
PROCESS_UPDATE = Method(_AGENT, "_process_update")
FULL_SYNC = Method(_AGENT, "fetch_and_sync_all_routers", "context ns_manager")
ADD_ROUTER = Method(_AGENT, "_process_added_router", "router")
REMOVE_ROUTER = Method(_AGENT, "_safe_router_removed", "router_id")
REPORT_STATE = Method(_AGENT + "WithStateReport", "_report_state")
HEARTBEATS = Attribute(_AGENT + "WithStateReport", "state_rpc")
SEND_HEARTBEAT = Method("neutron.agent.rpc:PluginReportStateAPI", "report_state", None)
LOADED_EXTENSIONS = Attribute(
    "neutron.agent.l3.l3_agent_extensions_manager:L3AgentExtensionsManager",
    "extensions",
)

LIST_ROUTERS = Method(_SERVER_API, "get_router_ids", "context")
FETCH_ROUTERS = Method(_SERVER_API, "get_routers", "context router_ids")
REPORT_ROLES = Method(_SERVER_API, "update_ha_routers_states", "context states")
DECLARE_QUEUE = Method(
    "oslo_messaging._drivers.impl_rabbit:Consumer", "declare", "conn"
)

HA_STATE_PATH = Attribute(_HA_ROUTER, "_ha_state_path")
CONFIGURE_GATEWAY_IPV6 = Method(
    _HA_ROUTER, "_configure_ipv6_params_on_gw", "port namespace device enabled"
)
INIT_CONNTRACKD = Method(_HA_ROUTER, "_init_conntrackd_manager", "process_monitor")
INIT_KEEPALIVED = Method(_HA_ROUTER, "_init_keepalived_manager", "process_monitor")
VRRP_INSTANCE = Method(_HA_ROUTER, "_get_keepalived_instance")
VRRP_CONFIG = Method(
    "neutron.agent.linux.keepalived:KeepalivedInstance", "build_config"
)
WRITE_KEEPALIVED_CONFIG = Method(
    "neutron.agent.linux.keepalived:KeepalivedManager", "_output_config_file"
)
WRITE_RADVD_CONFIG = Method(
    "neutron.agent.linux.ra:DaemonMonitor", "_generate_radvd_conf", "ports"
)

UPDATE_ARP_ENTRY = Method(
    "neutron.agent.l3.dvr_local_router:DvrLocalRouter",
    "_update_arp_entry",
    "ip mac subnet_id operation device",
)
RULE_PRIORITIES = Attribute(_FIP_NAMESPACE, "_rule_priorities")
FIP_PORT_LOCK = Method(_FIP_NAMESPACE, "_fip_port_lock", "device")
WRITE_ALLOCATIONS = Method(
    "neutron.agent.l3.item_allocator:ItemAllocator", "_write_allocations"
)

APPLY_IPTABLES = Method(_IPTABLES, "_apply")
SYNC_IPTABLES = Method(_IPTABLES, "_apply_synchronized")
MERGE_IPTABLES = Method(_IPTABLES, "_modify_rules", "lines table table_name")
DIFF_IPTABLES = Method(
    _IPTABLES.partition(":")[0], "_generate_path_between_rules", "old new"
)
RESTORE_IPTABLES = Method(_IPTABLES, "_run_restore", "command lines")
LOG_IPTABLES_ERROR = Method(_IPTABLES, "_log_restore_err", "error lines")

DELETE_FORWARDS = Method(
    _FORWARDING, "_process_delete", "context forwards router device namespace iptables"
)
FORWARDED_ROUTER = Method(_FORWARDING, "_get_router_info", "router_id")
LIMITED_ROUTER = Method(_QOS, "_get_router_info", "router_id")
DELETE_HELPERS = Method(_HELPERS, "_process_delete", "helpers iptables")
HELPERS_IPTABLES = Method(_HELPERS, "_get_iptables_manager", "router")
CREATE_PROXIES, DELETE_PROXIES = (
    (
        Method(_PROXIES, name, "proxies device namespace iptables"),
        Method(_PROXIES, f"{name}_dvr", "proxies near_end far_end device namespace"),
    )
    for name in ("_process_create", "_process_delete")
)
DROP_FIREWALLED = (
    Method(_FIREWALL, "_remove_conntrack_new_firewall", "mode routers group"),
    Method(_FIREWALL, "_remove_conntrack_updated_firewall", "mode routers old new"),
)
FIREWALL_IPTABLES = Method(_FIREWALL, "_get_ipt_mgrs_with_if_prefix", "mode router")

MEMBERS = list(private_names.among(list(globals().values())))


def mismatches() -> Iterator[str]:
    return private_names.mismatches(
        each
        for each in MEMBERS
        if each.owner not in _OPTIONAL or each.owner.partition(":")[0] in sys.modules
    )


def hide_routers(extensions: Iterable[Any], ours: type) -> None:
    """We do these extensions' work on our routers, so they must not find those."""

    def hiding(find: Callable[[str], Any]) -> Callable[[str], Any]:
        return lambda router_id: None if isinstance(r := find(router_id), ours) else r

    for each in extensions:
        if each.name == "port_forwarding":
            FORWARDED_ROUTER.patch(each.obj, hiding)
        elif each.name in ("fip_qos", "gateway_ip_qos"):
            LIMITED_ROUTER.patch(each.obj, hiding)
