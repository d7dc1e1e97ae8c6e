"""Runs one namespace's passes, and decides what follows: retries, or the server."""

import dataclasses
import time
from collections.abc import Callable, Sequence
from typing import Any

from oslo_log import log

from l3_route_agent.agent.health.monitor import HealthMonitor
from l3_route_agent.agent.locks import namespace_lock
from l3_route_agent.agent.nexthops.failover import Failover
from l3_route_agent.agent.nexthops.steering import Steering
from l3_route_agent.agent.reconcile.announcer import Announcer
from l3_route_agent.agent.reconcile.apply import Applier, Iptables
from l3_route_agent.agent.reconcile.drift import DriftWatcher
from l3_route_agent.agent.reconcile.reconciler import Reconciler, Work
from l3_route_agent.agent.reconcile.sweeper import Sweeper
from l3_route_agent.agent.status.log import NamespaceLog
from l3_route_agent.agent.status.metrics import Metrics
from l3_route_agent.agent.timers import Backoff, Timers
from l3_route_agent.dataplane import entrypoints
from l3_route_agent.dataplane.namespaces import NamespaceMissing
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.kernel import Address, Route
from l3_route_agent.model.route_reports import Setback
from l3_route_agent.model.router import Problem
from l3_route_agent.model.status import Sync
from l3_route_agent.ovs.ports import IntegrationBridge
from l3_route_agent.plan import preview
from l3_route_agent.plan.result import PassResult
from l3_route_agent.plan.rounds import Hold

LOG = log.getLogger(__name__)

# After this long, an extension that has not had its turn is taken to be failing.
_EXTENSION_PATIENCE_SECONDS = 120
# This many passes in a row that all repair are a fight, or a write that does not hold.
_REPAIRS_BEFORE_BACKOFF = 5
_PAUSE_CHECK_SECONDS = 0.5
FULL_COMPARISON_SECONDS = 600


class Owner:
    """Whose namespace it is. Calls about a pass come with that namespace's lock."""

    def refetch(self) -> None:
        """Has the agent fetch the router, and then update it or delete it."""
        raise NotImplementedError

    def is_paused(self) -> bool:
        raise NotImplementedError

    def hear(self, desired: Desired, result: PassResult) -> None:
        raise NotImplementedError

    def on_news(self) -> None:
        """What it has recorded may be out of date. It must not block."""
        raise NotImplementedError

    def overdue(self, desired: Desired) -> Sequence[Address | Route]:
        """What keepalived should hold, and is not about to add."""
        return ()

    def attend(
        self, desired: Desired, result: PassResult, confirmed: bool
    ) -> PassResult:
        """Does what follows the kernel's part of a pass, such as running daemons."""
        return result

    def wants_converted(self, namespace: str) -> bool:
        return False

    def note_converted(self, namespace: str) -> None:
        pass


class NamespaceLoop:
    """Its passes never raise."""

    def __init__(
        self,
        namespace: str,
        owner: Owner,
        iptables: Iptables | None,
        *,
        bridge: IntegrationBridge,
        watcher: DriftWatcher,
        announcer: Announcer,
        monitor: HealthMonitor,
        sweeps: Timers,
        metrics: Metrics,
        count_repair: Callable[[], int],
        new_failover: Callable[..., Failover],
    ) -> None:
        self.ns_name = namespace
        self._bridge = bridge
        self._watcher = watcher
        self._announcer = announcer
        self._monitor = monitor
        self._sweeps = sweeps
        self._metrics = metrics
        self._count_repair = count_repair
        self._owner = owner
        self._iptables = iptables
        self._log = NamespaceLog(namespace)
        self.nexthops = new_failover(
            namespace,
            lambda: self.reconciler.fail_over(),
            self.revisit_at_once,
            owner.on_news,
        )
        self._begin()
        self._backoff = Backoff()
        self.desired: Desired | None = None
        self.namespace_lost = False
        self._awaits_extensions = iptables is not None
        self._patience_ends = time.monotonic() + _EXTENSION_PATIENCE_SECONDS
        # The last pass did all that it could, so what differs now is drift.
        self.settled = False
        self._resting = False
        self._repairs_in_a_row = 0
        # Only an event would tell of a difference: nothing is refused, or paused.
        self._is_steady = False
        self._full_comparison_at = 0.0
        self.ended = False
        self._pause_waived = False
        if iptables:
            iptables.on_write = owner.on_news

    def update(
        self, desired: Desired, confirmed: bool = True, changed: Desired | None = None
    ) -> set[str]:
        """Returns the devices that were reset since the extensions were last told.

        ``changed`` is all that is new. While nothing is amiss, the pass reads no more.
        """
        with namespace_lock(self.ns_name):
            part = changed if self.settled and self._is_steady else None
            self.desired, self.ended = desired, False
            self.nexthops.follow(desired)
            self._watcher.watch(self)
            self._repairs_in_a_row, self.settled = 0, False
            # What a partial pass cannot mend may concern every share.
            is_done = part is not None and self._run(confirmed, part) and self.settled
            if not ((is_done or self._run(confirmed)) and confirmed):
                return set()
            memory = self.reconciler.memory
            self.reconciler.memory = memory._replace(reset_devices=frozenset())
            return set(memory.reset_devices)

    def start_over(self) -> None:
        """The next update may make the namespace again."""
        with namespace_lock(self.ns_name):
            self._begin()

    def extensions_done(self) -> None:
        """Every extension has put its rules in memory: iptables may be written."""
        if self._awaits_extensions and self.desired:
            with namespace_lock(self.ns_name):
                self._awaits_extensions = False
                if self.held:
                    self.settled = False
                    self._run(confirmed=False)

    def end(self) -> None:
        """From now on it only asks the server, until ``forget`` or an update."""
        with namespace_lock(self.ns_name):
            self.ended = True
            self.nexthops.abandon()
            self._monitor.forget(self.ns_name)
            self._watcher.watch(self)
            self._watcher.revisit(self.ns_name, _PAUSE_CHECK_SECONDS)

    def forget(self) -> None:
        self._watcher.forget(self)

    def refetch(self) -> None:
        self._owner.refetch()

    def revisit(self) -> None:
        self._watcher.revisit(self.ns_name)

    def revisit_at_once(self) -> None:
        self._watcher.revisit_at_once(self.ns_name)

    def expect_role(self, standby: bool) -> None:
        """radvd, probes and flows follow the role, even while repair is paused."""
        self._pause_waived = self.nexthops.standby != standby

    def is_at_rest(self) -> bool:
        """Only reads, so it needs no lock."""
        self._owner.on_news()
        recent = self._is_steady and time.monotonic() < self._full_comparison_at
        sysctls = dict(self.reconciler.memory.sysctls)
        return (
            self.settled
            and recent
            and not self.ended
            and entrypoints.sysctls_hold(self.ns_name, sysctls)
        )

    def maintain(self, urgent: bool) -> None:
        with namespace_lock(self.ns_name, blocking=False):
            if self.ended:
                # Deleting it has failed, and the agent stops at five tries.
                self._retry(ask_server=True)
            elif self._owner.is_paused() and not self._pause_waived:
                self._is_steady = False
                self._owner.on_news()
                self._watcher.revisit(self.ns_name, _PAUSE_CHECK_SECONDS)
            else:
                waived, self._pause_waived = self._pause_waived, False
                if not self._repair(urgent) and waived:
                    self._pause_waived = True

    @property
    def held(self) -> bool:
        return bool(self._iptables and self._iptables.held)

    def _hold(self) -> Hold | None:
        if not self.held:
            return None
        if not self._awaits_extensions:
            return Hold.AWAITING_TABLE
        is_patient = time.monotonic() < self._patience_ends
        return Hold.AWAITING_EXTENSIONS if is_patient else Hold.EXTENSIONS_OVERDUE

    def _begin(self) -> None:
        applier = Applier(
            self._bridge,
            self._iptables,
            Steering(self.ns_name, self.nexthops.current_health),
            Sweeper(self._sweeps),
            self._announcer,
        )
        self.reconciler: Reconciler = Reconciler(applier, self.nexthops, self._hold)

    def save_memory(self) -> dict[str, Any]:
        assert self.desired
        return preview.save(
            self.desired,
            self.reconciler.memory,
            self.nexthops.deciding_health(),
            self.reconciler.verified_iptables,
            self.nexthops.macs(),
        )

    def _repair(self, urgent: bool) -> bool:
        """Returns whether a pass ran to its end."""
        if urgent:
            self._backoff.reset()
        if self._owner.wants_converted(self.ns_name):
            LOG.info("%s: converting its ECMP routes", self._log.subject)
            self.reconciler.memory = self.reconciler.memory.converted()
            self.settled = False
            if converted := self._run(confirmed=False):
                self._owner.note_converted(self.ns_name)
            return converted
        if self._resting and self._backoff.remaining:
            self._retry(ask_server=False)
            return False
        return self._run(confirmed=False)

    def _run(self, confirmed: bool, part: Desired | None = None) -> bool:
        """One pass. Returns whether it ran to its end."""
        whole = self.desired
        assert whole is not None
        desired = part or whole
        watching_for_drift = self.settled and not confirmed
        self.settled = self._resting = self.namespace_lost = False
        reconciler, owner = self.reconciler, self._owner
        try:
            result, work = reconciler.reconcile(
                desired, confirmed, owner.overdue(desired)
            )
            result = owner.attend(desired, result, confirmed)
        except NamespaceMissing:
            self.namespace_lost = True
            gone = PassResult(lost=frozenset(desired.devices))
            self._monitor.follow(whole, gone, owner.on_news)
            self._owner.hear(desired, PassResult(setback=Setback.NO_NAMESPACE))
            if watching_for_drift:
                self._log.lost("its namespace", self._count_repair())
            self._retry(ask_server=not confirmed)
            return False
        except Exception as error:
            LOG.exception("%s: a pass failed, and will be retried", self._log.subject)
            self._metrics.errors.labels("pass").inc()
            failure = (Problem("a pass failed", repr(error)),)
            self._owner.hear(
                desired,
                PassResult(
                    Sync.FAILING,
                    Setback.PASS_FAILED,
                    new_problems=failure,
                    problems=failure,
                ),
            )
            self._resting = True
            self._retry(ask_server=False)
            return False
        if watching_for_drift and not work.role_changed:
            result = self._log_drift(result, work)
        self._log.removed(work.removals)
        self._monitor.follow(whole, result, owner.on_news)
        self._plan_full_comparison(result, desired.is_partial)
        self._plan_next(result, bool(work.repairs), confirmed)
        # Our own writes raise no event. A repair may not hold, and a later write may
        # have removed what an earlier one was refused for.
        if work.repairs if watching_for_drift else work.had_refusal and self.settled:
            self.revisit()
        owner.hear(desired, self._publish(result, work, confirmed))
        return True

    def _retry(self, ask_server: bool) -> None:
        if not self._backoff.remaining:
            self._backoff.fail()
            if ask_server:
                self.refetch()
        self._watcher.revisit(self.ns_name, self._backoff.remaining)

    def _publish(self, result: PassResult, work: Work, confirmed: bool) -> PassResult:
        for phase, seconds in work.seconds.items():
            self._metrics.phase_seconds.labels(phase).observe(seconds)
        new = self._log.problems(result.problems)
        self._metrics.errors.labels("object").inc(len(new))
        is_waiting = self.held and result.sync is Sync.IN_SYNC
        return dataclasses.replace(
            result,
            sync=Sync.WAITING if is_waiting else result.sync,
            new_problems=tuple(new),
            removals=tuple(work.removals),
            # A fenced router may be working elsewhere, and is not ours to speak of.
            may_report=confirmed or not result.lost,
            members=self.reconciler.steering.members,
            saved_memory=self.save_memory,
        )

    def _log_drift(self, result: PassResult, work: Work) -> PassResult:
        repairs = tuple(dict.fromkeys(map(str, work.repairs)))
        if result.lost:
            ports = "port " + ", ".join(sorted(result.lost))
            self._log.lost(ports, self._count_repair())
        elif repairs:
            self._log.repaired(repairs, self._count_repair())
        return dataclasses.replace(result, repairs=repairs)

    def _plan_full_comparison(self, result: PassResult, was_partial: bool) -> None:
        # A refusal may lapse, and a group's shares change, with no event.
        groups = self.reconciler.steering.table.groups.values()
        if result.problems or self.held or any(len(g.candidates) > 1 for g in groups):
            self._is_steady = False
        elif not was_partial:
            self._is_steady = True
            self._full_comparison_at = time.monotonic() + FULL_COMPARISON_SECONDS

    def _plan_next(self, result: PassResult, repaired: bool, confirmed: bool) -> None:
        self._repairs_in_a_row = self._repairs_in_a_row + 1 if repaired else 0
        self._resting = self._repairs_in_a_row >= _REPAIRS_BEFORE_BACKOFF
        self.settled = result.translating and result.sync is Sync.IN_SYNC
        # Only an update from the server gives the other extensions a turn.
        needs_server = bool(
            result.lost
            or self.reconciler.memory.reset_devices
            or (self.held and time.monotonic() > self._patience_ends)
        )
        if (
            result.sync is not Sync.IN_SYNC
            or self._resting
            or (needs_server and not confirmed)
        ):
            # A port that was set down to force a failover stays down while paused.
            may_ask = not (confirmed or (result.standby and self._owner.is_paused()))
            self._retry(ask_server=needs_server and may_ask)
        elif not self.held:
            self._backoff.reset()
        if result.revisit_after is not None:
            self._watcher.revisit(self.ns_name, result.revisit_after)


NewLoop = Callable[[str, Owner, Iptables | None], NamespaceLoop]
