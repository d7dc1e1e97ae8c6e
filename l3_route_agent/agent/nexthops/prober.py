"""Probes every nexthop of the node, in rounds, on one thread."""

import heapq
import threading
import time
from collections.abc import Callable, Collection, Container, Mapping
from typing import Any

from oslo_log import log

from l3_route_agent.agent.timers import Backoff, Timers
from l3_route_agent.dataplane import entrypoints
from l3_route_agent.model import checks, health
from l3_route_agent.model.checks import Target
from l3_route_agent.model.health import Health, Tracker
from l3_route_agent.model.kernel import Leg
from l3_route_agent.model.probed import Probed, Unheard
from l3_route_agent.model.probing import Wire
from l3_route_agent.model.router import FixedIp

LOG = log.getLogger(__name__)

# Half of what a tap device queues. The rest wait their turn, which is no miss.
MOST_PROBES_PER_ROUND = 500
MOST_PROBES_PER_SECOND = 2500
# A round this much longer than planned means a starved node, whose switch may be too.
_LATE = 2.5

OnChange = Callable[[Mapping[Target, Health]], None]


class Prober:
    def __init__(self, dead_after: float, rejoin_after: float) -> None:
        """With ``dead_after`` at 0, nothing is probed."""
        self._round_seconds = dead_after / health.ROUNDS_TO_DETECT
        self._hold = (
            health.answers_in(rejoin_after / self._round_seconds) if dead_after else 0
        )
        self._most = min(
            MOST_PROBES_PER_ROUND, round(MOST_PROBES_PER_SECOND * self._round_seconds)
        )
        self._lock = threading.Lock()
        self._probed: dict[str, dict[Target, Probed]] = {}
        self._every: list[Probed] = []
        self._listeners: dict[str, OnChange] = {}
        self._working: dict[str, Collection[str]] = {}
        self._wires_changed = False
        self._round = 0
        self._sent: list[Probed] = []
        self._relayed: list[Probed] = []
        self._sent_at = 0.0
        self._backoff = Backoff()
        self._timers = Timers("Probing nexthops")
        if dead_after:
            self._timers.call_later(self._round_seconds, self._run_round)

    def watch(
        self,
        namespace: str,
        sources: Mapping[Target, FixedIp],
        peers: Mapping[Target, Collection[Target]],
        on_change: OnChange,
        dead: Container[bytes] = (),
        replicated: Container[str] = (),
    ) -> None:
        """Probes each target from its source address. ``on_change`` must not block.

        A new one whose key is among the ``dead`` begins as that.
        """
        if not self._round_seconds:
            return

        def probed(target: Target, old: Probed | None) -> Probed:
            how = sources[target], target.device in replicated
            if not (old and old.asks_alike(*how)):
                is_dead = checks.key_of(target) in dead
                new = Tracker(self._hold, Health.DOWN if is_dead else Health.UNKNOWN)
                old = Probed(namespace, target, *how, old.tracker if old else new)
                self._wires_changed = True
            if target in peers and old.is_only_reported:
                old.tracker.due = min(old.tracker.due, self._round)
            old.peers = peers.get(target, ())
            return old

        with self._lock:
            before = self._probed.pop(namespace, {})
            self._listeners.pop(namespace, None)
            self._wires_changed |= before.keys() != sources.keys()
            if not sources:
                self._working.pop(namespace, None)
            else:
                self._listeners[namespace] = on_change
                self._probed[namespace] = {t: probed(t, before.get(t)) for t in sources}

    @property
    def is_on(self) -> bool:
        return bool(self._round_seconds)

    def note_working(self, namespace: str, devices: Collection[str]) -> None:
        """Nexthops are first probed once their port works: before, none can answer."""
        with self._lock:
            if namespace in self._probed:
                self._working[namespace] = devices

    def latest_health(self, namespace: str) -> dict[Target, Health]:
        every = self._probed.get(namespace, {})
        return {target: each.tracker.latest_health for target, each in every.items()}

    def health(self, namespace: str) -> dict[Target, Health]:
        """Those that are not probed are left out."""
        every = self._probed.get(namespace, {})
        return {target: each.tracker.health for target, each in every.items()}

    def macs(self, namespace: str) -> dict[Leg, bytes]:
        """Of the nexthops that share a prefix, and have answered."""
        return {
            checks.leg_of(target): each.tracker.mac
            for target, each in self._probed.get(namespace, {}).items()
            if each.peers and each.tracker.mac
        }

    def stop(self) -> None:
        self._timers.stop()

    def _run_round(self) -> None:
        delay = self._round_seconds
        began = time.monotonic()
        try:
            self._collect()
            self._send()
            self._backoff.reset()
        except Exception as error:
            self._sent, self._wires_changed = [], True
            delay = self._backoff.fail()
            LOG.error("Cannot probe nexthops; retrying in %.0f s: %r", delay, error)
        # However long this round took, its probes get half of one to be answered.
        spent = min(time.monotonic() - began, self._round_seconds / 2)
        self._timers.call_later(delay - spent, self._run_round)

    def _collect(self) -> None:
        self._round += 1
        sent, self._sent = self._sent, []
        if not (sent or self._relayed):
            return
        answers = entrypoints.collect_answers()
        late = time.monotonic() - self._sent_at > _LATE * self._round_seconds
        changes: dict[str, dict[Target, Health]] = {}
        doubted, cleared = [], []
        for each in sent:
            tracker = each.tracker
            try:
                answer = each.answer(answers)
            except Unheard:
                tracker.postpone(self._round)
                continue
            if (answer is None and late) or each.is_unchecked:
                continue
            health_before, latest_before = tracker.health, tracker.latest_health
            mac_before = tracker.mac
            tracker.conclude(self._round, answer)
            if each.is_only_reported:
                tracker.rest_longer(self._round)
            if mac_before and tracker.mac != mac_before and each.peers:
                # Replies go back to an appliance by its MAC.
                changes.setdefault(each.namespace, {})
            if tracker.health is not health_before:
                changes.setdefault(each.namespace, {})[each.target] = tracker.health
            elif tracker.latest_health is latest_before:
                continue
            elif tracker.latest_health is Health.DOUBTFUL:
                doubted.append(each)
            elif any(t.health is Health.DOWN for t in (tracker, *self._peers(each))):
                # A dead leg's leaving may have waited on this.
                changes.setdefault(each.namespace, {})
                if tracker.health is Health.UP:
                    cleared.append(each)
        for each in (each for each in self._relayed if each.is_condemned(answers)):
            if each.tracker.health is not Health.DOWN:
                changes.setdefault(each.namespace, {})[each.target] = Health.DOWN
            each.tracker.condemn()
        for each in cleared:
            for peer in self._peers(each):
                peer.reprieve(self._round)
        for each in doubted:
            # Whether they share its fate decides whether a leg may leave.
            for peer in self._peers(each):
                peer.due = min(peer.due, self._round)
        for namespace, changed in sorted(changes.items(), key=lambda c: len(c[1])):
            if listener := self._listeners.get(namespace):
                listener(changed)

    def _peers(self, probed: Probed) -> list[Tracker]:
        every = self._probed.get(probed.namespace, {})
        return [every[target].tracker for target in probed.peers if target in every]

    def _is_worth_probing(self, probed: Probed) -> bool:
        known = probed.tracker.health is not Health.UNKNOWN
        return known or probed.target.device in self._working.get(probed.namespace, ())

    def _send(self) -> None:
        with self._lock:
            wires_changed, self._wires_changed = self._wires_changed, False
            if wires_changed:
                self._every = [
                    e for some in self._probed.values() for e in some.values()
                ]
        now, keep, every = self._round, None, self._every
        if wires_changed:
            keep = list({wire for each in every for wire in each.wires})
            self._relayed = [each for each in every if each.is_relayed]
        due = [e for e in every if e.tracker.due <= now and self._is_worth_probing(e)]
        if len(due) > self._most:
            due = _fair_share(due, self._most)
        probes: dict[Wire, list[Any]] = {}
        for each in due:
            for wire, probe in each.probes():
                probes.setdefault(wire, []).append(probe)
        for each in self._relayed:
            wire, keys = each.tellings(now)
            probes.setdefault(wire, []).extend(keys)
        if probes or wires_changed:
            self._sent_at = time.monotonic()
            entrypoints.send_probes(probes, keep)
            self._sent = due


def _fair_share(due: list[Probed], most: int) -> list[Probed]:
    """Each namespace has an equal claim, and another for its nexthops that never spoke.

    What a small claim leaves goes to the larger ones. Those that could fail over come
    first, and then the longest wait.
    """
    claims: dict[tuple[str, bool], list[Probed]] = {}
    for each in due:
        claims.setdefault((each.namespace, each.tracker.was_heard), []).append(each)
    turns = [
        (place, _urgency(each), number, each)
        for number, claim in enumerate(claims.values())
        for place, each in enumerate(heapq.nsmallest(most, claim, _urgency))
    ]
    return [turn[-1] for turn in heapq.nsmallest(most, turns)]


def _urgency(probed: Probed) -> tuple[bool, int]:
    return probed.is_only_reported, probed.tracker.due
