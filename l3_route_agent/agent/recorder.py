"""Writes what the agent knows of one router, for the command and the metrics."""

import collections
import dataclasses
import datetime
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from l3_route_agent.agent.metrics import Summary
from l3_route_agent.agent.node import Node
from l3_route_agent.model import ip, names
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.kernel import Leg
from l3_route_agent.model.nexthops import NeutronPort, Resolution
from l3_route_agent.model.route_states import Installed, RouteState, route_states
from l3_route_agent.model.router import Port, Problem
from l3_route_agent.model.status import Sync

# Several changes in a row cost one write, and none of it delays an update.
_DELAY_SECONDS = 0.2
_NO_NEXTHOP: dict[str, Any] = {
    **dict.fromkeys(("router_port", "device", "behind", "nexthop_port")),
    "holders": [],
}


@dataclass(frozen=True)
class Facts:
    sync: Sync = Sync.WAITING
    # The last good one, as the server sent it.
    payload: Mapping[str, Any] | None = None
    desired: Desired | None = None
    installed: Installed | None = None
    statuses: Mapping[str, str] = field(default_factory=dict)
    problems: tuple[Problem, ...] = ()
    lost: frozenset[str] = frozenset()
    wired: frozenset[str] = frozenset()
    lent: frozenset[bytes] = frozenset()
    updated_at: str | None = None
    seconds: float | None = None
    last_error: str | None = None
    # Why the newest payload was not taken, if it was not.
    refused_update: str | None = None


def now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")


class Recorder:
    def __init__(
        self,
        node: Node,
        router_id: str,
        members: Callable[[], Mapping[int, frozenset[Leg]]],
    ) -> None:
        self._members = members
        self._node = node
        self._router_id = router_id
        self._lock = threading.Lock()
        self._facts: Facts | None = None
        self._recorded: object = None
        self._due = False

    def note(self, **changes: Any) -> None:
        self._facts = dataclasses.replace(self._facts or Facts(), **changes)
        self.soon()

    def note_error(self, text: str) -> None:
        self.note(last_error=f"{now()}: {text}")

    def soon(self) -> None:
        if not self._due:
            self._due = True
            self._node.recorder.call_later(_DELAY_SECONDS, self._record)

    def erase(self) -> None:
        with self._lock:
            self._facts = self._recorded = None
            self._node.state.forget(self._router_id)
            self._node.metrics.summaries.pop(self._router_id, None)

    def _record(self) -> None:
        self._due = False
        if (facts := self._facts) is None:
            return
        records = self._node.state.records
        health = self._node.prober.health(names.namespace(self._router_id))
        behind, members = self._resolve(facts), self._members()
        # The stamp is there so that a file which was damaged or deleted is made again.
        if (
            facts,
            health,
            behind,
            members,
            records.stamp(self._router_id),
        ) == self._recorded:
            return
        states = []
        if facts.desired:
            states = route_states(
                facts.desired.router, facts.installed, health, members
            )
        record = _describe(facts, states, behind)
        with self._lock:
            if self._facts is not None:
                counts = collections.Counter(each.finding.state for each in states)
                self._node.metrics.summaries[self._router_id] = Summary(
                    facts.sync, counts
                )
                records.write(self._router_id, record | {"run": self._node.state.run})
                self._recorded = (
                    facts,
                    health,
                    behind,
                    members,
                    records.stamp(self._router_id),
                )

    def _resolve(self, facts: Facts) -> dict[Leg, tuple[Port, Resolution]]:
        if not (facts.desired and facts.installed):
            return {}
        ports = {port.device: port for port in facts.desired.router.ports}
        return {
            leg: (
                port,
                self._node.resolver.resolution((port.network_id or "", leg.gateway)),
            )
            for leg in facts.installed.selection.legs.values()
            if (port := ports.get(leg.device))
        }


def _describe(
    facts: Facts,
    states: list[RouteState],
    behind: Mapping[Leg, tuple[Port, Resolution]],
) -> dict[str, Any]:
    nexthops: dict[Leg | None, dict[str, Any]] = {
        leg: _describe_nexthop(*found) for leg, found in behind.items()
    }
    refusals = facts.installed.selection.refusals if facts.installed else {}
    return {
        "sync": facts.sync,
        "updated_at": facts.updated_at,
        "seconds": facts.seconds,
        "last_error": facts.last_error,
        "refused_update": facts.refused_update,
        "payload": facts.payload,
        "settings": facts.desired and facts.desired.settings.as_json(),
        "lent": sorted(map(ip.show, facts.lent)),
        "refusals": {ip.show(nexthop): cause for nexthop, cause in refusals.items()},
        "ports": {
            port.device: _port_state(port, facts)
            for port in (facts.desired.router.ports if facts.desired else ())
        },
        "floating_ips": facts.statuses,
        "problems": facts.problems,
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


def _port_state(port: Port, facts: Facts) -> str:
    if port.device in facts.lost:
        return "missing or down"
    if not port.fixed_ips:
        return "pending: no address yet"
    return "up" if port.device in facts.wired else "not wired"


def _describe_nexthop(port: Port, found: Resolution) -> dict[str, Any]:
    return {
        "router_port": port.id,
        "device": port.device,
        "behind": found.kind,
        "nexthop_port": found.port and _describe_port(found.port),
        "holders": list(map(_describe_port, found.holders)),
    }


def _describe_port(port: NeutronPort) -> dict[str, str]:
    fields = ("id", "device_id", "device_owner", "status", "host")
    return {name: getattr(port, name) for name in fields}
