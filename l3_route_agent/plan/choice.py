"""Which of a prefix's legs carry its traffic, given their health."""

from collections.abc import Callable, Collection

from l3_route_agent.model.candidates import Candidates, tiers_of, weights_of
from l3_route_agent.model.health import Health
from l3_route_agent.model.kernel import Leg

_HEALTHY = (Health.UP, Health.UNPROBED)
_UNDECIDED = (Health.UNKNOWN, Health.DOUBTFUL)


def choose_legs(
    candidates: Candidates,
    in_use: Collection[Leg],
    health_of: Callable[[Leg], Health],
) -> dict[Leg, int]:
    """Legs of one tier, never none, with their weights.

    A leg that we know nothing of stays as it is, so that a restart changes nothing.
    Dead last legs stay too: the default route is no stand-in for a firewall.
    """
    health = {each.leg: health_of(each.leg) for each in candidates}
    staying = {leg for leg in health if leg in in_use} or {
        leg for leg in health if health[leg] in _UNDECIDED
    }
    tiers = tiers_of(candidates)
    for tier in tiers:
        alive = [
            each
            for each in tier
            if health[each.leg] in _HEALTHY
            or (health[each.leg] is not Health.DOWN and each.leg in staying)
        ]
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
