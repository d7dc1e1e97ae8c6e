"""Joins what a router's namespaces report, for the server, the command and metrics."""

import dataclasses
import threading
from collections.abc import Callable
from typing import Any, Protocol

from oslo_log import log

from l3_route_agent.agent.status.floating_ips import FloatingIpStatuses
from l3_route_agent.agent.status.history import now
from l3_route_agent.agent.status.metrics import Metrics
from l3_route_agent.agent.status.readiness import Readiness
from l3_route_agent.agent.status.record import Recorder
from l3_route_agent.agent.status.routes import RouteStatuses
from l3_route_agent.model import placement, status
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.parts import Parts
from l3_route_agent.model.payload import PayloadError
from l3_route_agent.model.route_reports import Setback
from l3_route_agent.model.status import Sync
from l3_route_agent.plan.result import PassResult

LOG = log.getLogger(__name__)


class Server(Protocol):
    @property
    def host(self) -> str: ...

    @property
    def get_ports(self) -> Callable[[dict[str, Any]], list[dict[str, Any]]]: ...

    def report_floating_ips(self, router_id: str, statuses: dict[str, str]) -> None: ...


class RouterStatus:
    """Each namespace's passes call it from a thread of their own."""

    def __init__(
        self,
        router_id: str,
        server: Server,
        floating_ips: FloatingIpStatuses,
        routes: RouteStatuses,
        recorder: Recorder,
        metrics: Metrics,
        readiness: Readiness,
    ) -> None:
        self._router_id = router_id
        self._server = server
        self._statuses = floating_ips
        self._routes = routes
        self._recorder = recorder
        self._metrics = metrics
        self._readiness = readiness
        self._lock = threading.Lock()
        self._payload: dict[str, Any] = {}
        self._parts: dict[str, Desired] = {}
        self.results: dict[str, PassResult] = {}
        # The floating IP statuses of those that have been through the last update.
        self._verdicts: dict[str, dict[str, str]] = {}
        self._removed_aliases = False
        self._refused = False
        self._extensions_done = False

    def accept(self, payload: dict[str, Any], parts: Parts) -> None:
        with self._lock:
            self._refused, self._verdicts = False, {}
            self._follow(payload, parts)
            self._recorder.history.note_update(parts.router)
            self.results = {
                name: dataclasses.replace(
                    self.results.get(name, PassResult()), installed=None
                )
                for name in self._parts
            }
            self._recorder.note(
                payload=payload,
                parts=parts,
                results=self.results,
                refused_update=None,
            )
            self._statuses.hear(
                {
                    i: s
                    for part in parts.namespaces
                    for i, s in part.router.reported_statuses.items()
                }
            )
            self._routes.accept(parts.router.resources, self._judges())

    def amend(self, payload: dict[str, Any], parts: Parts) -> None:
        """For a change that brings no word of the server's on any status."""
        with self._lock:
            self._follow(payload, parts)
            self._recorder.history.note_update(parts.router)
            self._recorder.note(payload=payload, parts=parts)

    def refuse(self, error: PayloadError) -> None:
        LOG.error(
            "Router %s: update refused, and its last good state kept: %s",
            self._router_id,
            error,
        )
        if not self._parts:
            LOG.error(
                "Router %s: other extensions' iptables rules wait too", self._router_id
            )
        self._metrics.errors.labels("payload").inc()
        with self._lock:
            self._refused = True
            self._recorder.history.note_refusal(str(error))
            self._recorder.note(refused_update=str(error))
            self._recorder.note_error(f"update refused: {error}")
            self._routes.refuse(error.resources())

    def hear(self, desired: Desired, result: PassResult) -> None:
        name, history = desired.namespace, self._recorder.history
        with self._lock:
            history.note("removal", result.removals)
            history.note("repair", result.repairs)
            if self._parts.get(name) is not desired:
                # A newer update is on its way to that namespace.
                return
            before = self.results[name]
            if result.standby is None:
                # The pass broke off, and says nothing of the rest.
                kept = (
                    before.installed if result.setback is Setback.PASS_FAILED else None
                )
                result = dataclasses.replace(
                    before,
                    sync=result.sync,
                    setback=result.setback,
                    new_problems=result.new_problems,
                    installed=kept,
                    reset_devices=frozenset(),
                )
                self._note_failure(desired, result)
            else:
                self._note_statuses(name, result)
                if desired.virtual and before.standby != result.standby:
                    role = "the standby" if result.standby else "active"
                    event = "start" if before.standby is None else "failover"
                    history.note(event, [f"this node is {role}"])
            self.results = self.results | {name: result}
            if result.reset_devices or (before.standby and not result.standby):
                # Whoever had the router before may have spoken after our payload.
                self._routes.distrust()
            self._routes.conclude(name, result, speaks=self._speaks())
            self._recorder.note(results=self.results)
            if result.new_problems:
                self._recorder.note_error(str(result.new_problems[0]))
            self._check_readiness()

    def note_event(self, event: str, what: str) -> None:
        """It goes into the history, and does not block."""
        self._recorder.history.note(event, [what])
        self.on_news()

    def note_update(self, seconds: float) -> None:
        with self._lock:
            self._recorder.note(updated_at=now(), seconds=round(seconds, 3))

    def extensions_done(self) -> None:
        with self._lock:
            self._extensions_done = True
            self._check_readiness()

    def on_news(self) -> None:
        self._recorder.soon()
        self._routes.soon()

    def part(self) -> None:
        """The router is leaving this node."""
        with self._lock:
            self._parts = {}
            self._routes.part()
            self._recorder.erase()
            distributed = self._payload.get("distributed")
            self._statuses.part(
                self._report_unless_moved
                if distributed
                else self._server.report_floating_ips
            )

    def wait_until_sent(self, timeout: float) -> None:
        self._statuses.wait_until_sent(timeout)

    def _follow(self, payload: dict[str, Any], parts: Parts) -> None:
        """The server does not set DOWN a floating IP that has lost its last forward.

        A standby says so too: the active node's agent may be stopped, and never hear.
        """
        before = {i for part in self._parts.values() for i in part.router.forwarded_ids}
        self._payload = payload
        self._parts = {each.namespace: each for each in parts.namespaces}
        if given_up := before - parts.router.reported_statuses.keys():
            # Or another namespace's pass would repeat what was true before.
            self._verdicts = {
                name: {i: s for i, s in verdict.items() if i not in given_up}
                for name, verdict in self._verdicts.items()
            }
            self._statuses.release(given_up)

    def _judges(self) -> list[Desired]:
        """The parts whose word on routes the server takes. It asks no compute node."""
        first, *others = self._parts.values()
        if first.distributed and first.settings.agent_mode != placement.SNAT_MODE:
            return []
        return [first, *(each for each in others if not each.is_shared)]

    def _speaks(self) -> bool:
        """Of an HA router's nodes only the active one does, once it knows."""
        return all(
            self.results[name].standby is False
            for name, part in self._parts.items()
            if part.virtual
        )

    def _note_statuses(self, name: str, result: PassResult) -> None:
        if result.reset_devices:
            # Whoever unplugged the ports may still be reporting DOWN.
            self._statuses.distrust()
        self._removed_aliases |= result.removed_aliases
        if result.statuses is not None and result.may_report:
            self._tell(name, result.statuses, result.sync is Sync.FAILING)

    def _note_failure(self, desired: Desired, result: PassResult) -> None:
        if result.setback is Setback.PASS_FAILED:
            silent = desired.virtual and result.standby is not False
            concerned = () if silent else desired.router.reported_statuses
            self._tell(desired.namespace, self._statuses.vouch(concerned), True)

    def _tell(self, name: str, statuses: dict[str, str], failing: bool) -> None:
        self._verdicts[name] = statuses
        for each in self._parts.values():
            if each.is_shared and failing and self._parts[name].distributed:
                # It is not asked until the qrouter namespace works.
                self._verdicts.setdefault(each.namespace, {})
        if self._verdicts.keys() == self._parts.keys():
            worst = status.worst_statuses(self._verdicts.values())
            self._statuses.tell(worst, even_if_same=self._removed_aliases)
            self._removed_aliases = False

    def _check_readiness(self) -> None:
        in_sync = all(each.sync is Sync.IN_SYNC for each in self.results.values())
        if self._parts and in_sync and self._extensions_done and not self._refused:
            self._readiness.finished(self._router_id)

    def _report_unless_moved(self, router_id: str, statuses: dict[str, str]) -> None:
        """A distributed router leaves a host with its last VM, floating IP and all."""
        ports = {
            each["port_id"]: each["id"]
            for each in self._payload.get("_floatingips") or ()
            if isinstance(each, dict)
            and each.get("port_id")
            and not each.get("dvr_snat_bound")
        }
        found = self._server.get_ports({"id": list(ports)}) if ports else ()
        moved = {
            ports[port["id"]]
            for port in found
            if port.get("binding:host_id") != self._server.host
        }
        self._server.report_floating_ips(
            router_id, {i: s for i, s in statuses.items() if i not in moved}
        )
