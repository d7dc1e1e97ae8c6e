"""Whatever passes with the stock classes must pass with ours."""

PASSED = "success"

# Tests that pass with stock and not with ours, each with its reason.
_ROUTES = "it looks for extra routes in keepalived's configuration"
_RAISES = "it expects an error for a missing fg- port, which we plug again at once"
_KEEPS = "it expects the fip namespace to outlive its last router"
_MOCKS = "it expects a call to a method of the stock class"
EXCEPTIONS = {
    "ha.test_ha_router_update_ecmp_routes": _ROUTES,
    "ha.test_keepalived_configuration": _ROUTES,
    "ha.test_ha_router_update_floatingip_statuses": "it expects ACTIVE from a standby",
    "ha.test_ha_router_without_gw_ipv6_forwarding_state": (
        "it expects IPv6 forwarding off on a standby, where we keep it ready"
    ),
    "dvr.test_dvr_process_fips_with_no_gw_port_in_namespace": _RAISES,
    "dvr.test_dvr_update_gateway_port_with_no_gw_port_in_namespace": _RAISES,
    "dvr.test_dvr_update_gateway_port_no_fip_fg_port_recovers_itself_with_fpr": _RAISES,
    "dvr.test_dvr_router_fip_associations_exist_when_router_reenabled": _KEEPS,
    "dvr.test_dvr_router_rule_and_route_table_cleared_when_fip_removed": _KEEPS,
    "dvr.test_dvr_ha_router_with_centralized_fip_calls_keepalived_cidr": _MOCKS,
    "dvr.test_dvr_router_with_centralized_fip_calls_keepalived_cidr": _MOCKS,
    "dvr.test_dvr_lifecycle_no_ha_with_snat_with_fips_with_cent_fips_no_gw": (
        "it calls a private stock method in a snat namespace that we do not make"
    ),
    "dvr.test_floating_ip_not_deployed_on_dvr_no_external_agent": (
        "it reads fip_ns, which we leave unset on a node with no way out"
    ),
    "dvr.test_prevent_snat_rule_exist_on_restarted_agent": (
        "it looks for a stock rule in iptables"
    ),
    "extensions.test_legacy_router_fip_portforwarding": (
        "it looks for the stock extension's rules in iptables"
    ),
    "dvr.test_dvr_non_ha_router_update": "it appends an agent's name to namespaces'",
}

# All its networks share one segment, so the fg- port's proxy ARP races with the VM.
# Neutron marks it unstable too.
_UNSTABLE = ("dvr.test_fip_connection_for_address_scope",)

# Parts of the names of the only tests that may fail with stock too.
_STOCK_MAY_FAIL = (
    "_qos",  # not every kernel has tc's police action
    "deleted_while_agent_sync",  # Neutron 29's queue brings the router back
    # These need a second agent, which does not work in Neutron 29's tests.
    "ha_router_conf_on_restarted_agent",
    "ha_router_lost_gw_connection",
    "ha_router_failover",
    "ha_router_unbound_from_agents",
    # Neutron 29 skips these, or they fail within its own classes.
    "dvr_ha_router_interface_mtu_update",
    "lifecycle_ha_with_snat_with_fips_with_cent_fips_no_gw",
    "keepalived_state_change_bulk_rpc",
    "get_centralized_fip_cidr_set",
)


def objections(stock, ours, exceptions):
    """Why the comparison fails, by test. A run maps its tests to their statuses."""
    found = {}
    for test in sorted(stock.keys() | ours.keys() | exceptions.keys()):
        if test not in stock or test not in ours:
            found[test] = "it did not run with both sets of classes"
        elif test in _UNSTABLE:
            continue
        elif test in exceptions:
            if ours[test] == PASSED:
                found[test] = "it passes now: remove it from the exceptions"
        elif stock[test] == PASSED and ours[test] != PASSED:
            found[test] = "it passes with stock, and not with ours"
        elif stock[test] != PASSED and not any(p in test for p in _STOCK_MAY_FAIL):
            # Or a broken harness, failing every test twice, would pass.
            found[test] = "it does not pass with stock, so it compares nothing"
    return found
