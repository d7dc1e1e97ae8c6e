"""Drops a namespace's stale connections, in a pass or between two."""

import contextlib

from l3_route_agent.agent.timers import Timers
from l3_route_agent.dataplane import entrypoints
from l3_route_agent.dataplane.namespaces import NamespaceMissing
from l3_route_agent.model.desired import Desired
from l3_route_agent.plan.conntrack import Sweep
from l3_route_agent.plan.turns import Turn

# A reply that was still on its way starts a dropped connection anew, from its far end.
_SECOND_LOOK_SECONDS = 1


class Sweeper:
    """It needs no lock, since failover goes on while no pass can run."""

    def __init__(self, timers: Timers) -> None:
        self.timers = timers
        # Of the last sweep that had any.
        self._turns: object = None

    def sweep(self, desired: Desired, sweep: Sweep) -> None:
        namespace, elements = desired.namespace, desired.elements
        entrypoints.sweep_connections(namespace, sweep, elements)
        if not sweep.turns:
            return
        self._turns = sweep.turns

        def look_again() -> None:
            # A later change may have turned them back, or the router may be gone.
            if self._turns is sweep.turns:
                with contextlib.suppress(NamespaceMissing):
                    again = Sweep(turns=sweep.turns)
                    entrypoints.sweep_connections(namespace, again, elements)

        if any(turn == Turn.OUTWARD for _, turn in sweep.turns):
            self.timers.call_later(_SECOND_LOOK_SECONDS, look_again)
