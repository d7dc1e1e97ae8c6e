"""Keeps the server's view of one router's route resources true."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from l3_route_agent.agent.status.sender import Send, Sender
from l3_route_agent.agent.status.told import Told
from l3_route_agent.agent.timers import Debouncer, Timers
from l3_route_agent.model.checks import Target
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.health import Health
from l3_route_agent.model.kernel import Leg
from l3_route_agent.model.resources import Report, Resources
from l3_route_agent.model.route_reports import Setback, Situation, route_reports
from l3_route_agent.plan.result import PassResult

# Several changes in a row cost one report.
_DELAY_SECONDS = 0.1


@dataclass(frozen=True)
class _View:
    # Of the newest payload, even if that was refused.
    asked: Resources = field(default_factory=Resources)
    refused: bool = False
    left: bool = False
    speaks: bool = True
    # By namespace: the way to each nexthop, by the last good payload. Of two
    # namespaces that have a route, the first one's word counts.
    legs: Mapping[str, Mapping[bytes, Leg]] = field(default_factory=dict)
    # By the last passes that ran to their ends, which may have had an older payload.
    results: Mapping[str, PassResult] = field(default_factory=dict)


class RouteStatuses:
    """Callers take turns, but for ``soon``. ``timers`` does the work."""

    def __init__(
        self,
        router_id: str,
        timers: Timers,
        sender: Sender[Report],
        send: Send[Report],
        health: Callable[[str], Mapping[Target, Health]],
    ) -> None:
        self._router_id = router_id
        self._timers = timers
        self._sender = sender
        self._send = send
        self._health = health
        self._view = _View()
        # It has had a route resource: other routers cost nothing here.
        self._concerned = False
        self._telling = Debouncer(timers, self._tell)
        self._heard: Resources | None = None
        self._told = Told[Report]()

    def accept(self, asked: Resources, judges: Sequence[Desired]) -> None:
        before = self._view.results
        self._note(
            asked=asked,
            refused=False,
            left=False,
            speaks=self._view.speaks
            if before
            else not any(each.virtual for each in judges),
            legs={each.namespace: each.selection.legs for each in judges},
            results={
                name: dataclasses.replace(before.get(name, PassResult()), setback=None)
                for name in (each.namespace for each in judges)
            },
        )

    def refuse(self, asked: Resources) -> None:
        self._note(asked=asked, refused=True)

    def conclude(self, namespace: str, result: PassResult, speaks: bool) -> None:
        results = self._view.results
        if namespace in results:
            if result.setback is Setback.PASS_FAILED and not result.installed:
                # Only what worked before can be vouched for.
                result = dataclasses.replace(
                    result, installed=results[namespace].installed
                )
            self._note(results={**results, namespace: result}, speaks=speaks)

    def part(self) -> None:
        self._note(refused=False, left=True)

    def distrust(self) -> None:
        """Whoever had the router before may have spoken after our payload was made."""
        if self._concerned:
            self._timers.call_later(0, self._doubt_all)

    def soon(self) -> None:
        if self._concerned:
            self._telling.request(_DELAY_SECONDS)

    def _note(self, **changes: Any) -> None:
        self._view = dataclasses.replace(self._view, **changes)
        self._concerned |= bool(self._view.asked.beliefs)
        self.soon()

    def _doubt_all(self) -> None:
        asked = (route_id for route_id, _ in self._view.asked.beliefs)
        self._told.distrust((*self._told.statuses, *asked))
        self.soon()

    def _tell(self) -> None:
        view = self._view
        reports = self._judge(view) if view.speaks else {}
        if view is not self._view:
            # Health may have moved on with it, and the newer one has its turn next.
            return
        departed = self._hear(view.asked)
        news = self._told.take_news(reports)
        if news or departed:
            self._sender.report(self._send, self._router_id, news, departed, view.left)

    def _judge(self, view: _View) -> dict[str, Report]:
        if view.refused and not view.results:
            return route_reports(Situation(view.asked, refused=True), {}, {})
        reports: dict[str, Report] = {}
        for namespace, result in view.results.items():
            situation = Situation(
                view.asked,
                view.refused,
                view.legs[namespace],
                None if view.left else result.installed,
                Setback.ROUTER_LEFT if view.left else result.setback,
            )
            reports = (
                route_reports(situation, self._health(namespace), result.members())
                | reports
            )
        return reports

    def _hear(self, asked: Resources) -> set[str]:
        """Returns the routes that are gone."""
        if asked is self._heard:
            return set()
        self._heard, believed = asked, dict(asked.beliefs)
        self._told.assume(believed)
        self._told.compare(believed)
        return self._told.keep(believed)
