"""Watches every router's ports and surroundings, in rounds, on one thread."""

import threading
from collections.abc import Callable, Mapping
from typing import NamedTuple

from l3_route_agent.agent.timers import Routine, Timers
from l3_route_agent.dataplane import entrypoints
from l3_route_agent.model import faults, watches
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.faults import Fault
from l3_route_agent.model.kernel import BridgePort
from l3_route_agent.model.surroundings import Findings, Surroundings
from l3_route_agent.model.watches import Heard, Listening, Place
from l3_route_agent.ovs.ports import IntegrationBridge
from l3_route_agent.plan.result import PassResult

# An upstream's silence takes nine rounds at most to tell.
_ROUND_SECONDS = 0.8
# The L2 agent takes a moment to wire a new port.
_ROUNDS_TO_WIRE = 6


class _Followed(NamedTuple):
    desired: Desired
    working: frozenset[str]
    lost: frozenset[str]
    on_news: Callable[[], None]


class HealthMonitor:
    def __init__(self, bridge: IntegrationBridge, may_probe: bool) -> None:
        self._bridge = bridge
        self._may_probe = may_probe
        self._lock = threading.Lock()
        self._news: dict[str, _Followed | None] = {}
        self._followed: dict[str, _Followed] = {}
        self._surroundings = Surroundings()
        self._listening: dict[str, dict[Place, Listening]] = {}
        # What the daemon has yet to be told, and which daemon knows the rest.
        self._changes: dict[Place, Listening | None] = {}
        self._daemon = ""
        self._rows: Mapping[str, BridgePort] = {}
        self._ports_changed = False
        # Those on which the daemon fails. No pass tells of them while repair is paused.
        self._unusable: set[Place] = set()
        # By namespace, each with the round in which it was first seen.
        self._port_faults: dict[str, dict[Fault, int]] = {}
        self._round = 0
        self._findings: Findings = {}
        self._routines = [
            Routine("watch health", each) for each in (self._read_ports, self._probe)
        ]
        self.timers = Timers("Watching health")
        self.timers.call_later(_ROUND_SECONDS, self._run_round)

    def follow(
        self, desired: Desired, result: PassResult, on_news: Callable[[], None]
    ) -> None:
        working = frozenset() if result.standby else result.working
        with self._lock:
            self._news[desired.namespace] = _Followed(
                desired, working, result.lost, on_news
            )

    def forget(self, namespace: str) -> None:
        with self._lock:
            self._news[namespace] = None

    def faults(self, part: Desired) -> list[Fault]:
        """Of a namespace that routers share, those that concern this part."""
        found = self._findings.get(part.namespace, ())
        if not (found and part.is_shared):
            return [fault for _, fault in found]
        own = {None, *part.router.floating_addresses.values()}
        own.update(each.address for each in part.addresses)
        return [fault for address, fault in found if address in own]

    def stop(self) -> None:
        self.timers.stop()
        if any(self._listening.values()) or self._changes:
            entrypoints.send_health_probes({}, {}, True)

    def _run_round(self) -> None:
        try:
            self._round += 1
            self._take_news()
            for each in self._routines:
                each.run_if_due()
            self._publish()
        finally:
            self.timers.call_later(_ROUND_SECONDS, self._run_round)

    def _take_news(self) -> None:
        with self._lock:
            news, self._news = self._news, {}
        for namespace, new in news.items():
            old = self._followed.pop(namespace, None)
            if new:
                self._followed[namespace] = new
            else:
                self._port_faults.pop(namespace, None)
            if not (
                old and new and old.desired is new.desired and old[1:3] == new[1:3]
            ):
                self._ports_changed = True
                self._watch(namespace, new if self._may_probe else None)

    def _watch(self, namespace: str, followed: _Followed | None) -> None:
        wanted = (
            watches.watches_of(followed.desired, followed.working) if followed else {}
        )
        before = self._listening.pop(namespace, {})
        after = {place: watches.listening_for(each) for place, each in wanted.items()}
        for place in {*before, *after}:
            self._surroundings.watch(place, wanted.get(place))
            if before.get(place) != after.get(place):
                self._changes[place] = after.get(place)
        if after:
            self._listening[namespace] = after

    def _read_ports(self) -> None:
        rows = self._bridge.rows() if self._followed else self._rows
        if rows is self._rows and not self._ports_changed:
            return
        self._ports_changed = False
        self._rows, before, self._port_faults = rows, self._port_faults, {}
        for namespace, (desired, _, lost, _) in self._followed.items():
            for port in desired.router.ports:
                is_lost = (
                    port.device in lost or (namespace, port.device) in self._unusable
                )
                if fault := faults.port_fault(port, is_lost, rows):
                    since = before.get(namespace, {}).get(fault, self._round)
                    self._port_faults.setdefault(namespace, {})[fault] = since

    def _probe(self) -> None:
        if not (self._listening or self._changes or self._unusable):
            return
        # Until it has taken the changes, the daemon is one that knows nothing.
        known, self._daemon = self._daemon, ""
        daemon, heard, unsent = entrypoints.collect_heard()
        self._ports_changed |= self._unusable != set(unsent)
        self._unusable = set(unsent)
        changes, self._changes = self._changes, {}
        if is_new := daemon != known:
            changes = {
                p: e for some in self._listening.values() for p, e in some.items()
            }
        self._surroundings.conclude(
            {place: Heard(*each) for place, each in heard.items()},
            changes if is_new else self._unusable,
        )
        entrypoints.send_health_probes(
            changes, self._surroundings.next_probes(), is_new
        )
        self._daemon = daemon

    def _is_overlay(self, device: str) -> bool:
        row = faults.row_of(device, self._rows)
        return bool(row and row.is_overlay)

    def _publish(self) -> None:
        found = self._surroundings.findings(self._is_overlay)
        for namespace, seen in self._port_faults.items():
            for fault, since in seen.items():
                if self._round - since >= _ROUNDS_TO_WIRE:
                    found.setdefault(namespace, []).append((None, fault))
        before, self._findings = self._findings, found
        for namespace in {*before, *found}.intersection(self._followed):
            if set(before.get(namespace, ())) != set(found.get(namespace, ())):
                self._followed[namespace].on_news()
