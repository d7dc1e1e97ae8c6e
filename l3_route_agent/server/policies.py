"""Who may do what, unless the operator's policy file says otherwise."""

from typing import Any

from oslo_policy import policy

SUSPEND = "suspend_floatingip"


def _rule(name: str, role: str, description: str, method: str, *paths: str) -> Any:
    return policy.DocumentedRuleDefault(
        name=name,
        check_str=f"rule:admin_only or (role:{role} and project_id:%(project_id)s)",
        description=description,
        operations=[{"method": method, "path": path} for path in paths],
        scope_types=["project"],
    )


def list_rules() -> list[Any]:
    routes, route = "/router-routes", "/router-routes/{id}"
    addresses, address = "/auto-floating-ips", "/auto-floating-ips/{id}"
    setting = "Choose where a network's automatic floating IPs come from"
    return [
        _rule("create_router_route", "member", "Create a route", "POST", routes),
        _rule("get_router_route", "reader", "Get a route", "GET", routes, route),
        _rule("update_router_route", "member", "Update a route", "PUT", route),
        _rule("delete_router_route", "member", "Delete a route", "DELETE", route),
        _rule(
            SUSPEND,
            "member",
            "Make a floating IP wait, by removing its interface or gateway",
            *("PUT", "/routers/{id}", "/routers/{id}/remove_router_interface"),
        ),
        _rule(
            "create_network:auto_floating_network_id",
            *("member", setting, "POST", "/networks"),
        ),
        _rule(
            "update_network:auto_floating_network_id",
            *("member", setting, "PUT", "/networks/{id}"),
        ),
        _rule(
            "get_auto_floating_ip",
            "reader",
            "Get a port's automatic floating IP, or why it has none",
            *("GET", addresses, address),
        ),
        _rule(
            "update_auto_floating_ip",
            "member",
            "Turn a port's automatic floating IP on or off",
            *("PUT", address),
        ),
    ]
