"""The types that environment.yaml puts in the place of Heat's own.

Each keeps the properties and the stored id of the type that it stands in for.
"""

import copy
import ipaddress
from typing import Any

from heat.common import exception
from heat.engine import support
from heat.engine.resources.openstack.neutron import extraroute, router
from heat.objects import resource as stored_resources
from heat.objects import stack as stored_stacks

_DEFERRED = "deferred-floating-ips"
_GATEWAY = "external_gateway_info"
_INTERFACES = "interfaces"
_SUSPEND = "suspend_floating_ips"


def _can_suspend(resource: Any) -> bool:
    return bool(resource.client_plugin().has_extension(_DEFERRED))


class ExtraRoute(extraroute.ExtraRoute):
    """One entry of a router's routes, added and removed without rewriting the rest."""

    required_service_extension = "extraroute-atomic"
    support_status = support.SupportStatus()
    # A replacement would add the route, and deleting the old resource would remove it.
    always_replace_on_check_failed = False

    def handle_create(self) -> None:
        if self._is_on_router():
            # Deleting either of its owners would take the route from the other.
            raise exception.PhysicalResourceExists(name=self._stored_id())
        self.client().add_extra_routes_to_router(self._router_id(), self._request())
        self.resource_id_set(self._stored_id())

    def handle_update(
        self, _definition: Any, _template_diff: Any, _changes: Any
    ) -> None:
        self.client().add_extra_routes_to_router(self._router_id(), self._request())

    def handle_delete(self) -> None:
        if self.resource_id:
            with self.client_plugin().ignore_not_found:
                self.client().remove_extra_routes_from_router(
                    self._router_id(), self._request()
                )

    def handle_check(self) -> None:
        if not self._is_on_router():
            raise exception.EntityNotFound(entity="Route", name=self._stored_id())

    def needs_replace_failed(self) -> bool:
        return not self.resource_id

    def _needs_update(self, *arguments: Any, **named: Any) -> bool:
        """Also if the route is missing, as Heat's own type may have left it."""
        return (
            super()._needs_update(*arguments, **named)
            or self.status == self.FAILED
            or not self._is_on_router()
        )

    def _router_id(self) -> str:
        return str(self.properties[self.ROUTER_ID])

    def _route(self) -> dict[str, str]:
        """As Neutron spells it, since it removes a route only by the same text."""
        prefix = ipaddress.ip_interface(self.properties[self.DESTINATION])
        nexthop = ipaddress.ip_address(self.properties[self.NEXTHOP])
        return {"destination": str(prefix), "nexthop": str(nexthop)}

    def _request(self) -> dict[str, Any]:
        return {"router": {"routes": [self._route()]}}

    def _stored_id(self) -> str:
        return ":".join(self.properties[name] for name in self.PROPERTIES)

    def _is_on_router(self) -> bool:
        shown = self.client().show_router(self._router_id(), fields="routes")
        return self._route() in shown["router"]["routes"]


class Router(router.Router):
    """A router whose gateway can go while floating IPs use it."""

    def handle_update(self, definition: Any, template_diff: Any, changes: Any) -> None:
        if self.EXTERNAL_GATEWAY in changes and _can_suspend(self):
            changes[_SUSPEND] = True
        if self.VALUE_SPECS in changes:
            # Neutron takes the list only for a new router.
            specs = dict(changes.pop(self.VALUE_SPECS) or {})
            self._change_interfaces(specs.pop(_INTERFACES, ()))
            changes.update({self.VALUE_SPECS: specs} if specs else {})
        super().handle_update(definition, template_diff, changes)

    def handle_delete(self) -> Any:
        if self.resource_id is None:
            return None
        self._change_interfaces(())
        return super().handle_delete()

    def _change_interfaces(self, wanted: Any) -> None:
        before = (self.properties[self.VALUE_SPECS] or {}).get(_INTERFACES, ())
        for each in before:
            if each not in wanted:
                with self.client_plugin().ignore_not_found:
                    self.client().remove_interface_router(
                        self.resource_id, {**each, _SUSPEND: True}
                    )
        for each in wanted:
            if each not in before:
                self.client().add_interface_router(self.resource_id, each)


class RouterInterface(router.RouterInterface):
    """A router's interface that can go while floating IPs use it."""

    def handle_delete(self) -> None:
        router_id, _, target = (self.resource_id or "").partition(":")
        key, _, value = target.partition("=")
        if not value or not _can_suspend(self):
            super().handle_delete()
            return
        with self.client_plugin().ignore_not_found:
            self.client().remove_interface_router(
                router_id, {key: value, _SUSPEND: True}
            )


class RouterGateway(router.RouterGateway):
    """A router's gateway that can go while floating IPs use it."""

    def handle_delete(self) -> None:
        if not self.resource_id or not _can_suspend(self):
            super().handle_delete()
            return
        router_id, _, network_id = self.resource_id.partition(":")
        with self.client_plugin().ignore_not_found:
            shown = self.client().show_router(router_id)["router"]
            is_there = (shown[_GATEWAY] or {}).get("network_id") == network_id
            if is_there and not self._has_another_owner(router_id):
                changes = {_GATEWAY: {}, _SUSPEND: not self._may_be_renamed()}
                self.client().update_router(router_id, {"router": changes})

    def _has_another_owner(self, router_id: str) -> bool:
        """Another such resource, or the router's own properties."""
        return bool(self._others(self.resource_id)) or any(
            _GATEWAY
            in (self._declared(r.stack_id).get(r.name, {}).get("properties") or {})
            for r in self._others(router_id)
        )

    def _may_be_renamed(self) -> bool:
        """Heat may delete the old resource before it creates the new one."""
        stored = stored_resources.Resource.get_all_by_stack(self.context, self.stack.id)
        made = {name for name, each in stored.items() if each.physical_resource_id}
        return any(
            str(each.get("type")).endswith("::RouterGateway") and name not in made
            for name, each in self._declared(self.stack.id).items()
        )

    def _others(self, physical_id: str) -> list[Any]:
        find = stored_resources.Resource.get_all_by_physical_resource_id
        found = find(self.context, physical_id)
        return [r for r in found if r.id != self.id and r.action != self.DELETE]

    def _declared(self, stack_id: str) -> Any:
        """By its newest template, where ``self.stack`` may have an older one."""
        stack = stored_stacks.Stack.get_by_id(self.context, stack_id)
        if stack is None or stack.action == self.DELETE:
            return {}
        return stack.raw_template.template.get("resources") or {}


def resource_mapping() -> dict[str, type]:
    types = ExtraRoute, Router, RouterInterface, RouterGateway
    for ours in types:
        # Otherwise a stack that gains or loses the mapping replaces its resources.
        (stock,) = ours.__bases__
        _allow_substitution(stock, ours)
        _allow_substitution(ours, stock)
    return {f"L3RouteAgent::{ours.__name__}": ours for ours in types}


def _allow_substitution(old: Any, new: type) -> None:
    # Types that declare no status share one object.
    old.support_status = copy.copy(old.support_status)
    old.support_status.substitute_class = new
