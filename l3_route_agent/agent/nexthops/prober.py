"""Probes every nexthop of the node, in rounds, on one thread."""

import heapq
import threading
import time
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from oslo_log import log

from l3_route_agent.agent.timers import Backoff, Timers
from l3_route_agent.dataplane import entrypoints
from l3_route_agent.dataplane.probes import Answers, Wire
from l3_route_agent.model import health, ip
from l3_route_agent.model.health import Health, Tracker
from l3_route_agent.model.kernel import Leg

LOG = log.getLogger(__name__)

# Half of what a tap device queues. The rest wait their turn, which is no miss.
MOST_PROBES_PER_ROUND = 500
# A round this much longer than planned means a starved node, whose switch may be too.
_LATE = 2.5

OnChange = Callable[[Mapping[Leg, Health]], None]


class _Target(NamedTuple):
    tracker: Tracker
    wire: Wire
    leg: Leg
    source: bytes
    # The legs that share a prefix with it.
    peers: Collection[Leg]


class Prober:
    def __init__(self, dead_after: float, rejoin_after: float) -> None:
        """With ``dead_after`` at 0, nothing is probed."""
        self._round_seconds = dead_after / health.ROUNDS_TO_DETECT
        self._hold = (
            health.answers_in(rejoin_after / self._round_seconds) if dead_after else 0
        )
        self._lock = threading.Lock()
        self._targets: dict[str, dict[Leg, _Target]] = {}
        self._listeners: dict[str, OnChange] = {}
        self._working: dict[str, Collection[str]] = {}
        self._wires_changed = False
        self._round = 0
        self._sent: list[_Target] = []
        self._sent_at = 0.0
        self._backoff = Backoff()
        self._timers = Timers("Probing nexthops")
        if dead_after:
            self._timers.call_later(self._round_seconds, self._run_round)

    def watch(
        self,
        namespace: str,
        sources: Mapping[Leg, bytes],
        peers: Mapping[Leg, Collection[Leg]],
        on_change: OnChange,
        dead: Collection[bytes] = (),
    ) -> None:
        """Probes each leg from its source address. ``on_change`` must not block.

        A new leg whose nexthop is among the ``dead`` begins as that.
        """
        if not self._round_seconds:
            return
        with self._lock:
            before = self._targets.pop(namespace, {})
            self._listeners.pop(namespace, None)
            self._wires_changed |= before.keys() != sources.keys()
            if not sources:
                self._working.pop(namespace, None)
            else:
                self._listeners[namespace] = on_change
                self._targets[namespace] = {
                    leg: _Target(
                        before[leg].tracker
                        if leg in before
                        else Tracker(
                            self._hold,
                            Health.DOWN if leg.nexthop in dead else Health.UNKNOWN,
                        ),
                        (namespace, leg.device, ip.version(source)),
                        leg,
                        source,
                        peers.get(leg, ()),
                    )
                    for leg, source in sources.items()
                }

    @property
    def is_on(self) -> bool:
        return bool(self._round_seconds)

    def note_working(self, namespace: str, devices: Collection[str]) -> None:
        """Nexthops are first probed once their port works: before, none can answer."""
        with self._lock:
            if namespace in self._targets:
                self._working[namespace] = devices

    def latest_health(self, namespace: str) -> dict[Leg, Health]:
        targets = self._targets.get(namespace, {})
        return {leg: target.tracker.latest_health for leg, target in targets.items()}

    def health(self, namespace: str) -> dict[Leg, Health]:
        """Legs that are not probed are left out."""
        targets = self._targets.get(namespace, {})
        return {leg: target.tracker.health for leg, target in targets.items()}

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
        if not sent:
            return
        answers: Answers = entrypoints.collect_answers()
        late = time.monotonic() - self._sent_at > _LATE * self._round_seconds
        changes: dict[str, dict[Leg, Health]] = {}
        doubted, cleared = [], []
        for target in sent:
            tracker, wire, leg, _, _ = target
            heard = answers.get(wire)
            if heard is None:
                tracker.postpone(self._round)
                continue
            answer = heard.get(leg.nexthop)
            if answer is None and late:
                continue
            health_before, latest_before = tracker.health, tracker.latest_health
            tracker.conclude(self._round, answer)
            if tracker.health is not health_before:
                changes.setdefault(wire[0], {})[leg] = tracker.health
            elif tracker.latest_health is latest_before:
                continue
            elif tracker.latest_health is Health.DOUBTFUL:
                doubted.append(target)
            elif any(
                each.health is Health.DOWN for each in (tracker, *self._peers(target))
            ):
                # A dead leg's leaving may have waited on this.
                changes.setdefault(wire[0], {})
                if tracker.health is Health.UP:
                    cleared.append(target)
        for target in cleared:
            for peer in self._peers(target):
                peer.reprieve(self._round)
        for target in doubted:
            # Whether they share its fate decides whether a leg may leave.
            for peer in self._peers(target):
                peer.due = min(peer.due, self._round)
        for namespace, changed in sorted(changes.items(), key=lambda c: len(c[1])):
            if listener := self._listeners.get(namespace):
                listener(changed)

    def _peers(self, target: _Target) -> list[Tracker]:
        targets = self._targets.get(target.wire[0], {})
        return [targets[leg].tracker for leg in target.peers if leg in targets]

    def _is_worth_probing(self, target: _Target) -> bool:
        namespace, device, _ = target.wire
        known = target.tracker.health is not Health.UNKNOWN
        return known or device in self._working.get(namespace, ())

    def _send(self) -> None:
        with self._lock:
            routers = list(self._targets.values())
            wires_changed, self._wires_changed = self._wires_changed, False
        now = self._round
        due = [
            t
            for targets in routers
            for t in targets.values()
            if t.tracker.due <= now and self._is_worth_probing(t)
        ]
        if len(due) > MOST_PROBES_PER_ROUND:
            due = _fair_share(due)
        probes: dict[Wire, list[tuple[bytes, bytes, bytes]]] = {}
        for tracker, wire, leg, source, _ in due:
            probes.setdefault(wire, []).append(
                (source, leg.nexthop, tracker.destination)
            )
        if probes or wires_changed:
            keep = None
            if wires_changed:
                keep = list({t.wire for targets in routers for t in targets.values()})
            self._sent_at = time.monotonic()
            entrypoints.send_probes(probes, keep)
            self._sent = due


def _fair_share(due: list[_Target]) -> list[_Target]:
    """Each namespace has an equal claim, and another for its nexthops that never spoke.

    What a small claim leaves goes to the larger ones. The longest wait comes first.
    """
    claims: dict[tuple[str, bool], list[_Target]] = {}
    for target in due:
        claims.setdefault((target.wire[0], target.tracker.was_heard), []).append(target)
    turns = [
        (place, target.tracker.due, number, target)
        for number, claim in enumerate(claims.values())
        for place, target in enumerate(
            heapq.nsmallest(MOST_PROBES_PER_ROUND, claim, lambda t: t.tracker.due)
        )
    ]
    return [turn[-1] for turn in heapq.nsmallest(MOST_PROBES_PER_ROUND, turns)]
