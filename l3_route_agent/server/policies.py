"""Who may do what to a route, unless the operator's policy file says otherwise."""

from typing import Any

from oslo_policy import policy

_COLLECTION = "/router-routes"
_ITEM = "/router-routes/{id}"


def _rule(verb: str, role: str, method: str, *paths: str) -> Any:
    return policy.DocumentedRuleDefault(
        name=f"{verb}_router_route",
        check_str=f"rule:admin_only or (role:{role} and project_id:%(project_id)s)",
        description=f"{verb.capitalize()} a router route",
        operations=[{"method": method, "path": path} for path in paths],
        scope_types=["project"],
    )


def list_rules() -> list[Any]:
    return [
        _rule("create", "member", "POST", _COLLECTION),
        _rule("get", "reader", "GET", _COLLECTION, _ITEM),
        _rule("update", "member", "PUT", _ITEM),
        _rule("delete", "member", "DELETE", _ITEM),
    ]
