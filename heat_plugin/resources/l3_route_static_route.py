"""``L3RouteAgent::StaticRoute``: one route of the route API."""

from typing import Any, ClassVar

from heat.common import exception
from heat.engine import attributes, constraints, properties, translation
from heat.engine.resources.openstack.neutron import neutron
from openstack import exceptions

_PATH = "/router-routes"
# The API's names for the properties that also take a name.
_FIELDS = {"router": "router_id", "nexthop_port": "nexthop_port_id"}
_NEXTHOPS = ("nexthop", "nexthop_port")


def _text(description: str, constraint: str | None = None, **more: Any) -> Any:
    checks = [constraints.CustomConstraint(constraint)] if constraint else []
    return properties.Schema(
        properties.Schema.STRING, description, constraints=checks, **more
    )


def _number(description: str) -> Any:
    return properties.Schema(
        properties.Schema.INTEGER,
        description,
        default=1,
        constraints=[constraints.Range(1, 255)],
        update_allowed=True,
    )


def _switch(description: str) -> Any:
    return properties.Schema(
        properties.Schema.BOOLEAN, description, default=True, update_allowed=True
    )


_HEALTH_CHECK = properties.Schema(
    properties.Schema.MAP,
    "The route is used only while this is answered.",
    schema={
        "type": properties.Schema(
            properties.Schema.STRING,
            "A ping, or the start of a connection.",
            required=True,
            constraints=[constraints.AllowedValues(["icmp", "tcp"])],
        ),
        "port": properties.Schema(
            properties.Schema.INTEGER,
            "For tcp.",
            constraints=[constraints.Range(1, 65535)],
        ),
        "address": _text("One behind the nexthop, instead of that.", "ip_addr"),
    },
    update_allowed=True,
)


def _live(description: str, kind: str | None = attributes.Schema.STRING) -> Any:
    return attributes.Schema(
        description,
        type=kind,
        cache_mode=attributes.Schema.CACHE_NONE,
    )


class StaticRoute(neutron.NeutronResource):
    """A static route on a Neutron router, with an id and a status of its own.

    It is complete once it is stored, since it may come before its nexthop or the
    router's interface. Several stacks may each have the same route.
    """

    default_client_name = "openstack"
    required_service_extension = "router-routes"

    properties_schema: ClassVar[dict[str, Any]] = {
        "router": _text("The router's name or id.", "neutron.router", required=True),
        "destination": _text("An IPv4 or IPv6 prefix.", "net_cidr", required=True),
        "nexthop": _text("A fixed nexthop.", "ip_addr", update_allowed=True),
        "nexthop_port": _text(
            "The name or id of the port whose address is the nexthop.",
            "neutron.port",
            update_allowed=True,
        ),
        "distance": _number("Of a prefix's usable routes, the lowest wins."),
        "weight": _number("Its share among routes of equal distance."),
        "health_check": _HEALTH_CHECK,
        "admin_state_up": _switch("If false, running connections only finish."),
        "preempt": _switch("If false, it leaves new connections to a working backup."),
        "name": _text("By default, Heat makes one up.", update_allowed=True),
        "description": _text("A note for people.", default="", update_allowed=True),
    }
    attributes_schema: ClassVar[dict[str, Any]] = {
        "status": _live("Such as ACTIVE, STANDBY, PENDING or NEXTHOP_DOWN."),
        "status_reason": _live("Why it has that status."),
        "resolved_nexthop": _live("The address in use, if any."),
        "share": _live(
            "Its part of the new connections to the prefix, from 0 to 1.", None
        ),
    }

    def translation_rules(self, props: Any) -> list[Any]:
        return [
            translation.TranslationRule(
                props,
                translation.TranslationRule.RESOLVE,
                [name],
                client_plugin=self.client_plugin("neutron"),
                finder="find_resourceid_by_name_or_id",
                entity=entity,
            )
            for name, entity in (("router", "router"), ("nexthop_port", "port"))
        ]

    def validate(self) -> Any:
        # By what the template gives: a port that is yet to be made has no id.
        given = [
            name for name in _NEXTHOPS if self.properties.data.get(name) is not None
        ]
        if not given:
            raise exception.PropertyUnspecifiedError(*_NEXTHOPS)
        if all(self.properties[name] is not None for name in _NEXTHOPS):
            raise exception.ResourcePropertyConflict(*_NEXTHOPS)
        return super().validate()

    def handle_create(self) -> None:
        values = self.prepare_properties(self.properties, self.physical_resource_name())
        self.resource_id_set(self._send("POST", _PATH, values)["id"])

    def handle_update(
        self, _definition: Any, _template_diff: Any, changes: Any
    ) -> None:
        if changes:
            defaults = {name: self.properties_schema[name].default for name in changes}
            values = defaults | {n: v for n, v in changes.items() if v is not None}
            self.prepare_update_properties(values)
            self._send("PUT", f"{_PATH}/{self.resource_id}", values)

    def handle_delete(self) -> None:
        if self.resource_id is not None:
            with self.client_plugin().ignore_not_found:
                self._request("DELETE", f"{_PATH}/{self.resource_id}")

    def handle_check(self) -> None:
        self._show_resource()

    def parse_live_resource_data(self, _properties: Any, route: Any) -> dict[str, Any]:
        return {
            name: route[_FIELDS.get(name, name)]
            for name in self._update_allowed_properties
        }

    def _show_resource(self) -> Any:
        return self._request("GET", f"{_PATH}/{self.resource_id}").json()[
            "router_route"
        ]

    def _send(self, method: str, path: str, values: dict[str, Any]) -> Any:
        fields = {_FIELDS.get(name, name): value for name, value in values.items()}
        response = self._request(method, path, json={"router_route": fields})
        return response.json()["router_route"]

    def _request(self, method: str, path: str, **options: Any) -> Any:
        response = self.client().network.request(path, method, **options)
        exceptions.raise_from_response(response)
        return response


def resource_mapping() -> dict[str, type]:
    return {"L3RouteAgent::StaticRoute": StaticRoute}
