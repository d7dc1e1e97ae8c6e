"""The part of a pass that drops the connections which its changes made wrong."""

from collections.abc import Iterable

from l3_route_agent.agent.outcome import Outcome
from l3_route_agent.agent.steering import Steering
from l3_route_agent.dataplane import entrypoints
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.kernel import Observed
from l3_route_agent.model.route_states import Installed
from l3_route_agent.plan import conntrack, turns


class Connections:
    """Remembers where to look until a sweep has succeeded."""

    def __init__(self, namespace: str, steering: Steering) -> None:
        self._namespace = namespace
        self._steering = steering
        self._sweep = conntrack.Sweep()
        self._keepaliveds: turns.Sides | None = None
        # Of the last pass, if a failover can turn one of its prefixes.
        self._two_sided: tuple[Desired, Installed] | None = None
        self._failover_is_unswept = False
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
        before, self._before, installed = self._before, None, outcome.installed
        if not (before and installed and desired.elements):
            return
        known = self._keepaliveds
        now = self._keepaliveds = turns.keepaliveds_sides(desired, before, known)
        was = now if known is None else known
        can_turn = not desired.standby and turns.two_sided(installed)
        self._two_sided = (desired, installed) if can_turn else None
        if desired.standby:
            return
        members = self._steering.members()
        if outcome.rerouted or self._was_cut_short or was != now:
            turned = turns.turns_of_pass(
                desired, before, installed, members, (was, now)
            )
            self.doubt(conntrack.sweep_for_routes(turned, desired))
        # The pass itself may have steered, as after a pause of the probes.
        if self._failover_is_unswept or self._steering.writes != outcome.steered_before:
            self._failover_is_unswept = False
            turned = turns.turns_of_failover(desired, installed, members)
            self.doubt(conntrack.sweep_for_routes(turned, desired))

    @property
    def failover_can_leak(self) -> bool:
        return self._two_sided is not None

    def sweep_after_failover(self) -> None:
        """It needs no lock, since failover goes on while no pass can run."""
        if last := self._two_sided:
            desired, installed = last
            turned = turns.turns_of_failover(
                desired, installed, self._steering.members()
            )
            try:
                entrypoints.sweep_connections(
                    self._namespace,
                    conntrack.sweep_for_routes(turned, desired),
                    desired.elements,
                )
            except Exception:
                self._failover_is_unswept = True
                raise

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
