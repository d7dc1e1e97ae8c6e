"""Every private name of Neutron's that we use, and every method that we patch.

A release may change any of them without notice, so ``mismatches`` checks them at start.
"""

import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

F = TypeVar("F")

_AGENT = "neutron.agent.l3.agent:L3NATAgent"
_SERVER_API = "neutron.agent.l3.agent:L3PluginApi"
_HA_ROUTER = "neutron.agent.l3.ha_router:HaRouter"
_FIP_NAMESPACE = "neutron.agent.l3.dvr_fip_ns:FipNamespace"
_IPTABLES = "neutron.agent.linux.iptables_manager:IptablesManager"
_EXTENSIONS = "neutron.agent.l3.extensions."
_FORWARDING = _EXTENSIONS + "port_forwarding:PortForwardingAgentExtension"
_HELPERS = _EXTENSIONS + "conntrack_helper:ConntrackHelperAgentExtension"
_PROXIES = _EXTENSIONS + "ndp_proxy:NDPProxyAgentExtension"
_FIREWALL = (
    "neutron_fwaas.services.firewall.service_drivers.agents.drivers.linux"
    ".iptables_fwaas_v2:IptablesFwaasDriver"
)
# These matter only if the agent has loaded them.
_OPTIONAL = _FORWARDING, _HELPERS, _PROXIES, _FIREWALL

MEMBERS: list["Attribute"] = []


class Attribute:
    """One that the class ``owner`` gives its objects."""

    def __init__(self, owner: str, name: str) -> None:
        self.owner, self.name = owner, name
        MEMBERS.append(self)

    def find_owner(self) -> Any:
        return pkgutil.resolve_name(self.owner)

    def get(self, target: Any) -> Any:
        return getattr(target, self.name)

    def set(self, target: Any, value: Any) -> None:
        setattr(target, self.name, value)

    def override(self, member: F) -> F:
        """Decorates a member of a subclass, which then has Neutron's name too."""
        return cast(F, _Override(self.name, member))

    def mismatch(self, owner: type) -> str | None:
        members = (each for base in owner.__mro__ for each in vars(base).values())
        functions = map(inspect.unwrap, filter(inspect.isfunction, members))
        is_used = any(self.name in each.__code__.co_names for each in functions)
        return None if is_used else "is gone"


class Method(Attribute):
    """``parameters`` are those that are passed to it, by us or by Neutron."""

    def __init__(self, owner: str, name: str, parameters: str = "") -> None:
        super().__init__(owner, name)
        self._parameters = parameters.split()

    def __call__(self, target: Any, *arguments: Any) -> Any:
        return self.get(target)(*arguments)

    def patch(self, target: Any, wrap: Callable[[Any], Callable[..., Any]]) -> None:
        """``wrap`` gets the method, and returns what takes its place."""
        self.set(target, wrap(self.get(target)))

    def mismatch(self, owner: type) -> str | None:
        if not hasattr(owner, self.name):
            return "is gone"
        try:
            inspect.signature(self.get(owner)).bind("self", *self._parameters)
        except TypeError:
            return f"no longer takes ({', '.join(self._parameters)})"
        return None


class _Override:
    def __init__(self, name: str, member: object) -> None:
        self._name, self._member = name, member

    def __set_name__(self, subclass: type, own_name: str) -> None:
        for name in (own_name, self._name):
            setattr(subclass, name, self._member)


def mismatches() -> Iterator[str]:
    for member in MEMBERS:
        module, _, class_name = member.owner.partition(":")
        if member.owner in _OPTIONAL and module not in sys.modules:
            continue
        try:
            finding = member.mismatch(member.find_owner())
        except (ImportError, AttributeError) as error:
            finding = f"cannot be found ({error})"
        if finding:
            yield f"{class_name}.{member.name} {finding}"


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

LIST_ROUTERS = Method(_SERVER_API, "get_router_ids", "context")
FETCH_ROUTERS = Method(_SERVER_API, "get_routers", "context router_ids")
DECLARE_QUEUE = Method(
    "oslo_messaging._drivers.impl_rabbit:Consumer", "declare", "conn"
)

HA_STATE_PATH = Attribute(_HA_ROUTER, "_ha_state_path")
ADD_VIP = Method(_HA_ROUTER, "_add_vip", "ip_cidr interface")
REMOVE_VIP = Method(_HA_ROUTER, "_remove_vip", "ip_cidr")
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
MERGE_IPTABLES = Method(_IPTABLES, "_modify_rules", "lines table table_name")

DELETE_FORWARDS = Method(
    _FORWARDING, "_process_delete", "context forwards router device namespace iptables"
)
STORE_FORWARDS = Method(_FORWARDING, "_store_local", "forwards event")
REPORT_FORWARDS = Method(
    _FORWARDING, "_sending_port_forwarding_fip_status", "router statuses"
)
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
