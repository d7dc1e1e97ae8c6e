"""The legs that a prefix may use, in their order of preference."""

import itertools
from collections.abc import Container, Iterable, Mapping
from typing import NamedTuple

from l3_route_agent.model.checks import NO_CHECK, HealthCheck, Target, target_of
from l3_route_agent.model.kernel import Leg


class Candidate(NamedTuple):
    # 0 for the prefix's lowest distance, 1 for the next. Prefixes whose distances
    # differ, but order their legs alike, can then share a group.
    tier: int
    # Its own weight is always 1: health and nexthop objects go by it.
    leg: Leg
    weight: int = 1
    check: HealthCheck = NO_CHECK
    # Otherwise it does not take over from a live leg of a later tier.
    preempts: bool = True

    @property
    def target(self) -> Target:
        return target_of(self.leg, self.check)


# Sorted, so the preferred ones come first.
Candidates = tuple[Candidate, ...]


def in_tiers(offers: Iterable[Candidate]) -> Candidates:
    """Each offer has its distance for a tier. A tier of one needs no weight."""
    by_distance = itertools.groupby(sorted(offers), lambda offer: offer[0])
    tiers = [list(equals) for _, equals in by_distance]
    return tuple(
        each._replace(tier=number, weight=each.weight if len(tier) > 1 else 1)
        for number, tier in enumerate(tiers)
        for each in tier
    )


def tiers_of(candidates: Candidates) -> list[Candidates]:
    by_tier = itertools.groupby(candidates, lambda each: each.tier)
    return [tuple(tier) for _, tier in by_tier]


def weights_of(chosen: Iterable[Candidate]) -> dict[Leg, int]:
    """As the kernel holds them: a lone leg has the weight 1."""
    weights = {each.leg: each.weight for each in chosen}
    return weights if len(weights) > 1 else dict.fromkeys(weights, 1)


def route_legs(weights: Mapping[Leg, int]) -> tuple[Leg, ...]:
    return tuple(Leg(leg.device, leg.nexthop, w) for leg, w in weights.items())


def unweighted(legs: Iterable[Leg]) -> frozenset[Leg]:
    return frozenset(Leg(leg.device, leg.nexthop) for leg in legs)


def working_first(candidates: Candidates, working: Container[str]) -> Candidates:
    """Tiers that have no leg on a working device go last."""
    tiers = tiers_of(candidates)
    tiers.sort(key=lambda tier: not any(each.leg.device in working for each in tier))
    return tuple(
        each._replace(tier=number) for number, tier in enumerate(tiers) for each in tier
    )
