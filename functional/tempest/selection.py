"""Which of tempest's tests are run. None of them boots a VM or sends a packet."""

_CORE = "tempest.api.network"
_PLUGIN = "neutron_tempest_plugin.api"
_MULTIHOMING = f"{_PLUGIN}.test_routers.ExternalGWMultihomingRoutersTest"

MODULES = (
    f"{_CORE}.test_floating_ips",
    f"{_CORE}.test_floating_ips_negative",
    f"{_CORE}.test_routers",
    f"{_CORE}.test_routers_negative",
    f"{_CORE}.admin.test_floating_ips_admin_actions",
    f"{_CORE}.admin.test_routers",
    f"{_CORE}.admin.test_routers_dvr",
    f"{_CORE}.admin.test_routers_negative",
    f"{_PLUGIN}.test_floating_ips",
    f"{_PLUGIN}.test_floating_ips_negative",
    f"{_PLUGIN}.test_router_interface_fip",
    f"{_PLUGIN}.test_routers",
    f"{_PLUGIN}.test_routers_negative",
    f"{_PLUGIN}.admin.test_floating_ips_admin_actions",
    f"{_PLUGIN}.admin.test_l3_agent_scheduler",
    f"{_PLUGIN}.admin.test_routers_flavors",
    f"{_PLUGIN}.admin.test_routers_ha",
)

# The start of a test's id, and why such tests are left out.
EXCLUDED = {
    f"{_PLUGIN}.test_router_interface_fip.": (
        "Neutron does not have the extension router-interface-fip"
    ),
    f"{_MULTIHOMING}.test_create_router_enable_default_route_bfd": "we refuse BFD",
    f"{_MULTIHOMING}.test_update_router_enable_default_route_bfd": "we refuse BFD",
}

# How many tests that leaves.
EXPECTED = 135
