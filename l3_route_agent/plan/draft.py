"""A plan while its parts are adding to it."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from l3_route_agent.model.desired import Desired
from l3_route_agent.model.kernel import Address, Observed
from l3_route_agent.model.router import Problem
from l3_route_agent.plan import owners, ports
from l3_route_agent.plan.memory import Memory
from l3_route_agent.plan.rounds import Conditions, Progress
from l3_route_agent.plan.routes import RouteChange
from l3_route_agent.plan.steps import (
    WHOLE,
    Batch,
    ConfirmRole,
    ForgetLearned,
    Refused,
    Routes,
    Step,
)

T = TypeVar("T")


class Draft:
    """It leaves out what this pass has had refused, and notes that as a problem."""

    def __init__(
        self,
        desired: Desired,
        whole: Observed,
        memory: Memory,
        conditions: Conditions,
        progress: Progress,
    ) -> None:
        self.desired = desired = owners.in_role(desired, whole)
        self.whole = whole
        self.observed = observed = owners.own_part(desired, whole)
        self.memory = memory
        self.conditions = conditions
        self.progress = progress.in_role(desired.standby)
        self.lost = ports.lost_devices(desired, observed, conditions.rows)
        self.working = ports.wired_devices(observed, conditions.rows) - self.lost
        self.steps: list[Step] = []
        self.problems = list(self.progress.problems)
        # Floating IPs that cannot work, for want of something that was refused.
        self.refused_floating: set[bytes] = set()

    def refused(self, kind: type[Step]) -> Refused:
        return self.progress.refused.get(kind, {})

    def has(self, kind: type[Step]) -> bool:
        return any(isinstance(each, kind) for each in self.steps)

    @property
    def writes(self) -> bool:
        """Whether it has a step that a standby does not take in every pass."""
        return not all(isinstance(s, (ConfirmRole, ForgetLearned)) for s in self.steps)

    def owe_announcements(self, addresses: Iterable[Address]) -> None:
        owed = self.memory.announcements.owing(addresses)
        self.memory = self.memory._replace(announcements=owed)

    def add(self, step: Step, subject: str) -> bool:
        """Returns False instead, if a step of its kind has failed."""
        if (cause := self.refused(type(step)).get(WHOLE)) is not None:
            self.problems.append(Problem(subject, cause))
            return False
        self.steps.append(step)
        return True

    def add_batch(self, kind: type[Batch[T]], changes: Sequence[T]) -> dict[T, str]:
        """Returns those that were refused."""
        refused = self.add_unless_refused(kind, changes)
        self.note_refused((str(each), cause) for each, cause in refused.items())
        return refused

    def add_unless_refused(
        self, kind: type[Batch[T]], changes: Sequence[T]
    ) -> dict[T, str]:
        """The caller notes those that are returned."""
        key: Any = _without_group_id if kind is Routes else lambda each: each
        refused = {}
        if known := {key(each): why for each, why in self.refused(kind).items()}:
            refused = {c: known[key(c)] for c in changes if key(c) in known}
            changes = [each for each in changes if each not in refused]
        if changes:
            self.steps.append(kind(changes))
        return refused

    def note_refused(self, causes: Iterable[tuple[str, str]]) -> None:
        self.problems += (Problem(s, f"refused: {cause}") for s, cause in causes)


def _without_group_id(change: RouteChange) -> RouteChange:
    """A prefix whose route was refused is given another group in each round."""
    route = change.route
    return change._replace(route=route._replace(group=bool(route.group)))
