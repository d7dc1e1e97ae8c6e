"""The types that environment.yaml puts in the place of Heat's own.

Each keeps the properties and the stored id of the type that it stands in for.
"""

import copy
import ipaddress
from typing import Any

from heat.common import exception
from heat.engine import support
from heat.engine.resources.openstack.neutron import extraroute, router

_DEFERRED = "deferred-floating-ips"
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
        super().handle_update(definition, template_diff, changes)

    def handle_delete(self) -> Any:
        if self.resource_id is None:
            return None
        # Those that it was created with.
        for each in (self.properties[self.VALUE_SPECS] or {}).get("interfaces", ()):
            with self.client_plugin().ignore_not_found:
                self.client().remove_interface_router(
                    self.resource_id, {**each, _SUSPEND: True}
                )
        return super().handle_delete()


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
        changes = {"external_gateway_info": {}, _SUSPEND: True}
        with self.client_plugin().ignore_not_found:
            self.client().update_router(
                self.resource_id.partition(":")[0], {"router": changes}
            )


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
