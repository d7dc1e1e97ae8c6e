"""Writes the NAT log: translated connections, and the ports that had their sources."""

import time
from collections.abc import Callable, Mapping

from oslo_log import log

from l3_route_agent.agent.status.holders import Holders
from l3_route_agent.agent.status.metrics import Metrics, Summary
from l3_route_agent.agent.timers import Backoff, Timers
from l3_route_agent.dataplane import nat_events
from l3_route_agent.dataplane.nat_events import Batch
from l3_route_agent.model import names
from l3_route_agent.state.journal import Entry, Journal

LOG = log.getLogger(__name__)

_ROUND_SECONDS = 1


class NatLog:
    def __init__(
        self,
        journal: Journal,
        megabytes: int,
        metrics: Metrics,
        holders: Holders,
        count_syncs: Callable[[], int],
    ) -> None:
        self._journal = journal
        self._most_bytes = megabytes << 20
        self._metrics = metrics
        self._holders = holders
        self._count_syncs = count_syncs
        # As of the last round: a router that has left still has connections to log.
        self._routers: Mapping[str, Summary] = {}
        # What could not be written, until the log can say so.
        self._unreported = 0
        self._backoff = Backoff()
        self._timers = Timers("Logging NAT")
        self._timers.call_later(0, self._run_round)

    def stop(self) -> None:
        self._timers.stop()
        self._holders.stop()

    def _run_round(self) -> None:
        began = time.monotonic()
        try:
            self._collect()
            self._backoff.reset()
            delay = began + _ROUND_SECONDS - time.monotonic()
        except Exception as error:
            delay = self._backoff.fail()
            LOG.error("Cannot log NAT; retrying in %.0f s: %r", delay, error)
        self._timers.call_later(delay, self._run_round)

    def _collect(self) -> None:
        routers = self._metrics.summaries.copy()
        known = {**self._routers, **routers}
        networks = frozenset().union(*(each.networks for each in known.values()))
        self._holders.watch(networks, self._count_syncs())
        watched = [
            n for router_id, each in routers.items() for n in each.own(router_id)
        ]
        plain, begun = nat_events.collect_translations(watched)
        self._routers = routers
        batches = {namespace: Batch(*each) for namespace, each in plain.items()}
        entries = [
            {"router_id": names.router_id(each), "begun": True} for each in begun
        ]
        entries += (
            self._entry(names.router_id(namespace), batch, known)
            for namespace, batch in batches.items()
            if batch.length or batch.dropped
        )
        self._metrics.nat_dropped.inc(sum(each.dropped for each in batches.values()))
        if entries:
            self._write(entries, list(batches.values()))

    def _entry(
        self, router_id: str, batch: Batch, routers: Mapping[str, Summary]
    ) -> Entry:
        router = routers.get(router_id)
        networks = router.networks if router else ()
        return {
            "router_id": router_id,
            "project_id": router and router.project_id,
            "holders": self._holders.of(networks, batch.fixed_addresses),
            "connections": batch.connections,
        } | ({"dropped": batch.dropped} if batch.dropped else {})

    def _write(self, entries: list[Entry], batches: list[Batch]) -> None:
        count, now = sum(each.length for each in batches), {"at": int(time.time())}
        entries += [{"dropped": self._unreported}] * bool(self._unreported)
        try:
            self._journal.append((now | each for each in entries), self._most_bytes)
        except OSError as error:
            if not self._unreported:
                LOG.error("Cannot write the NAT log: %s", error)
            self._unreported += count + sum(each.dropped for each in batches)
            self._metrics.nat_dropped.inc(count)
        else:
            self._unreported = 0
            self._metrics.nat_logged.inc(count)
