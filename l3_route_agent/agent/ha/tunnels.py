"""Has the server send this node the tunnels of its HA routers' inner networks.

l2population sends them with a node's first or second active port on a network, and an
HA router's ports count as active on all of its nodes. The L2 agent asks only if it has
none. So a node that gets three such routers at once can be left with no way to the VMs.
"""

import math
import threading
import time
from collections.abc import Callable, Iterable

from oslo_log import log

from l3_route_agent.agent.timers import Backoff, Debouncer, Timers
from l3_route_agent.model.peers import Tunnels
from l3_route_agent.model.router import Port

LOG = log.getLogger(__name__)

# For each request, the server tells every L2 agent.
_SPACING_SECONDS = 0.5
# The answer goes to the L2 agent, where we cannot see it.
_ANSWER_SECONDS = 2


class TunnelRefresh:
    def __init__(self, ask: Callable[[str], None], timers: Timers) -> None:
        """``ask`` takes the id of any wired port on the network."""
        self._ask = ask
        self._lock = threading.Lock()
        # By router, and then by network: a port's id.
        self._wired: dict[str, dict[str | None, str]] = {}
        # By network, the oldest first: the routers that wait for it.
        self._due: dict[str | None, set[str]] = {}
        # By router: when its last request counts as answered. Never, while it is sent.
        self._answered_at: dict[str, float] = {}
        self._backoff, self._is_failing = Backoff(), False
        self._next_request = Debouncer(timers, self._ask_for_one)

    def notice(self, router_id: str, wired: Iterable[Port]) -> None:
        """Queues a request for each network on which the router is newly wired."""
        # No sooner: the L2 agent ignores a network's tunnels until it has a port there.
        ports = {each.network_id: each.id for each in wired}
        with self._lock:
            new = ports.keys() - self._wired.get(router_id, {}).keys()
            self._wired[router_id] = ports
            for network_id in new:
                self._due.setdefault(network_id, set()).add(router_id)
                self._next_request.request(_SPACING_SECONDS)

    def progress(self, router_id: str) -> Tunnels:
        with self._lock:
            networks = self._wired.get(router_id, {})
            answered_at = self._answered_at.get(router_id, 0)
            is_queued = any(router_id in self._due.get(each, ()) for each in networks)
            if is_queued or answered_at == math.inf:
                return Tunnels.CANNOT_ASK if self._is_failing else Tunnels.AWAITED
            return Tunnels.AWAITED if time.monotonic() < answered_at else Tunnels.ASKED

    def forget(self, router_id: str) -> None:
        with self._lock:
            self._wired.pop(router_id, None)

    def _ask_for_one(self) -> None:
        with self._lock:
            if not self._due:
                return
            network_id = next(iter(self._due))
            routers = self._due.pop(network_id)
            self._answered_at.update(dict.fromkeys(routers, math.inf))
            # Only a port that is still wired: the server may set it ACTIVE.
            ports = (self._wired.get(each, {}).get(network_id) for each in routers)
            port_id = next(filter(None, ports), None)
        try:
            if port_id:
                self._ask(port_id)
                self._backoff.reset()
            self._is_failing = False
        except Exception as error:
            LOG.error("Cannot ask for the tunnels of network %s: %r", network_id, error)
            self._backoff.fail()
            self._is_failing = True
            with self._lock:
                self._due.setdefault(network_id, set()).update(routers)
        with self._lock:
            now = time.monotonic()
            self._answered_at = {r: t for r, t in self._answered_at.items() if t > now}
            self._answered_at.update(dict.fromkeys(routers, now + _ANSWER_SECONDS))
            if self._due:
                self._next_request.request(self._backoff.remaining or _SPACING_SECONDS)
