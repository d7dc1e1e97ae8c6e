"""From a payload to the desired state of each namespace that it has on this node."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any, NamedTuple

from l3_route_agent.model import nat, placement
from l3_route_agent.model.desired import Desired, desire
from l3_route_agent.model.distributed import desire_distributed
from l3_route_agent.model.payload import PayloadError, parse_router
from l3_route_agent.model.router import Router, Settings


class Kind(StrEnum):
    LEGACY = "legacy"
    HA = "ha"
    DISTRIBUTED = "dvr"
    DISTRIBUTED_HA = "dvr_ha"


class Parts(NamedTuple):
    # The whole of it, as the server describes it.
    router: Router
    # The qrouter namespace comes first.
    namespaces: tuple[Desired, ...]


def kind_of(payload: Mapping[str, Any]) -> Kind:
    if payload.get("distributed"):
        return Kind.DISTRIBUTED_HA if payload.get("ha") else Kind.DISTRIBUTED
    return Kind.HA if payload.get("ha") else Kind.LEGACY


def desire_parts(
    payload: Any, settings: Settings, router: Router | None = None
) -> Parts:
    """``router`` saves parsing the payload again."""
    router = router or parse_router(payload)
    try:
        return Parts(router, _namespaces(payload, settings, router))
    except nat.TooManyScopes as error:
        raise PayloadError(str(error), payload) from None


def _namespaces(
    payload: Any, settings: Settings, router: Router
) -> tuple[Desired, ...]:
    if payload.get("distributed"):
        where = placement.parse_placement(payload, router, settings)
        facts = placement.parse_facts(payload, router)
        return desire_distributed(router, where, facts, settings)
    if payload.get("ha") and not router.vrrp:
        raise PayloadError("it is an HA router, and lacks _ha_interface", payload)
    return (desire(router, settings),)
