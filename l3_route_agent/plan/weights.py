"""What follows nexthops' health: each group's weights, and the rules of pins."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from l3_route_agent.model.candidates import Candidates
from l3_route_agent.model.checks import Target
from l3_route_agent.model.kernel import BUCKETS, GroupSetting, Leg, Rule
from l3_route_agent.plan.choice import choose_legs, keeps_connections
from l3_route_agent.plan.groups import HealthOf
from l3_route_agent.plan.policy import RuleChange


class Steered(NamedTuple):
    candidates: Candidates
    # As the kernel has them: by nexthop id.
    weights: dict[int, int]
    idle_seconds: int
    # A copied group cannot tell busy buckets from idle ones until then.
    settles_at: float = 0.0
    # Its connections stay where they are when a bucket moves.
    is_pinned: bool = False

    def wanted_idle_seconds(self, usual: int, now: float) -> int:
        """While it settles, its running connections get their pins."""
        return 0 if self.is_pinned and now >= self.settles_at else usual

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


class PinRules(NamedTuple):
    """They lead one leg's connections to its table, for as long as it lives."""

    rules: frozenset[Rule]
    rivals: frozenset[Target]


class GroupTable(NamedTuple):
    """A namespace's groups, with all that a failover needs to know."""

    groups: Mapping[int, Steered] = {}
    ids: Mapping[Leg, int] = {}
    idle_seconds: int = 0
    pins: Mapping[Target, PinRules] = {}
    # Those of theirs that the kernel has.
    rules: frozenset[Rule] = frozenset()

    @property
    def abandoned(self) -> frozenset[Target]:
        """The dead legs that connections have left."""
        return frozenset(
            t for t, p in self.pins.items() if self.rules.isdisjoint(p.rules)
        )

    def rule_changes(self, health_of: HealthOf) -> list[RuleChange]:
        wanted: set[Rule] = set()
        for target, (rules, rivals) in self.pins.items():
            did = not self.rules.isdisjoint(rules)
            if keeps_connections(health_of(target), {*map(health_of, rivals)}, did):
                wanted |= rules
        return [
            RuleChange(each in wanted, each) for each in sorted(wanted ^ self.rules)
        ]

    def with_rules(self, changes: Iterable[RuleChange]) -> "GroupTable":
        return self._replace(rules=self.rules ^ {each.rule for each in changes})

    def members(self) -> dict[int, frozenset[Leg]]:
        return {n: group.members(self.ids) for n, group in self.groups.items()}

    def changes(self, health_of: HealthOf, now: float) -> list[GroupSetting]:
        settings = []
        for number, group in self.groups.items():
            weights = group.wanted_weights(self.ids, health_of, now)
            idle_seconds = group.wanted_idle_seconds(self.idle_seconds, now)
            if (weights, idle_seconds) != (group.weights, group.idle_seconds):
                settings.append(GroupSetting(number, weights, idle_seconds))
        return settings

    def after(self, settings: Iterable[GroupSetting]) -> "GroupTable":
        changed = {
            each.number: self.groups[each.number]._replace(
                weights=each.weights, idle_seconds=each.idle_seconds
            )
            for each in settings
        }
        return self._replace(groups={**self.groups, **changed})
