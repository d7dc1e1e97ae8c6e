"""How the API's answers appear in cliff's tables."""

from typing import Any

from cliff import columns
from osc_lib.cli import format_columns

from l3_route_client.api import Item

LISTED = {
    "ID": "id",
    "Router": "router_id",
    "Destination": "destination",
    "Nexthop": "resolved_nexthop",
    "Nexthop Port": "nexthop_port_id",
    "Distance": "distance",
    "Weight": "weight",
    "Status": "status",
}
LISTED_AT_LENGTH = LISTED | {
    "Status Reason": "status_reason",
    "Description": "description",
    "Project": "project_id",
    "Name": "name",
    "Share": "share",
    "Enabled": "admin_state_up",
    "Preempt": "preempt",
    "Health Check": "health_check",
}
_FREE_TEXT = ("description", "device_id", "name", "status_reason")


class FreeText(columns.FormattableColumn):
    """Someone else may have written it, so it must not steer the terminal."""

    def human_readable(self) -> str:
        return "".join(
            each if each.isprintable() else each.encode("unicode_escape").decode()
            for each in self.machine_readable()
        )


def cell(item: Item, name: str) -> Any:
    # A server of an earlier release lacks some.
    value = item.get(name)
    if isinstance(value, dict):
        return format_columns.DictColumn(value)
    is_free_text = name in _FREE_TEXT and value is not None
    return FreeText(value) if is_free_text else value


def details(item: Item) -> tuple[list[str], list[Any]]:
    names = sorted(item.keys() - {"tenant_id"})
    return names, [cell(item, name) for name in names]
