"""Writes what the agent knows of one router, for the command and the metrics."""

import collections
import dataclasses
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from oslo_log import log

from l3_route_agent.agent.status.history import History, Spells, now
from l3_route_agent.agent.status.metrics import Summary
from l3_route_agent.agent.timers import Debouncer, Timers
from l3_route_agent.model import checks, faults, ip
from l3_route_agent.model.checks import Target
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.faults import Fault
from l3_route_agent.model.health import Health
from l3_route_agent.model.kernel import Leg
from l3_route_agent.model.nexthops import NeutronPort, Resolution
from l3_route_agent.model.parts import Parts
from l3_route_agent.model.payload import project_of
from l3_route_agent.model.route_states import RouteState, route_states
from l3_route_agent.model.router import Port
from l3_route_agent.model.status import Sync, worst_statuses
from l3_route_agent.plan.result import PassResult
from l3_route_agent.state import RECORD_DELAY_SECONDS, State

LOG = log.getLogger(__name__)

_RETRY_SECONDS = 10
_ROLES = {None: None, False: "active", True: "standby"}
_NO_NEXTHOP: dict[str, Any] = {
    **dict.fromkeys(("router_port", "device", "behind", "nexthop_port")),
    "holders": [],
}


@dataclass(frozen=True)
class Facts:
    # The last good one, as the server sent it, with what this node adds.
    payload: Mapping[str, Any] | None = None
    parts: Parts | None = None
    # By namespace.
    results: Mapping[str, PassResult] = field(default_factory=dict)
    updated_at: str | None = None
    seconds: float | None = None
    last_error: str | None = None
    # Why the newest payload was not taken, if it was not.
    refused_update: str | None = None

    @property
    def sync(self) -> Sync:
        found = {each.sync for each in self.results.values()}
        if self.refused_update or Sync.FAILING in found:
            return Sync.FAILING
        return Sync.IN_SYNC if found == {Sync.IN_SYNC} else Sync.WAITING

    def each_part(self) -> list[tuple[Desired, PassResult]]:
        parts = self.parts.namespaces if self.parts else ()
        return [(part, self.results[part.namespace]) for part in parts]


class Sources(NamedTuple):
    """What is known of a router apart from its passes."""

    health: Callable[[str], Mapping[Target, Health]]
    resolution: Callable[[tuple[str, bytes]], Resolution]
    faults: Callable[[Desired], Iterable[Fault]]


class Recorder:
    def __init__(
        self,
        router_id: str,
        timers: Timers,
        state: State,
        summaries: dict[str, Summary],
        sources: Sources,
        history: History,
    ) -> None:
        """``summaries`` is what the metrics read, by router."""
        self._state = state
        self._summaries = summaries
        self._sources = sources
        self._router_id = router_id
        self._timers = timers
        self.history = history
        self._lock = threading.Lock()
        self._facts: Facts | None = None
        self._recorded: object = None
        self._route_faults: list[Fault] = []
        self._recording = Debouncer(timers, self._record_or_retry)
        self._retrying = Debouncer(timers, self.soon)

    def soon(self) -> None:
        self._recording.request(RECORD_DELAY_SECONDS)

    def note(self, **changes: Any) -> None:
        self._facts = dataclasses.replace(self._facts or Facts(), **changes)
        self.soon()

    def note_error(self, text: str) -> None:
        self.note(last_error=f"{now()}: {text}")

    def erase(self) -> None:
        with self._lock:
            if self._facts:
                self.history.note("departure", ["it leaves this node"])
                self._timers.call_later(0, self.history.flush)
            self._facts = self._recorded = None
            self._state.forget(self._router_id)
            self._summaries.pop(self._router_id, None)

    def _record_or_retry(self) -> None:
        was_failing = bool(self._state.records.unwritten)
        # Each of them has its turn, since the commands can get the record by memory.
        for step in (self.history.flush, self._record, self.history.flush):
            try:
                step()
            except OSError as error:
                if not was_failing:
                    LOG.error("Cannot record router %s: %s", self._router_id, error)
                was_failing = True
                self._retrying.request(_RETRY_SECONDS)

    def _record(self) -> None:
        if (facts := self._facts) is None:
            return
        records, parts, sources = self._state.records, facts.each_part(), self._sources
        live = [
            (sources.health(part.namespace), result.members()) for part, result in parts
        ]
        behind = self._resolve(facts)
        memory = {part.namespace: result.saved_memory() for part, result in parts}
        found = {fault for part, _ in parts for fault in sources.faults(part)}
        is_paused = self._router_id in self._state.paused
        known = facts, live, behind, memory, found, is_paused
        # The stamp is there so that a file which was damaged or deleted is made again.
        if (known, records.stamp(self._router_id)) == self._recorded:
            return
        states: dict[object, RouteState] = {}
        for (part, result), (health, members) in zip(parts, live, strict=True):
            for each in route_states(part.router, result.installed, health, members):
                states.setdefault((each.destination, each.nexthop, each.id), each)
        if all(result.installed for _, result in parts):
            self._route_faults = list(faults.route_faults(states.values()))
        every = faults.in_order((*found, *self._route_faults))
        shown = faults.abridged(every)
        record = _describe(facts, states.values(), behind)
        record |= {"memory": memory, "faults": [each._asdict() for each in shown]}
        self.history.note_spells(_spells(shown, (h for h, _ in live), is_paused))
        with self._lock:
            if self._facts is not None:
                self._summaries[self._router_id] = Summary(
                    facts.sync,
                    collections.Counter(each.finding.state for each in states.values()),
                    [part.namespace for part, _ in parts],
                    record["role"],
                    project_of(facts.payload),
                    collections.Counter(each._replace(reason="") for each in every),
                    _subnets(facts),
                    self.soon,
                )
                records.write(self._router_id, record | {"run": self._state.run})
                self._recorded = known, records.stamp(self._router_id)

    def _resolve(self, facts: Facts) -> dict[Leg, tuple[Port, Resolution]]:
        resolution, behind = self._sources.resolution, {}
        for part, result in facts.each_part():
            ports = {port.device: port for port in part.router.ports}
            for leg in (
                result.installed.selection.legs.values() if result.installed else ()
            ):
                if port := ports.get(leg.device):
                    behind[leg] = port, resolution((port.network_id or "", leg.nexthop))
        return behind


def _subnets(facts: Facts) -> list[tuple[ip.Prefix, str]]:
    ports = facts.parts.router.interfaces if facts.parts else ()
    return [(s.prefix, p.network_id) for p in ports for s in p.subnets if p.network_id]


def _spells(
    shown: Iterable[Fault], health: Iterable[Mapping[Target, Health]], is_paused: bool
) -> Spells:
    spells = {("health", each.reason): f"no longer: {each.reason}" for each in shown}
    for target, state in (item for each in health for item in each.items()):
        if state in (Health.DOWN, Health.RECOVERING):
            subject = checks.describe(target)
            spells["failover", f"{subject} is down"] = (
                f"{subject} no longer counts as down"
            )
    if is_paused:
        spells["pause", "repair is paused"] = "repair is on"
    return spells


def _describe(
    facts: Facts,
    states: Iterable[RouteState],
    behind: Mapping[Leg, tuple[Port, Resolution]],
) -> dict[str, Any]:
    nexthops: dict[Leg | None, dict[str, Any]] = {
        leg: _describe_nexthop(*found) for leg, found in behind.items()
    }
    parts, results = facts.each_part(), facts.results.values()
    roles = (result.standby for part, result in parts if part.virtual)
    return {
        "sync": facts.sync,
        "updated_at": facts.updated_at,
        "seconds": facts.seconds,
        "last_error": facts.last_error,
        "refused_update": facts.refused_update,
        "payload": facts.payload,
        "settings": parts[0][0].settings.as_json() if parts else None,
        "role": _ROLES[next(roles, None)],
        "refusals": {
            ip.show(nexthop): cause
            for each in results
            if each.installed
            for nexthop, cause in each.installed.selection.refusals.items()
        },
        "ports": {
            port.device: _port_state(port, result)
            for part, result in parts
            for port in part.router.ports
        },
        "floating_ips": worst_statuses(each.statuses or {} for each in results),
        "problems": list(dict.fromkeys(p for each in results for p in each.problems)),
        "routes": [
            {
                "id": state.id,
                "destination": state.destination,
                "nexthop": state.nexthop,
                "distance": state.distance,
                "weight": state.weight,
                "state": state.finding.state,
                "reason": state.finding.reason,
                "share": round(state.finding.share, 3),
                **(nexthops.get(state.finding.leg, _NO_NEXTHOP)),
            }
            for state in states
        ],
    }


def _port_state(port: Port, result: PassResult) -> str:
    if port.device in result.lost:
        return "missing or down"
    if not port.fixed_ips:
        return "pending: no address yet"
    return "up" if port.device in result.wired else "not wired"


def _describe_nexthop(port: Port, found: Resolution) -> dict[str, Any]:
    return {
        "router_port": port.id,
        "device": port.device,
        "behind": found.kind,
        "nexthop_port": found.port and _describe_port(found.port),
        "holders": list(map(_describe_port, found.holders)),
    }


def _describe_port(port: NeutronPort) -> dict[str, str]:
    fields = ("id", "device_id", "device_owner", "status", "host", "name")
    return {name: getattr(port, name) for name in fields}
