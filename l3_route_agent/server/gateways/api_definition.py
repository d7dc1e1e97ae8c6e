"""The ``router-gateways`` API. The rest is Neutron's own multihoming API."""

from typing import Any

from neutron_lib import exceptions
from neutron_lib.api import converters
from neutron_lib.api.definitions import l3, l3_ext_gw_multihoming

PLUGIN = "The router_gateways plugin"

ALIAS = "router-gateways"
NAME = "Router gateways"
DESCRIPTION = "Several external gateways for a router, each with its own NAT."
UPDATED_TIMESTAMP = "2026-12-31T00:00:00-00:00"
REQUIRED_EXTENSIONS = [l3.ALIAS, l3_ext_gw_multihoming.ALIAS]
OPTIONAL_EXTENSIONS: list[str] = []
NO_BFD = (
    "BFD is not supported. The agent probes each gateway's upstream by ARP or "
    "neighbour discovery instead"
)


class BadGateways(exceptions.BadRequest):
    message = "Invalid request for the router's gateways: %(cause)s."


def _refuse_bfd(value: object) -> object:
    if converters.convert_to_boolean_if_not_none(value):
        raise BadGateways(cause=NO_BFD)
    return False


RESOURCE_ATTRIBUTE_MAP = {
    l3.ROUTERS: {
        "enable_default_route_bfd": {
            "allow_post": True,
            "allow_put": True,
            "default": False,
            "is_visible": True,
            "convert_to": _refuse_bfd,
        }
    }
}
SUB_RESOURCE_ATTRIBUTE_MAP: dict[str, Any] = {}
