"""One HA router on this node, between its passes and its other nodes."""

import time
from concurrent import futures
from typing import NamedTuple, Protocol

from oslo_log import log

from l3_route_agent.agent.ha.drain import Drain
from l3_route_agent.agent.ha.preparation import Preparation, Successor
from l3_route_agent.agent.ha.relearning import Relearning
from l3_route_agent.model import checks, names, peering, routes, succession
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.kernel import Address
from l3_route_agent.model.peers import (
    MOST_DEAD_NEXTHOPS,
    HaPort,
    Hello,
    Message,
    Received,
    Tunnels,
    Uplink,
)
from l3_route_agent.model.router import Port
from l3_route_agent.model.succession import Progress, Reason
from l3_route_agent.model.uplink_checks import Asker, Key
from l3_route_agent.model.watches import Place
from l3_route_agent.plan.result import PassResult

LOG = log.getLogger(__name__)

# Two standbys that take over at once have settled it by then.
_SETTLING_SECONDS = 0.3
# A rival's report must reach the server before the one that corrects it.
_RIVAL_SECONDS = 3
_RIVAL_FLAG_SECONDS = 10
_HANDOVER_SECONDS = 30
# A handover that is called off may yet take place, and a pass must then read that.
_MOVING_SECONDS = 5
_PAUSED = "it is paused. Resume it"


class Owner(Successor, Protocol):
    """The router. None of these may block."""

    @property
    def ha_priority(self) -> int: ...

    @property
    def dead_nexthops(self) -> tuple[bytes, ...]: ...

    @property
    def tunnels(self) -> Tunnels: ...

    def inherit(self, dead_nexthops: tuple[bytes, ...]) -> None: ...

    def expect_role(self, standby: bool) -> None: ...

    def notice_role(self) -> None:
        """Has a pass run at once."""

    def note_handover(self, what: str) -> None: ...

    def is_paused(self) -> bool: ...


class HaSettings(NamedTuple):
    host: str
    advert_seconds: float
    password: str
    fast_failover: bool


class Member:
    """Passes call ``follow``, and read ``priority``. One thread calls ``step``."""

    def __init__(
        self,
        owner: Owner,
        settings: HaSettings,
        drain: Drain,
        workers: futures.Executor,
        relearning: Relearning,
    ) -> None:
        self._owner = owner
        self._settings = settings
        self._drain = drain
        self._preparation = Preparation(owner, workers)
        self._relearning = relearning
        self._peering = peering.Peering(settings.advert_seconds)
        # None while no pass has read it.
        self.is_active: bool | None = None
        self.place: Place = ("", "")
        self.ha_port: HaPort | None = None
        # Those that move with the role.
        self.ports: tuple[Port, ...] = ()
        self.askers: dict[Key, Asker] = {}
        self._is_ready = self._has_rival = self._is_taking_over = False
        self._has_met_rival = False
        self._unwired = 0
        # The keys of the nexthops that are not behind a gateway.
        self._inner_keys: set[bytes] = set()
        self._rival_until = self._moving_until = 0.0
        self._last_role: bool | None = None
        self._report_at: float | None = None

    @property
    def priority(self) -> int:
        is_drained = self._drain.covers(self._owner.router_id)
        is_leaving = bool(self._peering.successor)
        return peering.priority(self._owner.ha_priority, is_drained, is_leaving)

    @property
    def is_in_a_hurry(self) -> bool:
        return bool(self._peering.successor or self._peering.named_by)

    @property
    def needs_a_witness(self) -> bool:
        return self._peering.liveness.is_asking

    def follow(self, desired: Desired, result: PassResult, runs_vrrp: bool) -> None:
        router = desired.router
        assert router.vrrp
        own, gateway = router.vrrp.port, router.gateway
        self.ports = tuple(p for p in router.ports if p is not own and p.enabled)
        self._is_ready = runs_vrrp and result.translating
        self._unwired = len({each.device for each in self.ports} - result.working)
        inner = (t for t in desired.selection.targets if not names.is_way_out(t.device))
        self._inner_keys = set(map(checks.key_of, inner))
        if result.standby is None:
            self.is_active = None
            return
        self.place, self.ha_port = (desired.namespace, own.device), None
        if own.device not in result.lost:
            address = own.fixed_ips[0].address
            self.ha_port = HaPort(router.vrrp.number, address, self._settings.password)
        askers = {}
        if gateway and gateway.enabled and gateway.device in result.working:
            for each in routes.default_gateways(gateway, desired.settings).values():
                place = desired.namespace, gateway.device
                askers[gateway.network_id, each] = place, own.mac
        self.askers = askers
        if self._last_role == result.standby:
            self._report_at = time.monotonic() + _SETTLING_SECONDS
            was_rival = result.standby and not self._peering.successor
            self._rival_until = was_rival and time.monotonic() + _RIVAL_FLAG_SECONDS
        self.is_active = self._last_role = not result.standby

    def step(
        self, now: float, received: Received, uplink: Uplink, reached_at: float
    ) -> list[Message]:
        owner, state, is_active = self._owner, self._peering, self.is_active
        if is_active is None:
            return []
        self._notice_adverts(now, received, is_active)
        if state.successor:
            self._moving_until = now + _MOVING_SECONDS
        is_settled = is_active and now >= self._moving_until
        if is_settled and not self._drain.covers(owner.router_id):
            self._drain.note_returned(owner.router_id)
        own = Hello(
            host=self._settings.host,
            is_active=is_active,
            is_ready=self._is_ready and now >= self._preparation.unfit_until,
            unwired_ports=self._unwired,
            is_drained=self._drain.covers(owner.router_id),
            wants_role=self._drain.wants_back(owner.router_id),
            was_rival=now < self._rival_until,
            uplink=int(uplink),
            priority=self.priority,
            heartbeats=self._settings.fast_failover,
            handover=self._preparation.is_done,
            dead_nexthops=self._dead_nexthops(uplink),
            tunnels=int(owner.tunnels),
        )
        before, successor, suspected = (
            state.own.hello,
            state.successor,
            state.liveness.suspects,
        )
        messages = state.step(now, own, received, reached_at, self._may_leave)
        if own.priority != self.priority or own.is_drained != before.is_drained:
            owner.notice_role()
        if state.successor not in (successor, b""):
            peer = state.peers[state.successor].hello.host
            self._tell(f"handing the role to {peer!r}, since {state.reason}")
            if state.reason is Reason.DRAIN:
                # Now: the successor may tell of its role before a pass reads ours.
                self._drain.note_moved(owner.router_id)
        if state.liveness.suspects and not suspected:
            self._tell("the active node does not answer; calling an election")
        if state.dead_nexthops is not None:
            owner.inherit(state.dead_nexthops)
        self._notice_rivals(now)
        self._preparation.step(now, state.named_by, own.priority)
        # The active node resigns right after such an advert.
        would_yield = any(a.mac and a.priority < own.priority for a in received.adverts)
        self._is_taking_over = bool(state.named_by and self._preparation.is_done) and (
            would_yield or self._is_taking_over
        )
        if self._is_taking_over:
            addresses = [Address(p.device, *f) for p in self.ports for f in p.fixed_ips]
            self._relearning.expect(self.place[0], addresses)
        return messages

    def take_report(self, now: float) -> bool:
        """Whether the server should be told the role now."""
        is_due = self._report_at is not None and now >= self._report_at
        if is_due:
            self._report_at = None
        return is_due

    def take_rival(self) -> bool:
        """Whether another node was active beside this one, since the last call."""
        has_met_rival, self._has_met_rival = self._has_met_rival, False
        return has_met_rival

    def progress(self, now: float) -> tuple[Progress, str | None]:
        """Of a drain, or of the return that follows one. What is stuck has a reason."""
        router_id, state = self._owner.router_id, self._peering
        own, peers, obstacle = state.own.hello, state.peers.copy(), None
        if self.is_active is None:
            obstacle = "its passes fail. Run `show`"
        elif not self.is_active:
            if not self._drain.wants_back(router_id):
                return Progress.STANDBY, None
            if self._owner.is_paused():
                return Progress.STUCK, _PAUSED
            if state.named_by:
                return Progress.MOVING, None
            obstacle = succession.obstacle_to_return(own, peers)
        elif not self._drain.covers(router_id):
            return Progress.ACTIVE, None
        elif self._owner.is_paused():
            obstacle = _PAUSED
        elif not state.successor:
            obstacle = succession.obstacle(own, peers)
        elif now - state.leaving_since < _HANDOVER_SECONDS:
            return Progress.MOVING, None
        else:
            obstacle = "its standby does not take the role. See both agents' logs"
        return Progress.STUCK if obstacle else Progress.WAITING, obstacle

    def _may_leave(self, reason: Reason) -> bool:
        if self._owner.is_paused():
            return False
        # With no uplink, there is no traffic left to spare.
        return reason is Reason.UPLINK or self._drain.take_turn()

    def _notice_adverts(self, now: float, received: Received, is_active: bool) -> None:
        if not received.adverts:
            return
        is_ours = not received.adverts[-1].mac
        if is_ours != is_active:
            self._owner.expect_role(standby=not is_ours)
        if is_active and any(each.mac for each in received.adverts):
            self._meet_rival(now)

    def _notice_rivals(self, now: float) -> None:
        has_rival = any(each.hello.was_rival for each in self._peering.peers.values())
        if has_rival and not self._has_rival and self.is_active:
            self._meet_rival(now)
        self._has_rival = has_rival

    def _meet_rival(self, now: float) -> None:
        self._report_at, self._has_met_rival = now + _RIVAL_SECONDS, True

    def _dead_nexthops(self, uplink: Uplink) -> tuple[bytes, ...]:
        dead = self._owner.dead_nexthops
        if uplink is Uplink.DOWN:
            # Those behind it may well answer the other nodes.
            dead = tuple(each for each in dead if each in self._inner_keys)
        return dead[:MOST_DEAD_NEXTHOPS]

    def _tell(self, what: str) -> None:
        LOG.info("Router %s: %s", self._owner.router_id, what)
        self._owner.note_handover(what)
