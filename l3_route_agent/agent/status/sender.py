"""Tells the server the status of a router's objects, off the update path."""

import itertools
import threading
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from oslo_log import log

from l3_route_agent.agent.timers import Backoff, Timers

LOG = log.getLogger(__name__)

T = TypeVar("T")
Send = Callable[[str, dict[str, T]], object]


@dataclass
class _Report(Generic[T]):
    send: Send[T]
    statuses: dict[str, T] = field(default_factory=dict)
    backoff: Backoff = field(default_factory=Backoff)
    outdated: bool = False
    # The router is gone from here: a late DOWN would overwrite its new node's ACTIVE.
    parting: bool = False


class Sender(Generic[T]):
    """One thread sends all, so that an old status never overtakes a newer one."""

    def __init__(self, subject: str, most_per_call: int) -> None:
        self._subject = subject
        self._most_per_call = most_per_call
        self._timers = Timers(f"Reporting {subject} statuses")
        self._changed = threading.Condition()
        self._reports: dict[str, _Report[T]] = {}

    def report(
        self,
        send: Send[T],
        router_id: str,
        statuses: Mapping[str, T],
        departed: Collection[str] = (),
        parting: bool = False,
    ) -> None:
        """Departed ones are left out, since another router may have them by now.

        On any report, the server sets DOWN the floating IPs that have no router.
        """
        with self._changed:
            if router_id not in self._reports:
                self._reports[router_id] = _Report(send)
                self._timers.call_later(0, lambda: self._send(router_id))
            report = self._reports[router_id]
            report.send, report.outdated, report.parting = send, True, parting
            report.statuses.update(statuses)
            for object_id in departed:
                report.statuses.pop(object_id, None)

    def wait_until_sent(self, timeout: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not self._reports, timeout)

    def stop(self) -> None:
        self._timers.stop()

    def _send(self, router_id: str) -> None:
        with self._changed:
            report = self._reports[router_id]
            report.outdated = False
            unsent = report.statuses.items()
            statuses = dict(itertools.islice(unsent, self._most_per_call))
        try:
            report.send(router_id, statuses)
        except Exception as error:
            LOG.warning(
                "Router %s: cannot report %s statuses: %r",
                router_id,
                self._subject,
                error,
            )
            with self._changed:
                self._continue(
                    router_id, None if report.parting else report.backoff.fail()
                )
            return
        with self._changed:
            report.backoff.reset()
            for object_id, sent in statuses.items():
                if report.statuses.get(object_id) == sent:
                    del report.statuses[object_id]
            self._continue(router_id, 0 if report.outdated or report.statuses else None)

    def _continue(self, router_id: str, delay: float | None) -> None:
        if delay is None:
            del self._reports[router_id]
            self._changed.notify_all()
        else:
            self._timers.call_later(delay, lambda: self._send(router_id))
