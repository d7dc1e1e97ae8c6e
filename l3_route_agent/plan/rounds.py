"""What the planner is given for one round of a pass, and what it returns."""

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from l3_route_agent.model.kernel import Address, BridgePort, Leg, Route
from l3_route_agent.model.router import Problem
from l3_route_agent.plan.groups import HealthOf
from l3_route_agent.plan.memory import Memory
from l3_route_agent.plan.result import PassResult
from l3_route_agent.plan.steps import ConfirmRole, Refused, Step
from l3_route_agent.plan.weights import GroupTable


class Hold(Enum):
    """Why the agent's iptables rules have not been written yet."""

    # Their rules in the kernel would be deleted.
    AWAITING_EXTENSIONS = auto()
    # One has not had its turn for so long that it is taken to be failing.
    EXTENSIONS_OVERDUE = auto()
    AWAITING_TABLE = auto()


class Conditions(NamedTuple):
    """All that a plan depends on outside the namespace."""

    rows: Mapping[str, BridgePort]
    health_of: HealthOf
    now: float
    # The server has just sent the router, so a lost port is no operator's fence.
    confirmed: bool = False
    # As failover had them before the kernel was read.
    groups: GroupTable = GroupTable()
    merge_groups: bool = True
    hold: Hold | None = None
    verified_iptables: bytes = b""
    # keepalived has lacked these for so long that it is not about to add them.
    overdue: Sequence[Address | Route] = ()
    # Of nexthops, as their probes were answered.
    macs: Mapping[Leg, bytes] = {}


class Stage(Enum):
    """Steps after which the kernel is read again. A pass takes each only once."""

    CREATE = auto()
    SILENCE = auto()
    PREPARE = auto()
    PUT_BACK = auto()


class Progress(NamedTuple):
    """What the earlier rounds of this pass have done and learned."""

    standby: bool | None = None
    role_changes: int = 0
    stages: frozenset[Stage] = frozenset()
    refused: Mapping[type[Step], Refused] = {}
    problems: tuple[Problem, ...] = ()
    reset_devices: frozenset[str] = frozenset()

    def in_role(self, standby: bool | None) -> "Progress":
        """What was done for one role may harm the other, so a change starts over."""
        if self.standby in (None, standby):
            return self._replace(standby=standby)
        return Progress(
            standby, self.role_changes + 1, reset_devices=self.reset_devices
        )


class Ending(NamedTuple):
    """What holds once all of a plan's steps are done."""

    result: PassResult
    memory: Memory
    # Steps that the result does not depend on.
    follow_up: Sequence[Step] = ()


class Plan(NamedTuple):
    steps: Sequence[Step]
    # To keep before the first step, since a pass may be cut short at any.
    memory: Memory
    progress: Progress
    then: Stage | Ending

    def after_stage(self, stage: Stage) -> Progress:
        return self.progress._replace(stages=self.progress.stages | {stage})

    def after_refusal(self, step: Step, refused: Refused) -> Progress:
        """The next round plans around it, so a pass has only so many."""
        if isinstance(step, ConfirmRole):
            return self.progress.in_role(None)
        known, kind = self.progress.refused, type(step)
        return self.progress._replace(
            refused={**known, kind: {**known.get(kind, {}), **refused}}
        )
