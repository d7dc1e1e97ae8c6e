"""Neutron's versioned objects, as they come over RPC."""

from collections.abc import Mapping
from typing import Any

Fields = Mapping[str, Any]


def fields_of(primitive: Mapping[str, Any]) -> Fields:
    fields: Fields = primitive["versioned_object.data"]
    return fields
