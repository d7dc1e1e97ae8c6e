"""The part of a pass that drops the connections which its changes made wrong."""

from collections.abc import Iterable

from l3_route_agent.agent.outcome import Outcome
from l3_route_agent.agent.steering import Steering
from l3_route_agent.dataplane import entrypoints
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.kernel import Observed
from l3_route_agent.plan import conntrack, turns


class Connections:
    """Remembers where to look until a sweep has succeeded."""

    def __init__(self, namespace: str, steering: Steering) -> None:
        self._namespace = namespace
        self._steering = steering
        self._sweep = conntrack.Sweep()
        self._steered = 0
        # The kernel before the first pass whose routes are not judged yet.
        self._before: Observed | None = None
        self._was_cut_short = False

    def doubt(self, sweep: conntrack.Sweep) -> None:
        self._sweep = self._sweep.merged(sweep)

    def doubt_all(self, desired: Desired) -> None:
        if desired.elements:
            self.doubt(conntrack.full_sweep(desired))

    def doubt_forwarded(self, addresses: Iterable[bytes]) -> None:
        self.doubt(conntrack.Sweep(forwarded=tuple(addresses)))

    def note_start(self, observed: Observed) -> None:
        self._was_cut_short = self._before is not None
        self._before = self._before or observed

    def note_routes(self, desired: Desired, outcome: Outcome) -> None:
        before, self._before = self._before, None
        steered, self._steered = self._steered, self._steering.writes
        has_failed_over = steered != self._steered
        if not (before and outcome.installed and desired.elements) or desired.standby:
            return
        if outcome.rerouted or has_failed_over or self._was_cut_short:
            members = self._steering.members()
            turned = turns.plan_turns(
                desired, before, outcome.installed, members, has_failed_over
            )
            self.doubt(
                conntrack.sweep_for_routes(
                    turned if desired.way_out else {}, desired.elements
                )
            )

    def sweep(self, desired: Desired, outcome: Outcome) -> None:
        if self._sweep:
            with (
                outcome.failing_alone("tracked connections"),
                outcome.phase("conntrack"),
            ):
                entrypoints.sweep_connections(
                    self._namespace, self._sweep, desired.elements
                )
                self._sweep = conntrack.Sweep()
