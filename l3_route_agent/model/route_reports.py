"""What the server is told of each route resource."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum

from l3_route_agent.model.checks import Target
from l3_route_agent.model.health import Health
from l3_route_agent.model.kernel import Leg
from l3_route_agent.model.resources import LONGEST_REASON, Report, Resources
from l3_route_agent.model.route_states import Installed, Judge
from l3_route_agent.model.routes import State

# The agent's own reason names a device, and Neutron hides gateway ports from tenants.
_WHY_SHADOWED = "the prefix is directly connected"


class Setback(Enum):
    """Why routes are not in force. Tenants read it, so the details stay in the log."""

    UPDATE_REFUSED = State.REFUSED, "the agent refused the router's last update"
    PASS_FAILED = State.PENDING, "the agent failed to apply it, and is trying again"
    NO_NAMESPACE = State.PENDING, "the router's namespace is missing from its node"
    ROUTER_LEFT = State.PENDING, "the agent that had the router no longer runs it"


@dataclass(frozen=True)
class Situation:
    # Of the newest payload, even if that was refused.
    asked: Resources = field(default_factory=Resources)
    refused: bool = False
    # The way to each nexthop, by the last good payload.
    legs: Mapping[bytes, Leg] = field(default_factory=dict)
    # By the last pass that ran to its end, which may have had an older payload.
    installed: Installed | None = None
    setback: Setback | None = None


def route_reports(
    situation: Situation,
    health: Mapping[Target, Health],
    members: Mapping[int, frozenset[Leg]],
) -> dict[str, Report]:
    """Leaves out routes whose pass, or whose nexthop's first probes, are under way."""
    asked, installed = situation.asked, situation.installed
    setback = Setback.UPDATE_REFUSED if situation.refused else situation.setback
    verdicts = {
        each.id: (State.REFUSED, each.cause) for each in asked.malformed if each.id
    }
    judge = installed and Judge(installed, health, members)
    shares: dict[str, float] = {}
    applied = set(installed.router.resources.valid) if installed else set()
    for resource in asked.valid:
        if resource.nexthop is None:
            verdicts[resource.id] = State.PENDING, resource.unresolved_reason
            continue
        leg = situation.legs.get(resource.nexthop)
        if judge and resource in applied and leg == judge.legs.get(resource.nexthop):
            found = judge.of_resource(resource)
            if found.state is State.SHADOWED:
                verdicts[resource.id] = found.state, _WHY_SHADOWED
            elif not found.provisional:
                verdicts[resource.id] = found.state, found.reason
                shares[resource.id] = round(found.share, 3)
        elif setback:
            verdicts[resource.id] = setback.value
    beliefs = dict(asked.beliefs)
    return {
        route_id: beliefs[route_id]._replace(
            status=state.name,
            status_reason=reason[:LONGEST_REASON],
            share=shares.get(route_id, 0.0) if asked.has_shares else None,
        )
        for route_id, (state, reason) in verdicts.items()
    }
