"""The part of a pass that drops the connections which its changes made wrong."""

import contextlib
from collections.abc import Iterable

from l3_route_agent.agent.nexthops.steering import Steering
from l3_route_agent.agent.result import Outcome
from l3_route_agent.agent.timers import Timers
from l3_route_agent.dataplane import entrypoints
from l3_route_agent.dataplane.namespaces import NamespaceMissing
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.kernel import Observed
from l3_route_agent.model.route_states import Installed
from l3_route_agent.plan import conntrack, turns

# A reply that was still on its way starts a dropped connection anew, from its far end.
_SECOND_LOOK_SECONDS = 1


class Connections:
    """Remembers where to look until a sweep has succeeded."""

    def __init__(self, namespace: str, steering: Steering, timers: Timers) -> None:
        self._timers = timers
        # Of the last sweep that had any.
        self._turns: object = None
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
                self._send(conntrack.sweep_for_routes(turned, desired), desired)
            except Exception:
                self._failover_is_unswept = True
                raise

    def sweep(self, desired: Desired, outcome: Outcome) -> None:
        if self._sweep:
            with (
                outcome.failing_alone("tracked connections"),
                outcome.phase("conntrack"),
            ):
                self._send(self._sweep, desired)
                self._sweep = conntrack.Sweep()

    def _send(self, sweep: conntrack.Sweep, desired: Desired) -> None:
        entrypoints.sweep_connections(self._namespace, sweep, desired.elements)
        if not sweep.turns:
            return
        self._turns = sweep.turns

        def look_again() -> None:
            # A later change may have turned them back, or the router may be gone.
            if self._turns is sweep.turns:
                with contextlib.suppress(NamespaceMissing):
                    again = conntrack.Sweep(turns=sweep.turns)
                    entrypoints.sweep_connections(
                        self._namespace, again, desired.elements
                    )

        if any(turn == turns.Turn.OUTWARD for _, turn in sweep.turns):
            self._timers.call_later(_SECOND_LOOK_SECONDS, look_again)
