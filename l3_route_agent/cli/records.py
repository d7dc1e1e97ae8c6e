"""Reading a router's record back into the model, and wording its parts."""

from collections.abc import Mapping
from typing import Any

from l3_route_agent.cli.base import CommandError
from l3_route_agent.model import ip
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.faults import Cause, Fault
from l3_route_agent.model.parts import Parts, desire_parts
from l3_route_agent.model.router import Settings

Record = dict[str, Any]


def parts_of(record: Record) -> Parts:
    """Without the nexthops that the kernel has refused."""
    if record["payload"] is None:
        raise CommandError(
            f"the agent has no good payload for it: {record['last_error']}"
        )
    router, namespaces = desire_parts(
        record["payload"], Settings.from_json(record["settings"])
    )
    refusals = {
        ip.parse_address(text): cause for text, cause in record["refusals"].items()
    }
    return Parts(
        router, tuple(each.hindered(frozenset(), refusals) for each in namespaces)
    )


def memory_of(record: Record, desired: Desired) -> Record:
    """What the agent remembers of that namespace."""
    # Not every record of format version 1 has it.
    return dict(record.get("memory", {}).get(desired.namespace, {}))


def behind(route: Record) -> str | None:
    if route["holders"]:
        holders = "; ".join(map(_port, route["holders"]))
        return f"virtual IP, which these may hold: {holders}"
    kind: str | None = route["behind"]
    return _port(route["nexthop_port"]) if route["nexthop_port"] else kind


def nexthop_port_id(route: Record) -> str | None:
    return (route["nexthop_port"] or {}).get("id")


def _port(port: dict[str, str]) -> str:
    device = " ".join(filter(None, (port["device_owner"], port["device_id"])))
    where = f"on {port['host']}" if port["host"] else "and unbound"
    return f"{port_name(port)}: {device or 'no device'}, {port['status']} {where}"


def port_name(port: Mapping[str, Any]) -> str:
    return str(port.get("name") or port["id"])


def faults_of(record: Record) -> list[Fault]:
    """Not every record of format version 1 has any."""
    found = record.get("faults", ())
    return [Fault(Cause(f["cause"]), f["owner"], f["reason"]) for f in found]
