"""Runs one namespace's passes, and decides what follows: retries, or the server."""

import collections
import time
from collections.abc import Callable
from typing import Protocol

from oslo_log import log

from l3_route_agent.agent.locks import namespace_lock
from l3_route_agent.agent.nexthops.failover import Failover
from l3_route_agent.agent.reconcile.announcer import Announcer
from l3_route_agent.agent.reconcile.drift import DriftWatcher
from l3_route_agent.agent.reconcile.reconciler import Reconciler
from l3_route_agent.agent.result import Outcome, PassResult
from l3_route_agent.agent.status.log import NamespaceLog
from l3_route_agent.agent.status.metrics import Metrics
from l3_route_agent.agent.timers import Backoff, Timers
from l3_route_agent.dataplane.namespaces import NamespaceMissing
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.route_reports import Setback
from l3_route_agent.model.router import Problem
from l3_route_agent.model.status import Sync
from l3_route_agent.ovs.ports import IntegrationBridge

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

    def attend(self, desired: Desired, outcome: Outcome, confirmed: bool) -> None:
        """Does what follows the kernel's part of a pass, such as running daemons."""

    def wants_converted(self, namespace: str) -> bool:
        return False

    def note_converted(self, namespace: str) -> None:
        pass


class Iptables(Protocol):
    """A namespace's iptables rules, which are written only once they are released."""

    held: bool
    on_forwards: Callable[[set[bytes]], None]

    def release(self) -> None: ...

    def restore(self) -> None: ...

    def restore_if_changed(self, digest: bytes) -> bool: ...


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
        sweeps: Timers,
        metrics: Metrics,
        count_repair: Callable[[], int],
        new_failover: Callable[..., Failover],
    ) -> None:
        self.ns_name = namespace
        self._bridge = bridge
        self._watcher = watcher
        self._announcer = announcer
        self._sweeps = sweeps
        self._metrics = metrics
        self._count_repair = count_repair
        self._owner = owner
        self._iptables = iptables
        self._log = NamespaceLog(namespace)
        self._nexthops = new_failover(
            namespace, self._steer, self.revisit_at_once, owner.on_news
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
        self._at_rest_until = 0.0
        self._ended = False
        self._pause_waived = False
        # Other extensions add to it, with or without the namespace's lock.
        self._forwarded = collections.deque[bytes]()
        if iptables:
            iptables.on_forwards = self._notice_forwards

    def update(self, desired: Desired, confirmed: bool = True) -> set[str]:
        """Returns the devices that were reset since the extensions were last told."""
        with namespace_lock(self.ns_name):
            if confirmed and desired is not self.desired:
                self.reconciler.forwarded_aliases.review(
                    desired.router.port_forwarding_addresses
                )
            self.desired, self._ended = desired, False
            self._nexthops.follow(desired)
            self._watcher.watch(self)
            self._repairs_in_a_row, self.settled = 0, False
            if not (self._run(confirmed) and confirmed):
                return set()
            reset, self.reconciler.reset_devices = self.reconciler.reset_devices, set()
            return reset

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
            self._ended = True
            self._nexthops.abandon()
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
        self._pause_waived = self._nexthops.standby != standby

    def is_at_rest(self) -> bool:
        """Only reads, so it needs no lock."""
        self._owner.on_news()
        recent = time.monotonic() < self._at_rest_until and not self._ended
        return self.settled and recent and self.reconciler.sysctls_hold()

    def maintain(self, urgent: bool) -> None:
        with namespace_lock(self.ns_name, blocking=False):
            if self._ended:
                # Deleting it has failed, and the agent stops at five tries.
                self._retry(ask_server=True)
            elif self._owner.is_paused() and not self._pause_waived:
                self._owner.on_news()
                self._watcher.revisit(self.ns_name, _PAUSE_CHECK_SECONDS)
            else:
                waived, self._pause_waived = self._pause_waived, False
                if not self._repair(urgent) and waived:
                    self._pause_waived = True

    @property
    def held(self) -> bool:
        return bool(self._iptables and self._iptables.held)

    def _notice_forwards(self, addresses: set[bytes]) -> None:
        """A client that was already sending has an entry that passes the rule by."""
        self._forwarded.extend(addresses)
        self._watcher.revisit(self.ns_name, urgent=True)

    def _begin(self) -> None:
        self.reconciler: Reconciler = Reconciler(
            self.ns_name,
            self._bridge,
            self._arm,
            self._nexthops,
            self._sweeps,
        )

    def _repair(self, urgent: bool) -> bool:
        """Returns whether a pass ran to its end."""
        if urgent:
            self._backoff.reset()
        if self._owner.wants_converted(self.ns_name):
            LOG.info("%s: converting its ECMP routes", self._log.subject)
            self.reconciler.convert()
            self.settled = False
            if converted := self._run(confirmed=False):
                self._owner.note_converted(self.ns_name)
            return converted
        if self._resting and self._backoff.remaining:
            self._retry(ask_server=False)
            return False
        return self._run(confirmed=False)

    def _run(self, confirmed: bool) -> bool:
        """One pass. Returns whether it ran to its end."""
        desired = self.desired
        assert desired is not None
        watching_for_drift = self.settled and not confirmed
        self.settled = self._resting = self.namespace_lost = False
        self.reconciler.connections.doubt_forwarded(
            self._forwarded.popleft() for _ in range(len(self._forwarded))
        )
        try:
            outcome = self.reconciler.reconcile(desired, confirmed)
            self._follow_up(desired, outcome, confirmed)
        except NamespaceMissing:
            self.namespace_lost = True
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
        if watching_for_drift and not outcome.role_changed:
            self._log_drift(outcome)
        self._plan_next(outcome, confirmed)
        self._owner.hear(desired, self._result(outcome, confirmed))
        return True

    def _retry(self, ask_server: bool) -> None:
        if not self._backoff.remaining:
            self._backoff.fail()
            if ask_server:
                self.refetch()
        self._watcher.revisit(self.ns_name, self._backoff.remaining)

    def _follow_up(self, desired: Desired, outcome: Outcome, confirmed: bool) -> None:
        self._nexthops.note_working(outcome.working)
        self._announcer.announce(self.ns_name, outcome.to_announce)
        if iptables := self._iptables:
            if iptables.held:
                if outcome.translating and not self._awaits_extensions:
                    iptables.release()
            elif not confirmed and iptables.restore_if_changed(outcome.iptables_digest):
                outcome.written.append("the iptables rules")
        self._owner.attend(desired, outcome, confirmed)

    def _result(self, outcome: Outcome, confirmed: bool) -> PassResult:
        metrics = self._metrics
        for phase, seconds in outcome.phase_seconds.items():
            metrics.phase_seconds.labels(phase).observe(seconds)
        new = self._log.problems(outcome.problems)
        metrics.errors.labels("object").inc(len(new))
        sync = Sync.IN_SYNC
        if outcome.incomplete:
            sync = Sync.FAILING
        elif outcome.lost or self.held:
            sync = Sync.WAITING
        return PassResult(
            sync=sync,
            setback=None if outcome.installed else Setback.PASS_FAILED,
            new_problems=tuple(new),
            installed=outcome.installed,
            tables=outcome.tables,
            members=self.reconciler.routing.steering.members,
            statuses=outcome.statuses,
            # A fenced router may be working elsewhere, and is not ours to speak of.
            may_report=confirmed or not outcome.lost,
            removed_aliases=outcome.removed_aliases,
            was_reset=bool(outcome.reset_devices),
            problems=tuple(outcome.problems),
            lost=outcome.lost,
            wired=outcome.wired,
            lent=self.reconciler.forwarded_aliases.addresses,
            standby=outcome.standby,
        )

    def _log_drift(self, outcome: Outcome) -> None:
        if outcome.lost:
            ports = "port " + ", ".join(sorted(outcome.lost))
            self._log.lost(ports, self._count_repair())
        elif outcome.written:
            self._log.repaired(outcome.written, self._count_repair())

    def _plan_next(self, outcome: Outcome, confirmed: bool) -> None:
        repaired = bool(outcome.written) and not confirmed
        self._repairs_in_a_row = self._repairs_in_a_row + 1 if repaired else 0
        self._resting = self._repairs_in_a_row >= _REPAIRS_BEFORE_BACKOFF
        self.settled = outcome.translating and not (outcome.lost or outcome.incomplete)
        # A refusal may lapse, and a group's shares change, with no event.
        groups = self.reconciler.routing.steering.groups.values()
        unsteady = (
            outcome.problems or self.held or any(len(g.candidates) > 1 for g in groups)
        )
        self._at_rest_until = (
            0 if unsteady else time.monotonic() + FULL_COMPARISON_SECONDS
        )
        # Only an update from the server gives the other extensions a turn.
        needs_server = bool(
            outcome.lost
            or self.reconciler.reset_devices
            or (self.held and time.monotonic() > self._patience_ends)
        )
        if (
            outcome.lost
            or outcome.incomplete
            or self._resting
            or (needs_server and not confirmed)
        ):
            # A port that was set down to force a failover stays down while paused.
            may_ask = not (confirmed or (outcome.standby and self._owner.is_paused()))
            self._retry(ask_server=needs_server and may_ask)
        elif not self.held:
            self._backoff.reset()
        if outcome.revisit_after is not None:
            self._watcher.revisit(self.ns_name, outcome.revisit_after)

    def _arm(self) -> bool:
        assert self._iptables
        if not self._iptables.held:
            self._iptables.restore()
            return True
        waiting = self._awaits_extensions and time.monotonic() < self._patience_ends
        if waiting and not self.reconciler.created_namespace:
            return False
        self._iptables.release()
        return True

    def _steer(self) -> None:
        steering, connections = (
            self.reconciler.routing.steering,
            self.reconciler.connections,
        )
        writes = steering.writes
        try:
            steering.steer()
        finally:
            if steering.writes != writes and connections.failover_can_leak:
                self._sweeps.call_later(0, connections.sweep_after_failover)


NewLoop = Callable[[str, Owner, Iptables | None], NamespaceLoop]
