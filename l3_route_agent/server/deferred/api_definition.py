"""The ``deferred-floating-ips`` API, in the form of neutron-lib's own definitions."""

from typing import Any

from neutron_lib import exceptions
from neutron_lib.api import converters
from neutron_lib.api.definitions import l3
from oslo_utils import uuidutils

ALIAS = "deferred-floating-ips"
NAME = "Deferred floating IPs"
DESCRIPTION = "Floating IPs that wait for a path, and routers made with interfaces."
UPDATED_TIMESTAMP = "2026-12-31T00:00:00-00:00"
REQUIRED_EXTENSIONS = [l3.ALIAS]
OPTIONAL_EXTENSIONS: list[str] = []

PLUGIN = "The deferred_floating_ips plugin"
INTERFACES = "interfaces"
SUSPEND = "suspend_floating_ips"
# Each takes the server about a second, and one request waits for them all.
MAX_INTERFACES = 32


def _interfaces(value: object) -> list[dict[str, str]]:
    def refused(cause: str) -> Exception:
        error: Exception = exceptions.BadRequest(resource=l3.ROUTER, msg=cause)
        return error

    if not isinstance(value, list) or len(value) > MAX_INTERFACES:
        raise refused(f"{INTERFACES} must be a list of at most {MAX_INTERFACES}")
    found = []
    for number, each in enumerate(value, 1):
        if not isinstance(each, dict) or set(each) not in ({"subnet_id"}, {"port_id"}):
            raise refused(f"interface {number} must have just a subnet_id or a port_id")
        ((key, given),) = each.items()
        if not uuidutils.is_uuid_like(given):
            raise refused(f"the {key} of interface {number} is not a UUID")
        if (interface := {key: given.lower()}) in found:
            raise refused(f"interface {number} repeats an earlier one")
        found.append(interface)
    return found


RESOURCE_ATTRIBUTE_MAP = {
    l3.ROUTERS: {
        INTERFACES: {
            "allow_post": True,
            "allow_put": False,
            "is_visible": False,
            "default": [],
            "convert_to": _interfaces,
        },
        SUSPEND: {
            "allow_post": False,
            "allow_put": True,
            "is_visible": False,
            "default": False,
            "convert_to": converters.convert_to_boolean,
        },
    }
}
SUB_RESOURCE_ATTRIBUTE_MAP: dict[str, Any] = {}
