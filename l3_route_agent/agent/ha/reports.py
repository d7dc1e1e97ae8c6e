"""Tells the server of HA routers' roles, at once and as the kernel has them."""

import threading
import time
from collections.abc import Callable, Collection, Mapping

from neutron_lib import constants

from l3_route_agent.agent.ha.member import Member
from l3_route_agent.agent.ha.rebinding import RebindingGuard
from l3_route_agent.agent.timers import Timers

_STATES = {
    True: constants.HA_ROUTER_STATE_ACTIVE,
    False: constants.HA_ROUTER_STATE_STANDBY,
}
# The agent says the same some seconds later, and each report costs the server much.
_ECHO_SECONDS = 15


class RoleReports:
    def __init__(
        self,
        members: Callable[[], Mapping[str, Member]],
        guard: RebindingGuard,
        send: Callable[[dict[str, str]], None],
        timers: Timers,
    ) -> None:
        self._members = members
        self._guard = guard
        self._send = send
        self._timers = timers
        # Reports leave in the order in which their roles were read.
        self._lock = threading.Lock()
        self._sent: dict[str, tuple[str, float]] = {}
        self._due: set[str] = set()

    def report_soon(self, router_ids: Collection[str]) -> None:
        self._due.update(router_ids)
        self._timers.call_later(0, self._report_due)

    def pass_on(self, states: Mapping[str, str]) -> None:
        """The agent's own report. Its word on our routers may be out of date."""
        with self._lock:
            ours, now = self._roles(states), time.monotonic()
            self._sent = {
                i: s for i, s in self._sent.items() if now - s[1] < _ECHO_SECONDS
            }
            news = {
                router_id: state
                for router_id, state in {**states, **ours}.items()
                if state != self._sent.get(router_id, (None,))[0]
            }
            self._report(news, [i for i in news if ours.get(i) == _STATES[True]])

    def _report_due(self) -> None:
        with self._lock:
            states = self._roles([self._due.pop() for _ in range(len(self._due))])
            # A new standby's ports are about to be bound elsewhere.
            self._report(states, states)
            self._sent |= {i: (state, time.monotonic()) for i, state in states.items()}

    def _roles(self, router_ids: Collection[str]) -> dict[str, str]:
        members = self._members()
        roles = {i: members[i].is_active for i in router_ids if i in members}
        return {i: _STATES[role] for i, role in roles.items() if role is not None}

    def _report(self, states: dict[str, str], rebound: Collection[str]) -> None:
        members = self._members()
        self._guard.begin([members[i] for i in rebound if i in members])
        if states:
            self._send(states)
