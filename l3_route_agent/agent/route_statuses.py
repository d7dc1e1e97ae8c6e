"""Keeps the server's view of one router's route resources true."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from l3_route_agent.agent.reporter import Reporter, Send
from l3_route_agent.agent.timers import Timers
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.health import Health
from l3_route_agent.model.kernel import Leg
from l3_route_agent.model.resources import Report, Resources
from l3_route_agent.model.route_reports import Setback, Situation, route_reports
from l3_route_agent.model.route_states import Installed

# Several changes in a row cost one report.
_DELAY_SECONDS = 0.1


class RouteStatuses:
    """Callers hold the router's lock, but for ``soon``. ``timers`` does the work."""

    def __init__(
        self,
        router_id: str,
        timers: Timers,
        reporter: Reporter[Report],
        send: Send[Report],
        health: Callable[[], Mapping[Leg, Health]],
        members: Callable[[], Mapping[int, frozenset[Leg]]],
    ) -> None:
        self._router_id = router_id
        self._timers = timers
        self._reporter = reporter
        self._send = send
        self._health = health
        self._members = members
        self._situation = Situation()
        # It has had a route resource: other routers cost nothing here.
        self._concerned = False
        self._due = False
        self._heard: Resources | None = None
        # What the server has, or will once the reporter is done. None if in doubt.
        self._told: dict[str, Report | None] = {}

    def accept(self, desired: Desired) -> None:
        self._note(
            asked=desired.router.resources,
            legs=desired.selection.legs,
            refused=False,
            setback=None,
        )

    def refuse(self, asked: Resources) -> None:
        self._note(asked=asked, refused=True)

    def conclude(self, installed: Installed | None) -> None:
        setback = None if installed else Setback.PASS_FAILED
        self._note(installed=installed, setback=setback)

    def fail(self) -> None:
        """After a pass that broke off, only what worked before can be vouched for."""
        self._note(setback=Setback.PASS_FAILED)

    def lose_namespace(self) -> None:
        self._note(installed=None, setback=Setback.NO_NAMESPACE)

    def part(self) -> None:
        self._note(installed=None, refused=False, setback=Setback.ROUTER_LEFT)

    def distrust(self) -> None:
        """Whoever had the router before may have spoken after our payload was made."""
        if self._concerned:
            self._timers.call_later(0, self._doubt_all)

    def soon(self) -> None:
        if self._concerned and not self._due:
            self._due = True
            self._timers.call_later(_DELAY_SECONDS, self._tell)

    def _note(self, **changes: Any) -> None:
        self._situation = dataclasses.replace(self._situation, **changes)
        self._concerned |= bool(self._situation.asked.beliefs)
        self.soon()

    def _doubt_all(self) -> None:
        asked = (route_id for route_id, _ in self._situation.asked.beliefs)
        self._told = dict.fromkeys((*self._told, *asked))
        self.soon()

    def _tell(self) -> None:
        self._due = False
        situation = self._situation
        health, members = self._health(), self._members()
        if situation is not self._situation:
            # They may not belong together, and the newer one has its turn next.
            return
        departed = self._hear(situation.asked)
        reports = route_reports(situation, health, members)
        news = {i: report for i, report in reports.items() if report != self._told[i]}
        self._told.update(news)
        if news or departed:
            parting = situation.setback is Setback.ROUTER_LEFT
            self._reporter.report(self._send, self._router_id, news, departed, parting)

    def _hear(self, asked: Resources) -> set[str]:
        """A payload that disagrees may be stale or right; either way, tell again.

        Returns the routes that are gone.
        """
        if asked is self._heard:
            return set()
        self._heard, before = asked, self._told
        self._told = {
            route_id: belief if before.get(route_id, belief) == belief else None
            for route_id, belief in asked.beliefs
        }
        return before.keys() - self._told.keys()
