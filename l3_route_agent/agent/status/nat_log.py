"""Writes the NAT log: translated connections, and the ports that had their sources."""

import threading
import time
from collections.abc import Callable, Iterable, Mapping

from oslo_log import log

from l3_route_agent.agent.status.holders import Holders
from l3_route_agent.agent.status.metrics import Metrics, Summary
from l3_route_agent.agent.timers import Backoff, Timers
from l3_route_agent.dataplane import nat_events
from l3_route_agent.dataplane.nat_events import Batch, Collected
from l3_route_agent.model import ip, names
from l3_route_agent.model.translations import Holder
from l3_route_agent.state.journal import Entry
from l3_route_agent.state.nat_log import NatLogFiles

LOG = log.getLogger(__name__)

_ROUND_SECONDS = 1
# Less than a command waits for an answer.
_CATCH_UP_SECONDS = 8


class NatLog:
    def __init__(
        self,
        files: NatLogFiles,
        megabytes: int,
        metrics: Metrics,
        holders: Holders,
        count_syncs: Callable[[], int],
    ) -> None:
        self._files = files
        self._most_bytes = megabytes << 20
        self._metrics = metrics
        self._holders = holders
        self._count_syncs = count_syncs
        # As of the last round: a router that has left still has connections to log.
        self._routers: Mapping[str, Summary] = {}
        # What could not be written, until the log can say so.
        self._unreported: dict[str, int] = {}
        # The routers whose logs have yet to say that they begin, or begin again.
        self._beginning: set[str] = set()
        self._logged: set[str] = set()
        self._written = threading.Condition()
        self._written_until = 0.0
        self._backoff = Backoff()
        self._timers = Timers("Logging NAT")
        self._timers.call_later(0, self._run_round)

    def stop(self) -> None:
        self._timers.stop()
        self._holders.stop()

    def catch_up(self) -> tuple[list[str], dict[str, int]]:
        """Waits until all connections that have ended are logged.

        Returns the routers that it logs, and the losses that it could not write.
        """
        now = time.monotonic()
        with self._written:
            if not self._written.wait_for(
                lambda: self._written_until >= now, _CATCH_UP_SECONDS
            ):
                raise TimeoutError("the log is behind")
            return list(self._logged), self._unreported.copy()

    def _run_round(self) -> None:
        began = time.monotonic()
        try:
            if self._collect():
                with self._written:
                    self._written_until = began
                    self._written.notify_all()
            self._backoff.reset()
            delay = began + _ROUND_SECONDS - time.monotonic()
        except Exception as error:
            delay = self._backoff.fail()
            LOG.error("Cannot log NAT; retrying in %.0f s: %r", delay, error)
        self._timers.call_later(delay, self._run_round)

    def _collect(self) -> bool:
        """Returns whether it has caught up."""
        routers = self._metrics.summaries.copy()
        known = {**self._routers, **routers}
        networks = {n for each in known.values() for _, n in each.subnets}
        self._holders.watch(networks, self._count_syncs())
        watched = [
            n for router_id, each in routers.items() for n in each.own(router_id)
        ]
        found = Collected(*nat_events.collect_translations(watched))
        self._routers = known
        self._beginning.update(map(names.router_id, found.begun))
        for router_id in self._beginning:
            self._write(router_id, {"begun": True}, Batch("", 0, [], 0))
        self._beginning.intersection_update(self._unreported)
        self._logged = set(map(names.router_id, found.listening)) - self._beginning
        for namespace, plain in found.batches.items():
            batch, router_id = Batch(*plain), names.router_id(namespace)
            if batch.length or batch.dropped:
                entry = {
                    "project_id": known[router_id].project_id
                    if router_id in known
                    else None,
                    "holders": self.holders_of(router_id, batch.fixed_addresses),
                    "connections": batch.connections,
                }
                self._write(router_id, entry, batch)
        self._routers = routers
        self._files.trim(self._most_bytes, routers)
        return found.has_caught_up

    def holders_of(
        self, router_id: str, addresses: Iterable[str]
    ) -> dict[str, list[Holder]]:
        router = self._routers.get(router_id)
        networks = ip.PrefixTable(router.subnets if router else ())
        found = (
            (each, self._holders.of(networks.get(ip.parse_address(each)), each))
            for each in addresses
        )
        return {address: holders for address, holders in found if holders}

    def _write(self, router_id: str, entry: Entry, batch: Batch) -> None:
        self._metrics.nat_dropped.inc(batch.dropped)
        was_failing = bool(self._unreported)
        dropped = self._unreported.get(router_id, 0) + batch.dropped
        entry = (
            {"at": int(time.time())} | entry | ({"dropped": dropped} if dropped else {})
        )
        try:
            self._files.append(router_id, [entry], self._most_bytes)
        except OSError as error:
            if not was_failing:
                LOG.error("Cannot write the NAT log: %s", error)
            self._unreported[router_id] = dropped + batch.length
            self._metrics.nat_dropped.inc(batch.length)
        else:
            self._unreported.pop(router_id, None)
            self._metrics.nat_logged.inc(batch.length)
