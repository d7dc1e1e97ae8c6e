"""Every private name of Neutron's that the server side uses, and what it patches."""

from neutron_lib.plugins import constants as plugin_constants
from neutron_lib.plugins import directory

from l3_route_agent import private_names
from l3_route_agent.private_names import Attribute, Method

_SCHEDULER = "neutron.scheduler.l3_agent_scheduler:L3Scheduler"
_ROUTERS = "neutron.services.l3_router.l3_router_plugin:L3RouterPlugin"
_RPC = "neutron.api.rpc.handlers.l3_rpc:L3RpcCallback"
_FORWARDS = "neutron.services.portforwarding.pf_plugin:PortForwardingPlugin"

SYNC_ROUTERS = Method(_RPC, "sync_routers", "context")
REPORT_FLOATING_IPS = Method(
    _RPC, "update_floatingip_statuses", "context router_id fip_statuses"
)
REPORT_ROLES = Method(_RPC, "update_ha_routers_states", "context")
BIND_PORT = Method(
    _RPC, "_ensure_host_set_on_port", "context host port router_id ha_router_port"
)
CANDIDATES = Method(_SCHEDULER, "_get_candidates", "plugin context router")
SCHEDULE = Method(_SCHEDULER, "schedule", "plugin context router_id candidates")
BIND_ROUTER = Method(_SCHEDULER, "bind_router", "plugin context router_id agent_id")

CREATE_ROUTER = Method(_ROUTERS, "create_router", "context router")
UPDATE_ROUTER = Method(_ROUTERS, "update_router", "context id router")
DELETE_ROUTER = Method(_ROUTERS, "delete_router", "context id")
ADD_INTERFACE = Method(
    _ROUTERS, "add_router_interface", "context router_id interface_info"
)
REMOVE_INTERFACE = Method(
    _ROUTERS, "remove_router_interface", "context router_id interface_info"
)
CONFIRM_INTERFACE_UNUSED = Method(
    _ROUTERS, "_confirm_router_interface_not_in_use", "context router_id subnet"
)
FIND_USERS_OF_INTERFACE = Method(_ROUTERS, "_check_router_interface_not_in_use", None)
GATEWAY_IS_USED = Method(
    _ROUTERS, "router_gw_port_has_floating_ips", "context router_id"
)
GET_ROUTER_ROW = Method(_ROUTERS, "_get_router", "context router_id")
CHECK_GATEWAY = Method(_ROUTERS, "_validate_gw_info", "context info ext_ips router")
CHECK_OVERLAP = Method(
    _ROUTERS, "_check_for_dup_router_subnets", "context router subnets device_owner"
)
CREATE_GATEWAY_PORT = Method(
    _ROUTERS, "_create_router_gw_port", "context router network_id ips update_gw_port"
)
OFFER_SUBNET = Method(
    _ROUTERS, "_update_router_gw_port", "context router_id network subnet"
)
DESCRIBE_PORTS = Method(
    _ROUTERS, "_populate_mtu_and_subnets_for_ports", "context ports"
)
AGENT_CANDIDATES = Method(_ROUTERS, "get_l3_agent_candidates", "context router agents")
DISASSOCIATE = Method(_ROUTERS, "disassociate_floatingips", "context port_id")
# The one place where an association is made, moved or ended, within its transaction.
ASSOCIATE = Method(_ROUTERS, "_update_fip_assoc", "context request floating_ip")
FIND_ASSOCIATION = Method(_ROUTERS, "_get_assoc_data", "context request floating_ip")
FIND_FIXED_IP = Method(
    _ROUTERS, "_internal_fip_assoc_data", "context request project_id"
)
REFUSE_FIXED_IP_CHANGE = Method(
    _ROUTERS, "prevent_internal_ip_change_for_fip", "context port_id new_fixed_ips"
)
NOTIFY_OF_FLOATING_IP = Method(
    _ROUTERS, "_notify_floating_ip_change", "context floating_ip"
)
REFUSE_PORT_WITH_FLOATING_IP = Method(
    _FORWARDS, "_check_port_has_binding_floating_ip", "context port_forwarding"
)


def require(part: str, *members: Attribute) -> None:
    """Stops the server at start, rather than let it serve wrong answers."""
    if found := list(private_names.mismatches(members)):
        raise RuntimeError(
            f"{part} does not fit this release of Neutron: {'; '.join(found)}. "
            "Install a release of l3-route-agent that supports it"
        )


def require_router_plugin(part: str) -> None:
    """Call it once every plugin is loaded. Our patches would not reach OVN's."""
    loaded = directory.get_plugin(plugin_constants.L3)
    if not isinstance(loaded, CREATE_ROUTER.find_owner()):
        raise RuntimeError(f"{part} needs the plugin `router` in service_plugins")
