"""Each extra route's state, with the reason in plain words."""

from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from l3_route_agent.model import ip
from l3_route_agent.model.candidates import Candidate, Candidates
from l3_route_agent.model.checks import Check, Target, leg_of, target_of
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
    # The prefixes whose connections stay on the legs where they began.
    pinned: frozenset[ip.Prefix] = frozenset()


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
    # None for an entry of the classic attribute. For a gateway's route, its port's.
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
    health: Mapping[Target, Health],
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
            CLASSIC_TERMS.distance,
            CLASSIC_TERMS.weight,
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
    return [*states, *(judge.of_gateways() if judge else ())]


class Judge:
    """Finds the state of the routes that a pass was given."""

    def __init__(
        self,
        installed: Installed,
        health: Mapping[Target, Health],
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
        terms = self._installed.selection.terms[route]
        if terms.enabled and not resource.enabled:
            return Finding(State.DISABLED, "an equal route is enabled", found.leg)
        if resource.distance == terms.distance or not terms.enabled:
            return found
        if found.state is State.ACTIVE:
            reason = "an equal route of lower distance is in use"
            found = found._replace(state=State.STANDBY, reason=reason)
        return found._replace(share=0.0)

    def of_route(self, route: ExtraRoute) -> Finding:
        selection, leg = self._installed.selection, self.legs.get(route.nexthop)
        if verdict := selection.verdicts.get(route):
            return Finding(*verdict, leg)
        terms = selection.terms.get(route, CLASSIC_TERMS)
        if leg and not terms.enabled:
            is_pinned = route.destination in self._installed.pinned
            what = "new flows; running ones may finish" if is_pinned else "flows"
            return Finding(State.DISABLED, f"it takes no {what}", leg)
        return self._of_leg(route.destination, leg, leg and target_of(leg, terms.check))

    def of_gateways(self) -> Iterator[RouteState]:
        """The default routes of a router that has several."""
        selection = self._installed.selection
        ids = {port.device: port.id for port in self._installed.router.gateways}
        for prefix in sorted(selection.gateway_defaults):
            for tier, leg, weight, *_ in selection.ecmp.get(prefix, ()):
                found = self._of_leg(prefix, leg, leg)
                found = found._replace(reason=f"a gateway's default: {found.reason}")
                nexthop = ip.show(leg.nexthop)
                yield RouteState(
                    str(prefix), nexthop, found, ids[leg.device], tier + 1, weight
                )

    def _of_leg(
        self, prefix: ip.Prefix, leg: Leg | None, target: Target | None
    ) -> Finding:
        installed = self._installed
        if prefix in installed.refused:
            return Finding(State.REFUSED, installed.refused[prefix], leg)
        if installed.standby:
            return Finding(State.STANDBY, "this node is the router's standby", leg)
        if not (leg and target) or leg.device not in installed.working_devices:
            reason = "the router's port is down, or not wired yet"
            return Finding(State.PENDING, reason, leg)
        use = installed.uses.get(prefix) or Use((Candidate(0, leg),), {leg: 1.0})
        if leg in use.without_carrier:
            return Finding(State.PENDING, "the router's port has no carrier", leg)
        use = use.among(self._members.get(use.group))
        health = self._health.get(target, Health.UNPROBED)
        state, reason = _weigh(target, use, health)
        if state is State.ACTIVE and prefix in installed.uses and not use.group:
            reason += "; plain multipath"
            if prefix not in installed.pinned:
                reason += ", so any change of legs moves flows"
        share = use.shares.get(leg, 0.0)
        return Finding(state, reason, leg, share, health is Health.UNKNOWN)


def _weigh(target: Target, use: Use, health: Health) -> tuple[State, str]:
    leg = leg_of(target)
    in_use = leg in use.shares
    if health is Health.DOWN:
        probe = f"unicast {'ARP' if len(leg.nexthop) == 4 else 'ND'}"
        reason = f"no answer to {target if isinstance(target, Check) else probe}"
        if in_use:
            reason += "; kept, since the prefix has no healthy nexthop"
        return State.NEXTHOP_DOWN, reason
    if in_use:
        reason = _WHY_ACTIVE[health]
        if health is Health.UP and isinstance(target, Check):
            reason = f"{target} is answered"
        if use.shares[leg]:
            return State.ACTIVE, reason
        if fair_shares(use.candidates, use.shares)[leg] * BUCKETS < 1:
            return State.ACTIVE, f"{reason}; its weight is too small to get any flow"
        return State.ACTIVE, f"{reason}; it gets flows as buckets fall idle"
    by_leg = {each.leg: each for each in use.candidates}
    tier, used = by_leg[leg].tier, {by_leg[other].tier for other in use.shares}
    if any(each < tier for each in used):
        return State.STANDBY, "a route of lower distance is in use"
    if health is Health.RECOVERING:
        return State.STANDBY, "the nexthop answers again; it must keep that up a while"
    if health is Health.UNKNOWN:
        return State.STANDBY, "it joins once the nexthop answers"
    if not (by_leg[leg].preempts or tier in used):
        return State.STANDBY, "a backup is in use, and this route does not preempt"
    if use.settling:
        return (
            State.STANDBY,
            "it joins once the idle timer has shown which flows are live",
        )
    return State.STANDBY, "it joins at the next pass"
