"""Route resources: the routes with ids that the ``router_routes`` plugin adds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from l3_route_agent.model import checks, ip, route_api
from l3_route_agent.model.checks import NO_CHECK, HealthCheck
from l3_route_agent.model.fields import (
    as_mapping,
    as_optional_text,
    as_text,
    field,
    quote,
    true_unless_false,
)

LONGEST_REASON = 255


class Resource(NamedTuple):
    id: str
    destination: ip.Prefix
    # None while its port has no address, and once that port is deleted.
    nexthop: bytes | None
    distance: int
    weight: int
    unresolved_reason: str = ""
    check: HealthCheck = NO_CHECK
    enabled: bool = True
    preempts: bool = True


class Report(NamedTuple):
    """A route's status, and which version of it is meant, in the server's terms."""

    status: object
    status_reason: object
    nexthop: object
    revision_number: object
    share: object = None


class Malformed(NamedTuple):
    # None if no status can be reported for it.
    id: str | None
    label: str
    cause: str


@dataclass(frozen=True)
class Resources:
    valid: tuple[Resource, ...] = ()
    malformed: tuple[Malformed, ...] = ()
    # What the server believes of each, malformed ones included.
    beliefs: tuple[tuple[str, Report], ...] = ()
    # The ids of those that some agent has been able to use.
    once_usable: frozenset[str] = frozenset()
    # A server of an earlier release keeps none.
    has_shares: bool = False


def parse_resources(raws: Sequence[Any]) -> Resources:
    valid, malformed, once_usable = [], [], set()
    beliefs: dict[str, Report] = {}
    for raw in raws:
        route_id = None
        try:
            claimed = field(as_mapping(raw), "id", _identifier)
            if claimed in beliefs:
                raise ValueError("an earlier route has the same id")
            route_id = claimed
            beliefs[route_id] = Report._make(map(raw.get, Report._fields))
            valid.append(_resource(route_id, raw))
            if raw.get("was_usable"):
                once_usable.add(route_id)
        except ValueError as error:
            malformed.append(Malformed(route_id, quote(route_id or raw), str(error)))
    excess = _excess_checks(valid, once_usable)
    cause = f"the router has over {checks.MAX_PER_ROUTER} different health checks"
    malformed += (Malformed(each, quote(each), cause) for each in sorted(excess))
    return Resources(
        tuple(each for each in valid if each.id not in excess),
        tuple(malformed),
        tuple(beliefs.items()),
        frozenset(once_usable),
        any(isinstance(raw, dict) and "share" in raw for raw in raws),
    )


def _excess_checks(valid: Sequence[Resource], once_usable: set[str]) -> set[str]:
    """Routes that are in use keep theirs."""
    checked = [each for each in valid if each.nexthop and each.check.protocol]
    checked.sort(key=lambda each: (each.id not in once_usable, each.id))
    places: dict[tuple[bytes | None, HealthCheck], int] = {}
    return {
        each.id
        for each in checked
        if places.setdefault((each.nexthop, each.check), len(places))
        >= checks.MAX_PER_ROUTER
    }


def _resource(route_id: str, raw: Mapping[str, Any]) -> Resource:
    nexthop, reason = None, ""
    check = field(raw, "health_check", checks.parse_check)
    if raw.get("nexthop") is None:
        reason = field(raw, "unresolved_reason", _reason)
    else:
        nexthop = field(raw, "nexthop", ip.parse_address)
        checks.require_fit(check, nexthop)
    return Resource(
        route_id,
        field(raw, "destination", ip.parse_prefix),
        nexthop,
        field(raw, "distance", _distance),
        field(raw, "weight", _weight),
        reason,
        check,
        field(raw, "admin_state_up", true_unless_false),
        field(raw, "preempt", true_unless_false),
    )


def _identifier(value: object) -> str:
    text = as_text(value)
    if not text or not text.isprintable():
        raise ValueError("is not an id")
    return text


def _reason(value: object) -> str:
    text = as_optional_text(value) or "the nexthop port has no address"
    return (text if text.isprintable() else ascii(text)[1:-1])[:LONGEST_REASON]


def _distance(value: object) -> int:
    return _within(route_api.DISTANCES, value)


def _weight(value: object) -> int:
    return _within(route_api.WEIGHTS, value)


def _within(allowed: range, value: object) -> int:
    if type(value) is not int or value not in allowed:
        raise ValueError(f"is no integer from {allowed[0]} to {allowed[-1]}")
    return value
