"""Each extra route's state, with the reason in plain words."""

from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from l3_route_agent.model import ip
from l3_route_agent.model.candidates import Candidate, Candidates
from l3_route_agent.model.health import Health
from l3_route_agent.model.kernel import BUCKETS, Leg
from l3_route_agent.model.resources import Resource
from l3_route_agent.model.router import ExtraRoute, Router
from l3_route_agent.model.routes import CLASSIC_TERMS, Selection, State


class Use(NamedTuple):
    """How the kernel spreads a prefix with several legs."""

    candidates: Candidates
    # The legs in use, each with its part of new flows.
    shares: Mapping[Leg, float]
    # Its group's id. 0 for plain multipath, and for a prefix that has no route.
    group: int = 0
    # It has just taken over live flows, and admits no leg until it knows them.
    settling: bool = False
    without_carrier: frozenset[Leg] = frozenset()

    def among(self, members: frozenset[Leg] | None) -> "Use":
        """After a failover that no pass has read back yet, shares are a guess."""
        if members is None or members == self.shares.keys():
            return self
        return self._replace(shares=fair_shares(self.candidates, members))


def fair_shares(candidates: Candidates, members: Container[Leg]) -> dict[Leg, float]:
    weights = {each.leg: each.weight for each in candidates if each.leg in members}
    total = sum(weights.values())
    return {leg: weight / total for leg, weight in weights.items()}


@dataclass(frozen=True)
class Installed:
    """What a pass left in the kernel."""

    router: Router
    selection: Selection
    uses: Mapping[ip.Prefix, Use]
    # The kernel's message for prefixes that it refused outright.
    refused: Mapping[ip.Prefix, str]
    working_devices: frozenset[str]
    standby: bool = False
    unprobed: frozenset[str] = frozenset()


class Finding(NamedTuple):
    state: State
    reason: str
    leg: Leg | None = None
    share: float = 0.0
    # The nexthop's first probes may yet overturn it.
    provisional: bool = False


class RouteState(NamedTuple):
    destination: str
    nexthop: str
    finding: Finding
    # None for an entry of the classic attribute.
    id: str | None = None
    distance: int | None = None
    weight: int | None = None


_NOT_APPLIED = Finding(State.PENDING, "the agent has not applied the last update yet")
_WHY_ACTIVE = {
    Health.UNPROBED: "installed; the nexthop is not probed",
    Health.UNKNOWN: "installed; the nexthop has not been heard from yet",
    Health.UP: "the nexthop answers",
    Health.RECOVERING: "the nexthop answers again",
}


def route_states(
    router: Router,
    installed: Installed | None,
    health: Mapping[Leg, Health],
    members: Mapping[int, frozenset[Leg]],
) -> list[RouteState]:
    judge = installed and Judge(installed, health, members)
    states = [
        RouteState(subject.removeprefix("route "), "", Finding(State.REFUSED, cause))
        for subject, cause in router.malformed_routes
    ]
    states += (
        RouteState(label, "", Finding(State.REFUSED, cause), route_id)
        for route_id, label, cause in router.resources.malformed
    )
    states += (
        RouteState(
            str(route.destination),
            ip.show(route.nexthop),
            judge.of_route(route) if judge else _NOT_APPLIED,
            None,
            *CLASSIC_TERMS,
        )
        for route in dict.fromkeys(router.routes)
    )
    states += (
        RouteState(
            str(each.destination),
            ip.show(each.nexthop) if each.nexthop else "",
            judge.of_resource(each) if judge else _NOT_APPLIED,
            each.id,
            each.distance,
            each.weight,
        )
        for each in router.resources.valid
    )
    return states


class Judge:
    """Finds the state of the routes that a pass was given."""

    def __init__(
        self,
        installed: Installed,
        health: Mapping[Leg, Health],
        members: Mapping[int, frozenset[Leg]],
    ) -> None:
        self._installed = installed
        self._health = health
        self._members = members
        self.legs = installed.selection.legs

    def of_resource(self, resource: Resource) -> Finding:
        if resource.nexthop is None:
            return Finding(State.PENDING, resource.unresolved_reason)
        route = ExtraRoute(resource.destination, resource.nexthop)
        found = self.of_route(route)
        if resource.distance == self._installed.selection.terms[route].distance:
            return found
        if found.state is State.ACTIVE:
            reason = "an equal route of lower distance is in use"
            found = found._replace(state=State.STANDBY, reason=reason)
        return found._replace(share=0.0)

    def of_route(self, route: ExtraRoute) -> Finding:
        installed, (prefix, nexthop) = self._installed, route
        leg = self.legs.get(nexthop)
        if verdict := installed.selection.verdicts.get(route):
            return Finding(*verdict, leg)
        if prefix in installed.refused:
            return Finding(State.REFUSED, installed.refused[prefix], leg)
        if installed.standby:
            return Finding(State.STANDBY, "this node is the router's standby", leg)
        if leg is None or leg.device not in installed.working_devices:
            reason = "the router's port is down, or not wired yet"
            return Finding(State.PENDING, reason, leg)
        use = installed.uses.get(prefix) or Use((Candidate(0, leg),), {leg: 1.0})
        if leg in use.without_carrier:
            return Finding(State.PENDING, "the router's port has no carrier", leg)
        use = use.among(self._members.get(use.group))
        health = self._health.get(leg, Health.UNPROBED)
        state, reason = _weigh(leg, use, health)
        if state is State.ACTIVE and leg.device in installed.unprobed:
            reason = "installed; health unknown: the router's address is on many hosts"
        if state is State.ACTIVE and prefix in installed.uses and not use.group:
            reason += "; plain multipath, so any change of legs moves flows"
        share = use.shares.get(leg, 0.0)
        return Finding(state, reason, leg, share, health is Health.UNKNOWN)


def _weigh(leg: Leg, use: Use, health: Health) -> tuple[State, str]:
    in_use = leg in use.shares
    if health is Health.DOWN:
        reason = f"no answer to unicast {'ARP' if len(leg.nexthop) == 4 else 'ND'}"
        if in_use:
            reason += "; kept, since the prefix has no healthy nexthop"
        return State.NEXTHOP_DOWN, reason
    if in_use:
        reason = _WHY_ACTIVE[health]
        if use.shares[leg]:
            return State.ACTIVE, reason
        if fair_shares(use.candidates, use.shares)[leg] * BUCKETS < 1:
            return State.ACTIVE, f"{reason}; its weight is too small to get any flow"
        return State.ACTIVE, f"{reason}; it gets flows as buckets fall idle"
    tiers = {each.leg: each.tier for each in use.candidates}
    if any(tiers[other] < tiers[leg] for other in use.shares):
        return State.STANDBY, "a route of lower distance is in use"
    if health is Health.RECOVERING:
        return State.STANDBY, "the nexthop answers again; it must keep that up a while"
    if health is Health.UNKNOWN:
        return State.STANDBY, "it joins once the nexthop answers"
    if use.settling:
        return (
            State.STANDBY,
            "it joins once the idle timer has shown which flows are live",
        )
    return State.STANDBY, "it joins at the next pass"
