"""The ``router-routes`` API, in the form of neutron-lib's own definitions."""

import functools
from collections.abc import Callable
from typing import Any

from neutron_lib.api import converters
from neutron_lib.api.definitions import l3
from neutron_lib.db import constants as db_constants

from l3_route_agent.model import route_api
from l3_route_agent.server.routes import errors, fields

ALIAS = "router-routes"
NAME = "Router routes"
DESCRIPTION = "Static routes with an id, a port as nexthop, a distance and a status."
UPDATED_TIMESTAMP = "2026-12-31T00:00:00-00:00"
RESOURCE_NAME = "router_route"
COLLECTION_NAME = "router_routes"
REQUIRED_EXTENSIONS = [l3.ALIAS]
OPTIONAL_EXTENSIONS: list[str] = []


def _converter(
    name: str, parse: Callable[[object], object], nullable: bool = False
) -> Callable[[object], object]:
    def convert(value: object) -> object:
        if value is None and nullable:
            return None
        try:
            return parse(value)
        except ValueError as error:
            cause = f"{name} {fields.quoted(value)} {error}"
            raise errors.BadRoute(cause=cause) from None

    return convert


def _attribute(post: bool = False, put: bool = False, **more: Any) -> dict[str, Any]:
    return {
        "allow_post": post,
        "allow_put": put,
        "is_visible": True,
        "is_filter": True,
        "is_sort_key": True,
        **more,
    }


def _target(name: str, parse: Callable[[object], str]) -> dict[str, Any]:
    convert = _converter(name, parse, nullable=True)
    return _attribute(post=True, put=True, default=None, convert_to=convert)


def _number(name: str, allowed: range, default: int) -> dict[str, Any]:
    convert = _converter(name, functools.partial(fields.whole_number, allowed=allowed))
    return _attribute(post=True, put=True, default=default, convert_to=convert)


def _switch() -> dict[str, Any]:
    convert = converters.convert_to_boolean
    return _attribute(post=True, put=True, default=True, convert_to=convert)


_PROJECT = _attribute(
    post=True,
    required_by_policy=True,
    validate={"type:string": db_constants.PROJECT_ID_FIELD_SIZE},
)

# Neutron adds the description, the revision number and the timestamps.
RESOURCE_ATTRIBUTE_MAP = {
    COLLECTION_NAME: {
        "id": _attribute(primary_key=True),
        "project_id": _PROJECT,
        # Neutron adds this old name to every answer, but filters it properly only
        # if it is declared.
        "tenant_id": _PROJECT,
        "name": _attribute(
            post=True,
            put=True,
            default="",
            validate={"type:string": db_constants.NAME_FIELD_SIZE},
        ),
        "router_id": _attribute(
            post=True, convert_to=_converter("router_id", fields.identifier)
        ),
        "destination": _attribute(
            post=True, convert_to=_converter("destination", fields.destination)
        ),
        "nexthop": _target("nexthop", fields.nexthop),
        "nexthop_port_id": _target("nexthop_port_id", fields.identifier),
        "distance": _number(
            "distance", route_api.DISTANCES, route_api.DEFAULT_DISTANCE
        ),
        "weight": _number("weight", route_api.WEIGHTS, route_api.DEFAULT_WEIGHT),
        "admin_state_up": _switch(),
        "preempt": _switch(),
        "health_check": _attribute(
            post=True,
            put=True,
            default=None,
            convert_to=_converter("health_check", fields.health_check, nullable=True),
            is_filter=False,
            is_sort_key=False,
        ),
        "share": _attribute(is_filter=False, is_sort_key=False),
        "resolved_nexthop": _attribute(
            convert_to=_converter("resolved_nexthop", fields.nexthop)
        ),
        "status": _attribute(),
        "status_reason": _attribute(is_filter=False, is_sort_key=False),
    }
}
SUB_RESOURCE_ATTRIBUTE_MAP: dict[str, Any] = {}
