"""The weights that each resilient group should have, given its nexthops' health."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from l3_route_agent.model.candidates import Candidates
from l3_route_agent.model.kernel import BUCKETS, GroupSetting, Leg
from l3_route_agent.plan.choice import choose_legs
from l3_route_agent.plan.groups import HealthOf


class Steered(NamedTuple):
    candidates: Candidates
    # As the kernel has them: by nexthop id.
    weights: dict[int, int]
    idle_seconds: int
    # A copied group cannot tell busy buckets from idle ones until then.
    settles_at: float = 0.0

    def members(self, ids: Mapping[Leg, int]) -> frozenset[Leg]:
        return frozenset(c.leg for c in self.candidates if ids[c.leg] in self.weights)

    def wanted_weights(
        self, ids: Mapping[Leg, int], health_of: HealthOf, now: float
    ) -> dict[int, int]:
        chosen = choose_legs(self.candidates, self.members(ids), health_of)
        wanted = {ids[leg]: weight for leg, weight in chosen.items()}
        kept = [i for i in wanted if i in self.weights]
        if not (kept and now < self.settles_at):
            return wanted
        if len(kept) == 1:
            return {kept[0]: 1}
        if sum(self.weights.values()) != BUCKETS:
            return {i: wanted[i] for i in kept}
        # Weights that add up to the buckets, and of which none shrinks, leave the
        # kernel only the buckets of departed members to move.
        each, odd = divmod(BUCKETS - sum(self.weights[i] for i in kept), len(kept))
        return {i: self.weights[i] + each + (n < odd) for n, i in enumerate(kept)}


class GroupTable(NamedTuple):
    """A namespace's groups, with all that a failover needs to know."""

    groups: Mapping[int, Steered] = {}
    ids: Mapping[Leg, int] = {}
    idle_seconds: int = 0

    def members(self) -> dict[int, frozenset[Leg]]:
        return {n: group.members(self.ids) for n, group in self.groups.items()}

    def changes(self, health_of: HealthOf, now: float) -> list[GroupSetting]:
        settings = []
        for number, group in self.groups.items():
            weights = group.wanted_weights(self.ids, health_of, now)
            if (weights, self.idle_seconds) != (group.weights, group.idle_seconds):
                settings.append(GroupSetting(number, weights, self.idle_seconds))
        return settings

    def after(self, settings: Iterable[GroupSetting]) -> "GroupTable":
        changed = {
            each.number: self.groups[each.number]._replace(
                weights=each.weights, idle_seconds=each.idle_seconds
            )
            for each in settings
        }
        return self._replace(groups={**self.groups, **changed})
