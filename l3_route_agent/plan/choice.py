"""Which of a prefix's legs carry its traffic, given their health."""

from collections.abc import Callable, Collection

from l3_route_agent.model.candidates import Candidates, tiers_of, weights_of
from l3_route_agent.model.checks import Target
from l3_route_agent.model.health import Health
from l3_route_agent.model.kernel import Leg

_HEALTHY = (Health.UP, Health.UNPROBED)
_ANSWERING = (*_HEALTHY, Health.RECOVERING)
_UNDECIDED = (Health.UNKNOWN, Health.DOUBTFUL)


def choose_legs(
    candidates: Candidates,
    in_use: Collection[Leg],
    health_of: Callable[[Target], Health],
) -> dict[Leg, int]:
    """Legs of one tier, never none, with their weights.

    A leg that we know nothing of stays as it is, so that a restart changes nothing.
    Dead last legs stay too: the default route is no stand-in for a firewall.
    """
    health = {each.leg: health_of(each.target) for each in candidates}
    staying = {leg for leg in health if leg in in_use} or {
        leg for leg in health if health[leg] in _UNDECIDED
    }
    # The tier whose live legs only a leg that preempts may take over from.
    serving = min(
        (
            c.tier
            for c in candidates
            if c.leg in in_use and health[c.leg] is not Health.DOWN
        ),
        default=0,
    )
    for tier in tiers_of(candidates):
        alive = [
            each
            for each in tier
            if health[each.leg] in _HEALTHY
            or (health[each.leg] is not Health.DOWN and each.leg in staying)
        ]
        if tier[0].tier < serving and not any(each.preempts for each in alive):
            continue
        if any(health[each.leg] is not Health.DOUBTFUL for each in alive):
            return weights_of(alive)
        if alive:
            # All fall silent together when the fault is ours; that must move no flow.
            if any(health[each.leg] is Health.RECOVERING for each in tier):
                return weights_of(
                    each
                    for each in tier
                    if each in alive or health[each.leg] is Health.RECOVERING
                )
            return weights_of(each for each in tier if each.leg in staying)
    returning = {leg for leg in health if health[leg] is Health.RECOVERING}
    last_resort = returning or staying or health.keys()
    return weights_of(
        tiers_of(tuple(each for each in candidates if each.leg in last_resort))[0]
    )


def keeps_connections(health: Health, rivals: Collection[Health], did: bool) -> bool:
    """Whether a leg's connections stay on it, even if it gets no new one.

    They leave a dead leg only for one that answers.
    """
    if health in _ANSWERING:
        return True
    if health is Health.DOWN and any(each in _ANSWERING for each in rivals):
        return False
    return did or all(each is Health.DOWN for each in (health, *rivals))
