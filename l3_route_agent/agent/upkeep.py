"""Runs one router's passes, and decides what follows: reports, retries, the server."""

import time
from collections.abc import Callable
from typing import Any

from oslo_log import log

from l3_route_agent.agent.iptables import HeldManager
from l3_route_agent.agent.journal import Journal
from l3_route_agent.agent.nexthop_care import NexthopCare
from l3_route_agent.agent.node import Node
from l3_route_agent.agent.outcome import Outcome
from l3_route_agent.agent.reconciler import Reconciler
from l3_route_agent.agent.reporter import RouterStatuses
from l3_route_agent.agent.timers import Backoff
from l3_route_agent.dataplane.namespaces import NamespaceMissing
from l3_route_agent.model import names
from l3_route_agent.model.desired import Desired

LOG = log.getLogger(__name__)

# After this long, an extension that has not had its turn is taken to be failing.
_EXTENSION_PATIENCE_SECONDS = 120
# This many passes in a row that all repair are a fight, or a write that does not hold.
_REPAIRS_BEFORE_BACKOFF = 5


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
        self.nexthops = NexthopCare(node, router_id, self._steer)
        self.reconciler = Reconciler(
            router_id, node.bridge, self._arm, self.nexthops.current_health
        )
        self.statuses = RouterStatuses(node.reporter, self._report, router_id)
        self._journal = Journal(router_id)
        self._backoff = Backoff()
        self.desired: Desired | None = None
        self.namespace_lost = False
        self.awaits_extensions = True
        self._patience_ends = time.monotonic() + _EXTENSION_PATIENCE_SECONDS
        # The last pass did all that it could, so what differs now is drift.
        self._settled = False
        self._resting = False
        self._repairs_in_a_row = 0

    def accept(self, desired: Desired) -> None:
        self.desired = desired
        self.statuses.hear(desired.router.reported_statuses)
        self.reconciler.review_loans(desired.router.port_forwarding_addresses)
        self.nexthops.follow(desired)

    def extensions_done(self) -> None:
        """Every extension has put its rules in memory: iptables may be written."""
        self.awaits_extensions = False
        if self._iptables.held:
            self._settled = False
            self.run(confirmed=False)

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
        try:
            outcome = self.reconciler.reconcile(self.desired, confirmed)
            self._follow_up(self.desired, outcome, confirmed)
        except NamespaceMissing:
            self.namespace_lost = True
            if watching_for_drift:
                self._journal.lost("its namespace", self._count_repair())
            self.retry(ask_server=not confirmed)
            return False
        except Exception:
            LOG.exception(
                "Router %s: a pass failed, and will be retried", self._router_id
            )
            self.statuses.fail()
            self._resting = True
            self.retry(ask_server=False)
            return False
        if watching_for_drift:
            self._log_drift(outcome)
        self._plan_next(outcome, confirmed)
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
        self._node.announcer.announce(self._namespace, outcome.to_announce)
        if outcome.installed:
            self.nexthops.note(desired.router, outcome.installed)
        if outcome.reset_devices:
            # Whoever unplugged the ports may still be reporting DOWN.
            self.statuses.distrust()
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
        self._journal.problems(outcome.problems)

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

    def _steer(self) -> None:
        self.reconciler.routing.steering.steer()

    def _count_repair(self) -> int:
        return self._node.count_repair(self._agent)

    def _report(self, router_id: str, statuses: dict[str, str]) -> None:
        server = self._agent.plugin_rpc
        server.update_floatingip_statuses(self._agent.context, router_id, statuses)
