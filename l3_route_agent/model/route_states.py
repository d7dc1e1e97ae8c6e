"""Each extra route's state, with the reason in plain words."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from l3_route_agent.model import ip
from l3_route_agent.model.health import Health
from l3_route_agent.model.kernel import Leg
from l3_route_agent.model.router import Router
from l3_route_agent.model.routes import Selection, State


class Use(NamedTuple):
    """How the kernel spreads a prefix with several legs."""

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
        return self._replace(shares=dict.fromkeys(members, 1 / len(members)))


@dataclass(frozen=True)
class Installed:
    """What a pass left in the kernel."""

    selection: Selection
    uses: Mapping[ip.Prefix, Use]
    # The kernel's message for prefixes that it refused outright.
    refused: Mapping[ip.Prefix, str]
    working_devices: frozenset[str]


class RouteState(NamedTuple):
    destination: str
    nexthop: str
    state: State
    reason: str
    leg: Leg | None = None
    share: float = 0.0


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
    states = [
        RouteState(subject.removeprefix("route "), "", State.REFUSED, cause)
        for subject, cause in router.malformed_routes
    ]
    if installed is None:
        reason = "the agent has not applied the last update yet"
        return states + [
            RouteState(str(prefix), ip.show(nexthop), State.PENDING, reason)
            for prefix, nexthop in dict.fromkeys(router.routes)
        ]
    selection = installed.selection
    for route in dict.fromkeys(router.routes):
        prefix, nexthop = route
        leg = selection.legs.get(nexthop)
        share = 0.0
        if route in selection.verdicts:
            state, reason = selection.verdicts[route]
        elif prefix in installed.refused:
            state, reason = State.REFUSED, installed.refused[prefix]
        elif leg is None or leg.device not in installed.working_devices:
            state, reason = State.PENDING, "the router's port is down, or not wired yet"
        else:
            use = installed.uses.get(prefix)
            use = use.among(members.get(use.group)) if use else Use({leg: 1.0})
            state, reason = _judge(leg, use, health.get(leg, Health.UNPROBED))
            if state is State.ACTIVE and prefix in installed.uses and not use.group:
                reason += "; plain multipath, so any change of legs moves flows"
            share = use.shares.get(leg, 0.0)
        states.append(
            RouteState(str(prefix), ip.show(nexthop), state, reason, leg, share)
        )
    return states


def _judge(leg: Leg, use: Use, health: Health) -> tuple[State, str]:
    if leg in use.without_carrier:
        return State.PENDING, "the router's port has no carrier"
    in_use = leg in use.shares
    if health is Health.DOWN:
        reason = f"no answer to unicast {'ARP' if len(leg.gateway) == 4 else 'ND'}"
        if in_use:
            reason += "; kept, since the prefix has no healthy nexthop"
        return State.NEXTHOP_DOWN, reason
    if in_use:
        reason = _WHY_ACTIVE[health]
        if not use.shares[leg]:
            reason += "; it gets flows as buckets fall idle"
        return State.ACTIVE, reason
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
