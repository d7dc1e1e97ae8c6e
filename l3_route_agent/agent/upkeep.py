"""Runs one router's passes, and decides what follows: reports, retries, the server."""

import functools
import time
from collections.abc import Callable
from typing import Any

from oslo_log import log

from l3_route_agent.agent import route_rpc
from l3_route_agent.agent.iptables import HeldManager
from l3_route_agent.agent.journal import Journal
from l3_route_agent.agent.nexthop_care import NexthopCare
from l3_route_agent.agent.node import Node
from l3_route_agent.agent.outcome import Outcome
from l3_route_agent.agent.reconciler import Reconciler
from l3_route_agent.agent.recorder import Recorder, now
from l3_route_agent.agent.reporter import RouterStatuses
from l3_route_agent.agent.route_statuses import RouteStatuses
from l3_route_agent.agent.timers import Backoff
from l3_route_agent.dataplane.namespaces import NamespaceMissing
from l3_route_agent.model import names
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.payload import PayloadError
from l3_route_agent.model.status import Sync

LOG = log.getLogger(__name__)

# After this long, an extension that has not had its turn is taken to be failing.
_EXTENSION_PATIENCE_SECONDS = 120
# This many passes in a row that all repair are a fight, or a write that does not hold.
_REPAIRS_BEFORE_BACKOFF = 5
FULL_COMPARISON_SECONDS = 600


class Upkeep:
    """Nothing here raises. The caller holds the router's lock."""

    def __init__(
        self,
        node: Node,
        agent: Any,
        router_id: str,
        iptables: HeldManager,
        advertise: Callable[[Desired, Outcome], None],
    ) -> None:
        self._node = node
        self._agent = agent
        self._router_id = router_id
        self._namespace = names.namespace(router_id)
        self._iptables = iptables
        self._advertise = advertise
        self._recorder = Recorder(
            node, router_id, lambda: self.reconciler.routing.steering.members()
        )
        self.nexthops = NexthopCare(node, router_id, self._steer, self._on_news)
        self.reconciler: Reconciler = Reconciler(
            router_id, node.bridge, self._arm, self.nexthops.current_health
        )
        self.statuses = RouterStatuses(node.reporter, self._report, router_id)
        self._routes = RouteStatuses(
            router_id,
            node.route_judge,
            node.route_reporter,
            functools.partial(route_rpc.send_statuses, agent.host),
            functools.partial(node.prober.health, self._namespace),
            self.reconciler.routing.steering.members,
        )
        self._journal = Journal(router_id)
        self._backoff = Backoff()
        self.desired: Desired | None = None
        self._refusal: str | None = None
        self.namespace_lost = False
        self.awaits_extensions = True
        self._patience_ends = time.monotonic() + _EXTENSION_PATIENCE_SECONDS
        # The last pass did all that it could, so what differs now is drift.
        self._settled = False
        self._resting = False
        self._repairs_in_a_row = 0
        self._at_rest_until = 0.0

    def accept(self, payload: dict[str, Any], desired: Desired) -> None:
        self.desired = desired
        self._refusal = None
        self._recorder.note(
            payload=payload, desired=desired, installed=None, refused_update=None
        )
        self.statuses.hear(desired.router.reported_statuses)
        self.reconciler.review_loans(desired.router.port_forwarding_addresses)
        self._routes.accept(desired)
        self.nexthops.follow(desired)

    def refuse(self, error: PayloadError) -> None:
        LOG.error(
            "Router %s: update refused, and its last good state kept: %s",
            self._router_id,
            error,
        )
        if self.desired is None:
            LOG.error(
                "Router %s: other extensions' iptables rules wait too", self._router_id
            )
        self._refusal = str(error)
        self._note_failure("payload", f"update refused: {error}")
        self._recorder.note(refused_update=self._refusal)
        self._routes.refuse(error.resources())

    def keep_record(self) -> None:
        self._recorder.soon()

    def abandon(self) -> None:
        self._routes.part()
        self.nexthops.abandon()
        self._recorder.erase()

    def extensions_done(self) -> None:
        """Every extension has put its rules in memory: iptables may be written."""
        self.awaits_extensions = False
        if self._iptables.held:
            self._settled = False
            self.run(confirmed=False)
        elif self._settled:
            self._node.readiness.finished(self._router_id)

    def is_at_rest(self) -> bool:
        """Only reads, so it needs no lock."""
        self.keep_record()
        recent = time.monotonic() < self._at_rest_until
        return self._settled and recent and self.reconciler.sysctls_hold()

    def repair(self, urgent: bool) -> None:
        if urgent:
            self._backoff.reset()
        if self._router_id in self._node.state.to_convert:
            LOG.info("Router %s: converting its ECMP routes", self._router_id)
            self.reconciler.convert()
            self._settled = False
            if self.run(confirmed=False):
                self._node.state.to_convert.discard(self._router_id)
        elif self._resting and self._backoff.remaining:
            self.retry(ask_server=False)
        else:
            self.run(confirmed=False)

    def run(self, confirmed: bool) -> bool:
        """One pass. Returns whether it ran to its end."""
        assert self.desired is not None
        watching_for_drift = self._settled and not confirmed
        self._settled = self._resting = self.namespace_lost = False
        began = time.perf_counter()
        try:
            outcome = self.reconciler.reconcile(self.desired, confirmed)
            self._follow_up(self.desired, outcome, confirmed)
        except NamespaceMissing:
            self.namespace_lost = True
            self._recorder.note(sync=Sync.WAITING, installed=None)
            self._routes.lose_namespace()
            if watching_for_drift:
                self._journal.lost("its namespace", self._count_repair())
            self.retry(ask_server=not confirmed)
            return False
        except Exception as error:
            self._note_failure("pass", repr(error))
            LOG.exception(
                "Router %s: a pass failed, and will be retried", self._router_id
            )
            self.statuses.fail()
            self._routes.fail()
            self._resting = True
            self.retry(ask_server=False)
            return False
        if watching_for_drift:
            self._log_drift(outcome)
        self._plan_next(outcome, confirmed)
        self._note(outcome)
        if confirmed:
            seconds = round(time.perf_counter() - began, 3)
            self._recorder.note(updated_at=now(), seconds=seconds)
        return True

    def retry(self, ask_server: bool) -> None:
        if not self._backoff.remaining:
            self._backoff.fail()
            if ask_server:
                self.refetch()
        self._node.watcher.revisit(self._namespace, self._backoff.remaining)

    def refetch(self) -> None:
        """The agent fetches the router, then updates it or deletes it."""
        self._agent.routers_updated(self._agent.context, [self._router_id])

    def _follow_up(self, desired: Desired, outcome: Outcome, confirmed: bool) -> None:
        self._node.prober.note_working(self._namespace, outcome.wired - outcome.lost)
        self._node.announcer.announce(self._namespace, outcome.to_announce)
        if outcome.reset_devices:
            # Whoever unplugged the ports may still be reporting DOWN.
            self.statuses.distrust()
            self._routes.distrust()
        self._routes.conclude(outcome.installed)
        # A fenced router may be working elsewhere, and is then not ours to speak of.
        if outcome.statuses is not None and (confirmed or not outcome.lost):
            self.statuses.tell(outcome.statuses, even_if_same=outcome.removed_aliases)
        if self._iptables.held:
            if outcome.translating and not self.awaits_extensions:
                self._iptables.release()
        elif not confirmed and self._iptables.restore_if_changed(
            outcome.iptables_digest
        ):
            outcome.written.append("the iptables rules")
        self._advertise(desired, outcome)

    def _note(self, outcome: Outcome) -> None:
        metrics = self._node.metrics
        for phase, seconds in outcome.phase_seconds.items():
            metrics.phase_seconds.labels(phase).observe(seconds)
        if new := self._journal.problems(outcome.problems):
            metrics.errors.labels("object").inc(len(new))
            self._recorder.note_error(": ".join(new[0]))
        sync = Sync.IN_SYNC
        if outcome.incomplete or self._refusal:
            sync = Sync.FAILING
        elif outcome.lost or self._iptables.held:
            sync = Sync.WAITING
        elif not self.awaits_extensions:
            self._node.readiness.finished(self._router_id)
        self._recorder.note(
            sync=sync,
            installed=outcome.installed,
            statuses=outcome.statuses or {},
            problems=tuple(outcome.problems),
            lost=outcome.lost,
            wired=outcome.wired,
            lent=self.reconciler.lent,
        )

    def _note_failure(self, kind: str, text: str) -> None:
        self._node.metrics.errors.labels(kind).inc()
        self._recorder.note(sync=Sync.FAILING)
        self._recorder.note_error(text)

    def _log_drift(self, outcome: Outcome) -> None:
        if outcome.lost:
            ports = "port " + ", ".join(sorted(outcome.lost))
            self._journal.lost(ports, self._count_repair())
        elif outcome.written:
            self._journal.repaired(outcome.written, self._count_repair())

    def _plan_next(self, outcome: Outcome, confirmed: bool) -> None:
        repaired = bool(outcome.written) and not confirmed
        self._repairs_in_a_row = self._repairs_in_a_row + 1 if repaired else 0
        self._resting = self._repairs_in_a_row >= _REPAIRS_BEFORE_BACKOFF
        self._settled = outcome.translating and not (outcome.lost or outcome.incomplete)
        # A refusal may lapse, and a group's shares change, with no event.
        unsteady = (
            outcome.problems
            or self._iptables.held
            or self.reconciler.routing.steering.groups
        )
        self._at_rest_until = (
            0 if unsteady else time.monotonic() + FULL_COMPARISON_SECONDS
        )
        # Only an update from the server gives the other extensions a turn.
        needs_server = bool(
            outcome.lost
            or self.reconciler.reset_devices
            or (self._iptables.held and time.monotonic() > self._patience_ends)
        )
        if (
            outcome.lost
            or outcome.incomplete
            or self._resting
            or (needs_server and not confirmed)
        ):
            self.retry(ask_server=needs_server and not confirmed)
        elif not self._iptables.held:
            self._backoff.reset()
        if outcome.revisit_after is not None:
            self._node.watcher.revisit(self._namespace, outcome.revisit_after)

    def _arm(self) -> bool:
        if not self._iptables.held:
            self._iptables.restore()
            return True
        waiting = self.awaits_extensions and time.monotonic() < self._patience_ends
        if waiting and not self.reconciler.created_namespace:
            return False
        self._iptables.release()
        return True

    def _on_news(self) -> None:
        self._recorder.soon()
        self._routes.soon()

    def _steer(self) -> None:
        self.reconciler.routing.steering.steer()

    def _count_repair(self) -> int:
        return self._node.count_repair(self._agent)

    def _report(self, router_id: str, statuses: dict[str, str]) -> None:
        server = self._agent.plugin_rpc
        server.update_floatingip_statuses(self._agent.context, router_id, statuses)
