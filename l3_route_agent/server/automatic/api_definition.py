"""The ``auto-floating-ips`` API, in the form of neutron-lib's own definitions."""

from typing import Any

from neutron_lib import constants
from neutron_lib.api import converters
from neutron_lib.api.definitions import l3, network

ALIAS = "auto-floating-ips"
NAME = "Automatic floating IPs"
DESCRIPTION = "A floating IP for each VM port of a network."
UPDATED_TIMESTAMP = "2026-12-31T00:00:00-00:00"
RESOURCE_NAME = "auto_floating_ip"
COLLECTION_NAME = "auto_floating_ips"
REQUIRED_EXTENSIONS = [l3.ALIAS]
OPTIONAL_EXTENSIONS: list[str] = []

PLUGIN = "The auto_floating_ips plugin"
SETTING = "auto_floating_network_id"

_SHOWN = {
    "allow_post": False,
    "allow_put": False,
    "is_visible": True,
    "is_filter": True,
}
_PROJECT = _SHOWN | {"required_by_policy": True}

RESOURCE_ATTRIBUTE_MAP = {
    network.COLLECTION_NAME: {
        SETTING: {
            "allow_post": True,
            "allow_put": True,
            "is_visible": True,
            "enforce_policy": True,
            # Null opts out of the operator's default.
            "default": constants.ATTR_NOT_SPECIFIED,
            "validate": {"type:uuid_or_none": None},
        }
    },
    COLLECTION_NAME: {
        # The port's.
        "id": _SHOWN | {"primary_key": True},
        "project_id": _PROJECT,
        "tenant_id": _PROJECT,
        "network_id": _SHOWN,
        "device_id": _SHOWN,
        "enabled": _SHOWN
        | {"allow_put": True, "convert_to": converters.convert_to_boolean},
        "floatingip_id": _SHOWN,
        "floating_ip_address": _SHOWN,
        "status": _SHOWN,
        "status_reason": _SHOWN | {"is_filter": False},
    },
}
SUB_RESOURCE_ATTRIBUTE_MAP: dict[str, Any] = {}
