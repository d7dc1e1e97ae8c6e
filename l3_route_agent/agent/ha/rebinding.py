"""Keeps an HA router's ports working while the server binds them to another host.

For that moment they are unbound. An L2 agent that looks then moves them to the dead
VLAN, and drops their frames, until its next poll.
"""

import collections
import dataclasses
import threading
import time
from collections.abc import Iterable

from neutron_lib import constants
from oslo_log import log

from l3_route_agent.agent.ha.member import Member
from l3_route_agent.agent.timers import Backoff, Debouncer, Timers
from l3_route_agent.dataplane import entrypoints
from l3_route_agent.model.objects import Fields, fields_of
from l3_route_agent.model.rebindings import Rebindings
from l3_route_agent.ovs.ports import IntegrationBridge
from l3_route_agent.ovs.tag_guard import TagGuard, Wiring

LOG = log.getLogger(__name__)

_ROUND_SECONDS = 0.5
# For a server that has a whole node's routers to rebind.
_MOST_SECONDS = 600
# The L2 agent may hear of a binding later than we do.
_LINGERING_SECONDS = 10


@dataclasses.dataclass
class _Guarded:
    wiring: Wiring
    rebindings: Rebindings
    deadline: float
    until: float
    was_undone: bool = False
    is_enabled: bool = True


class RebindingGuard:
    def __init__(
        self, bridge: IntegrationBridge, tags: TagGuard, host: str, timers: Timers
    ) -> None:
        self._bridge = bridge
        self._tags = tags
        self._host = host
        self._lock = threading.Lock()
        # By port id.
        self._guarded: dict[str, _Guarded] = {}
        self._pushes = collections.deque[Fields]()
        self._backoff = Backoff()
        self._next_round = Debouncer(timers, self._run_round)

    def begin(self, members: Iterable[Member]) -> None:
        """Returns once their ports are guarded. A failure costs only that outage."""
        with self._lock:
            try:
                self._begin(members)
            except Exception as error:
                LOG.error("Ports may be cut off while they are rebound: %s", error)
            if self._guarded:
                self._next_round.request(_ROUND_SECONDS)

    def notice_port(self, port: Fields) -> None:
        if port["id"] in self._guarded:
            self._pushes.append(port)

    def stop(self) -> None:
        """Its flows expire by themselves."""
        with self._lock:
            self._guarded.clear()
            self._tags.close()

    def _begin(self, members: Iterable[Member]) -> None:
        until = time.monotonic() + _MOST_SECONDS
        new = {}
        for member in members:
            had_rival = member.take_rival()
            for port in member.ports:
                if wiring := self._bridge.wiring(port.device):
                    old = self._guarded.get(port.id)
                    rebindings = old.rebindings if old else Rebindings()
                    rebindings.expect(bool(member.is_active), had_rival)
                    # The L2 agent's drop may date from the last change of role.
                    undone = bool(old and old.wiring == wiring and old.was_undone)
                    new[port.id] = _Guarded(wiring, rebindings, until, until, undone)
        if new:
            seconds = {each.wiring.ofport: _MOST_SECONDS for each in new.values()}
            entrypoints.pass_ports(self._bridge.name, seconds)
            self._guarded = self._guarded | new
            self._keep_tags()

    def _run_round(self) -> None:
        with self._lock:
            try:
                self._end_some()
                self._backoff.reset()
            except Exception as error:
                LOG.error("Ports may be cut off while they are rebound: %s", error)
                self._backoff.fail()
            if self._guarded:
                self._next_round.request(self._backoff.remaining or _ROUND_SECONDS)

    def _take_pushes(self, now: float) -> None:
        while self._pushes:
            port = self._pushes.popleft()
            if not (guarded := self._guarded.get(port["id"])):
                continue
            guarded.until = guarded.deadline
            guarded.is_enabled = bool(port.get("admin_state_up"))
            if not guarded.is_enabled:
                # Deleted or disabled, so the L2 agent is right.
                guarded.until = now
                continue
            is_rebound = guarded.rebindings.hear(self._is_bound_here(port))
            if is_rebound and port["status"] == constants.PORT_STATUS_ACTIVE:
                guarded.until = min(guarded.deadline, now + _LINGERING_SECONDS)

    def _wait_for_l2_agent(self, now: float) -> None:
        """A busy server keeps it from its next poll for minutes."""
        early = [
            each
            for each in self._guarded.values()
            if each.was_undone and each.is_enabled and each.until <= now < each.deadline
        ]
        dropped = entrypoints.pass_ports(self._bridge.name, {}) if early else ()
        for each in early:
            if each.wiring.ofport in dropped:
                each.until = min(each.deadline, now + _LINGERING_SECONDS)

    def _end_some(self) -> None:
        """After a failure, the next round tries again."""
        now = time.monotonic()
        self._take_pushes(now)
        self._wait_for_l2_agent(now)
        ended = [each for each in self._guarded.values() if each.until <= now]
        staying = {i: each for i, each in self._guarded.items() if each.until > now}
        self._keep_tags(but=ended)
        # A number may have gone to another port.
        numbers = {each.wiring.ofport for each in staying.values()}
        if over := {each.wiring.ofport for each in ended} - numbers:
            dropped = entrypoints.pass_ports(self._bridge.name, dict.fromkeys(over, 0))
            for each in ended:
                # The L2 agent has not taken it back, and its tag must show that.
                if each.was_undone and each.wiring.ofport in dropped:
                    self._tags.kill(each.wiring)
        self._guarded = staying
        if not staying:
            self._tags.close()

    def _keep_tags(self, but: Iterable[_Guarded] = ()) -> None:
        wanted = {each.wiring for each in self._guarded.values()}
        undone = self._tags.keep(wanted.difference(each.wiring for each in but))
        for port_id, each in self._guarded.items():
            if each.wiring in undone:
                LOG.info(
                    "Kept the port %s off the dead VLAN while it is rebound", port_id
                )
                each.was_undone = True

    def _is_bound_here(self, port: Fields) -> bool:
        return any(fields_of(b)["host"] == self._host for b in port["bindings"])
