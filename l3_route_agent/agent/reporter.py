"""Tells the server the status of floating IPs, off the update path."""

import threading
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from oslo_log import log

from l3_route_agent.agent.timers import Backoff, Timers

LOG = log.getLogger(__name__)

Send = Callable[[str, dict[str, str]], object]


@dataclass
class _Report:
    send: Send
    statuses: dict[str, str] = field(default_factory=dict)
    backoff: Backoff = field(default_factory=Backoff)
    outdated: bool = False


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
    ) -> None:
        """Departed ones are left out, since another router may have them by now.

        On any report, the server sets DOWN those that have no router.
        """
        with self._changed:
            if router_id not in self._reports:
                self._reports[router_id] = _Report(send)
                self._timers.call_later(0, lambda: self._send(router_id))
            report = self._reports[router_id]
            report.outdated = True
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
            statuses = dict(report.statuses)
        try:
            report.send(router_id, statuses)
        except Exception as error:
            delay = report.backoff.fail()
            LOG.warning(
                "Router %s: cannot report floating IP statuses; retrying in %.0f s: %r",
                *(router_id, delay, error),
            )
            self._timers.call_later(delay, lambda: self._send(router_id))
            return
        with self._changed:
            if report.outdated:
                report.statuses = dict(report.statuses.items() - statuses.items())
                self._timers.call_later(0, lambda: self._send(router_id))
            else:
                del self._reports[router_id]
                self._changed.notify_all()


class RouterStatuses:
    """Works out which of one router's statuses the server does not have yet."""

    def __init__(self, reporter: Reporter, send: Send, router_id: str) -> None:
        self._reporter = reporter
        self._send = send
        self._router_id = router_id
        self._told: dict[str, str | None] | None = None

    def hear(self, believed: Mapping[str, str | None]) -> None:
        """A payload that disagrees may be stale or right; either way, tell again."""
        if self._told is None:
            self._told = dict(believed)
        for floating_ip_id, _ in self._told.items() - believed.items():
            self._told[floating_ip_id] = None

    def distrust(self) -> None:
        self._told = dict.fromkeys(self._told or ())

    def tell(self, statuses: Mapping[str, str], even_if_same: bool = False) -> None:
        told = self._told or {}
        news = dict(statuses.items() - told.items())
        departed = told.keys() - statuses.keys()
        if news or departed or even_if_same:
            self._reporter.report(self._send, self._router_id, news, departed)
        self._told = dict(statuses)
