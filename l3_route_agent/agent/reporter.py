"""Tells the server the status of floating IPs, off the update path."""

import itertools
import threading
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from oslo_log import log

from l3_route_agent.agent.timers import Backoff, Timers
from l3_route_agent.model.status import ACTIVE, DOWN, ERROR

LOG = log.getLogger(__name__)

# The server updates them one by one, while other routers' reports wait.
_MOST_PER_CALL = 100

Send = Callable[[str, dict[str, str]], object]


@dataclass
class _Report:
    send: Send
    statuses: dict[str, str] = field(default_factory=dict)
    backoff: Backoff = field(default_factory=Backoff)
    outdated: bool = False
    # The router is gone from here: a late DOWN would overwrite its new node's ACTIVE.
    parting: bool = False


class Reporter:
    """One thread sends all, so that an old status never overtakes a newer one."""

    def __init__(self) -> None:
        self._timers = Timers("Reporting floating IP statuses")
        self._changed = threading.Condition()
        self._reports: dict[str, _Report] = {}

    def report(
        self,
        send: Send,
        router_id: str,
        statuses: Mapping[str, str],
        departed: Collection[str] = (),
        parting: bool = False,
    ) -> None:
        """Departed ones are left out, since another router may have them by now.

        On any report, the server sets DOWN those that have no router.
        """
        with self._changed:
            if router_id not in self._reports:
                self._reports[router_id] = _Report(send)
                self._timers.call_later(0, lambda: self._send(router_id))
            report = self._reports[router_id]
            report.outdated, report.parting = True, parting
            report.statuses.update(statuses)
            for floating_ip_id in departed:
                report.statuses.pop(floating_ip_id, None)

    def wait_until_sent(self, timeout: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not self._reports, timeout)

    def stop(self) -> None:
        self._timers.stop()

    def _send(self, router_id: str) -> None:
        with self._changed:
            report = self._reports[router_id]
            report.outdated = False
            statuses = dict(itertools.islice(report.statuses.items(), _MOST_PER_CALL))
        try:
            report.send(router_id, statuses)
        except Exception as error:
            LOG.warning(
                "Router %s: cannot report floating IP statuses: %r", router_id, error
            )
            with self._changed:
                self._continue(
                    router_id, None if report.parting else report.backoff.fail()
                )
            return
        with self._changed:
            for floating_ip_id, _ in statuses.items() & report.statuses.items():
                del report.statuses[floating_ip_id]
            self._continue(router_id, 0 if report.outdated or report.statuses else None)

    def _continue(self, router_id: str, delay: float | None) -> None:
        if delay is None:
            del self._reports[router_id]
            self._changed.notify_all()
        else:
            self._timers.call_later(delay, lambda: self._send(router_id))


class RouterStatuses:
    """Works out which of one router's statuses the server does not have yet."""

    def __init__(self, reporter: Reporter, send: Send, router_id: str) -> None:
        self._reporter = reporter
        self._send = send
        self._router_id = router_id
        self._told: dict[str, str | None] | None = None
        self._current: Collection[str] = ()

    def hear(self, believed: Mapping[str, str | None]) -> None:
        """A payload that disagrees may be stale or right; either way, tell again."""
        self._current = believed.keys()
        if self._told is None:
            self._told = dict(believed)
        for floating_ip_id, _ in self._told.items() - believed.items():
            self._told[floating_ip_id] = None

    def distrust(self) -> None:
        self._told = dict.fromkeys(self._told or ())

    def fail(self) -> None:
        """After a pass that broke off, only what worked before can be vouched for."""
        told = self._told or {}
        self.tell(
            {i: ACTIVE if told.get(i) == ACTIVE else ERROR for i in self._current}
        )

    def part(self) -> None:
        if self._told:
            down = dict.fromkeys(self._current, DOWN)
            self._reporter.report(self._send, self._router_id, down, parting=True)

    def tell(self, statuses: Mapping[str, str], even_if_same: bool = False) -> None:
        told = self._told or {}
        news = dict(statuses.items() - told.items())
        departed = told.keys() - statuses.keys()
        if news or departed or even_if_same:
            self._reporter.report(self._send, self._router_id, news, departed)
        self._told = dict(statuses)
