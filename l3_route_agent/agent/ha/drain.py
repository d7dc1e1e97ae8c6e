"""The operator's drains, as the agent reads them, and their pace."""

import time

from oslo_log import log

from l3_route_agent.state import State

LOG = log.getLogger(__name__)

ROUND_SECONDS = 0.2


class Drain:
    def __init__(self, state: State, routers_per_second: float) -> None:
        self._state = state
        self._spacing = 1 / routers_per_second
        self._next_turn = 0.0
        self._is_whole = False
        self._drained: set[str] = set()
        self._moved: set[str] = set()

    def read(self) -> None:
        self._is_whole = self._state.is_node_drained
        self._drained = set(self._state.drained.ids())
        self._moved = set(self._state.moved.ids())

    def covers(self, router_id: str) -> bool:
        return self._is_whole or router_id in self._drained

    def wants_back(self, router_id: str) -> bool:
        return router_id in self._moved and not self.covers(router_id)

    def take_turn(self) -> bool:
        now = time.monotonic()
        if now < self._next_turn:
            return False
        # Rounds are not exact, and at a high pace each has several turns.
        self._next_turn = max(self._next_turn, now - ROUND_SECONDS) + self._spacing
        return True

    def note_moved(self, router_id: str) -> None:
        """Or is moving. ``note_returned`` undoes it if the role stays."""
        try:
            self._state.moved.add(router_id)
        except OSError as error:
            LOG.error("Router %s: undrain will not bring it back: %s", router_id, error)
        else:
            self._moved.add(router_id)

    def note_returned(self, router_id: str) -> None:
        if router_id in self._moved:
            self._moved.discard(router_id)
            self._state.moved.discard(router_id)
