"""One pass over one namespace: rounds of reading, planning and applying."""

import collections
import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from l3_route_agent.agent.nexthops.failover import Failover
from l3_route_agent.agent.reconcile.apply import Applier
from l3_route_agent.dataplane import client
from l3_route_agent.dataplane.namespaces import NamespaceMissing
from l3_route_agent.diagnosis.findings import removals
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.kernel import Address, Observed, ObservedPolicy, Route
from l3_route_agent.model.route_reports import Setback
from l3_route_agent.plan import conntrack, owners, planner, policy, steps, turns
from l3_route_agent.plan.memory import Memory
from l3_route_agent.plan.result import PassResult
from l3_route_agent.plan.rounds import Conditions, Ending, Hold, Progress
from l3_route_agent.plan.routes import RouteChange

# Each needs another election, so more are not to be expected.
_MOST_ROLE_CHANGES = 2


@dataclass
class Work:
    """What a pass did, for the log and the metrics."""

    # Unless it was an update. Each prints as a short phrase.
    repairs: list[object] = field(default_factory=list)
    # Of a namespace's first pass, unless we have made that.
    removals: list[str] = field(default_factory=list)
    role_changed: bool = False
    had_refusal: bool = False
    seconds: dict[str, float] = field(
        default_factory=lambda: collections.defaultdict(float)
    )

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.seconds[name] += time.perf_counter() - began


class Reconciler:
    """The caller holds the namespace's lock, but for ``fail_over``."""

    def __init__(
        self, applier: Applier, nexthops: Failover, hold: Callable[[], Hold | None]
    ) -> None:
        self._applier = applier
        self._nexthops = nexthops
        self._hold = hold
        self.steering = applier.steering
        self.memory = Memory()

    def reconcile(
        self, desired: Desired, confirmed: bool, overdue: Sequence[Address | Route] = ()
    ) -> tuple[PassResult, Work]:
        """Raises NamespaceMissing if it is gone, and not ours to make."""
        work, progress = Work(), Progress()
        is_first = self.memory.hash_policy is None
        while progress.role_changes <= _MOST_ROLE_CHANGES:
            groups = self.steering.table
            with work.phase("read"):
                observed = self._observe(desired)
            if observed:
                standby = owners.is_standby(desired, observed.addresses)
                work.role_changed |= self._nexthops.take_role(standby)
            conditions = Conditions(
                rows=self._applier.bridge.rows(),
                health_of=self._nexthops.current_health(),
                now=time.monotonic(),
                confirmed=confirmed,
                groups=groups,
                hold=self._hold(),
                verified_iptables=self.verified_iptables,
                overdue=overdue,
                macs=self._nexthops.macs(),
            )
            with work.phase("plan"):
                plan = planner.plan(
                    desired, observed, self.memory, conditions, progress
                )
            self.memory = plan.memory
            refusal = self._apply(plan.steps, desired, conditions, work)
            if is_first and observed and not plan.memory.created_namespace:
                for step in _taken(plan.steps, refusal):
                    work.removals += removals(step, desired, observed, conditions.rows)
            if refusal:
                work.had_refusal = True
                progress = plan.after_refusal(*refusal)
            elif isinstance(plan.then, Ending):
                result, self.memory, follow_up = plan.then
                if result.setback is Setback.NO_NAMESPACE:
                    raise NamespaceMissing(f"{desired.namespace} does not exist")
                self._nexthops.note_working(result.working)
                self._apply(follow_up, desired, conditions, work)
                return result, work
            else:
                progress = plan.after_stage(plan.then)
        raise RuntimeError("the HA role keeps changing")

    @property
    def verified_iptables(self) -> bytes:
        iptables = self._applier.iptables
        return iptables.verified_digest if iptables else b""

    def fail_over(self) -> None:
        before = self.steering.table
        try:
            self.steering.steer()
        finally:
            if self.steering.table is not before and self.memory.two_sided:
                self._applier.sweeper.timers.call_later(0, self._sweep_after_failover)

    def _sweep_after_failover(self) -> None:
        if last := self.memory.two_sided:
            desired, installed = last
            turned = turns.turns_of_failover(
                desired, installed, self.steering.members()
            )
            dead = conntrack.sweep_for_dead(self.steering.table.abandoned, desired)
            if sweep := conntrack.sweep_for_routes(turned, desired).merged(dead):
                self._applier.sweeper.sweep(desired, sweep)

    def _apply(
        self,
        planned: Sequence[steps.Step],
        desired: Desired,
        conditions: Conditions,
        work: Work,
    ) -> tuple[steps.Step, steps.Refused] | None:
        """Stops after the first step of which anything is refused, and returns it."""
        applier, left = self._applier, self.memory.routes
        if conditions.overdue:
            left = left.union(r for r in conditions.overdue if isinstance(r, Route))
        for step in planned:
            applier.repairs.clear()
            with work.phase(step.phase):
                refused = applier.apply(step, desired)
            if not conditions.confirmed:
                # Routes also change for our own reasons, such as health.
                work.repairs += (
                    each
                    for each in (*step.repairs(refused), *applier.repairs)
                    if not isinstance(each, RouteChange)
                    or each.install == (each.route in left)
                )
            if refused:
                return step, refused
        return None

    def _observe(self, desired: Desired) -> Observed | None:
        """One that is new to us is also searched for what a former kind left."""
        namespace, survey = desired.namespace, desired.survey
        observed = client.survey(namespace, survey)
        if observed is None or self.memory.hash_policy is not None:
            return observed
        if observed.armed and not observed.rules_intact:
            others = (survey._replace(rule_options=o) for o in desired.other_kinds)
            found = (client.survey(namespace, each) for each in others)
            if any(each and each.rules_intact for each in found):
                self.memory = self.memory._replace(had_another_kind=True)
        if (
            not self.memory.created_namespace
            and policy.may_have_been_distributed(desired, observed)
            and (more := client.survey(namespace, survey._replace(policy=True)))
        ):
            return observed._replace(
                policy=ObservedPolicy([], [], more.policy.neighbours)
            )
        return observed


def _taken(
    planned: Sequence[steps.Step], refusal: tuple[steps.Step, steps.Refused] | None
) -> Iterator[steps.Step]:
    for step in planned:
        if refusal and step is refusal[0]:
            if isinstance(step, steps.Batch):
                yield type(step)(
                    [each for each in step.changes if each not in refusal[1]]
                )
            return
        yield step
