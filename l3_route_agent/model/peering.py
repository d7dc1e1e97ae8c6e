"""One HA router's dealings with its other nodes, round by round.

keepalived alone changes roles. To hand one over, the active node lowers its priority,
and tells its successor what keepalived would say as it stops. It forwards until it
hears the successor advertise, so if that fails, nothing has happened.
"""

from collections.abc import Callable

from l3_route_agent.model import succession
from l3_route_agent.model.liveness import HEARTBEAT_SECONDS, Liveness
from l3_route_agent.model.peers import Hello, Message, Received, Signal
from l3_route_agent.model.succession import Peer, Reason

# Below the usual priority. A successor may itself be drained.
_DRAINED, _LEAVING = 10, 20
# Peers greet one another with each advert.
_ADVERTS_TO_FORGET = 3.5
# Rounds are not exact.
_EARLY_SECONDS = 0.05


def priority(usual: int, is_drained: bool, is_leaving: bool) -> int:
    return max(1, usual - (_LEAVING if is_leaving else _DRAINED * is_drained))


class Peering:
    def __init__(self, advert_seconds: float) -> None:
        self.peers: dict[bytes, Peer] = {}
        self.own = Peer(Hello(), 0, 0)
        self.successor, self.reason = b"", Reason.DRAIN
        self.leaving_since = 0.0
        # The last word of an active node.
        self.dead_nexthops: tuple[bytes, ...] | None = None
        self.liveness = Liveness()
        self._patience = _ADVERTS_TO_FORGET * advert_seconds
        self._active = b""
        self._told: dict[bytes, tuple[Hello, float]] = {}

    @property
    def named_by(self) -> Hello | None:
        """The active node, if it has chosen this one as its successor."""
        active = self.peers.get(self._active)
        if active and active.hello.is_active and active.hello.handover:
            return active.hello
        return None

    def step(
        self,
        now: float,
        own: Hello,
        received: Received,
        reached_at: float,
        may_leave: Callable[[Reason], bool],
    ) -> list[Message]:
        """``own.handover`` says that a standby is prepared to take the role."""
        self.own = _heard(self.own, own, now)
        strangers = received.hellos.keys() - self.peers.keys()
        for mac, hello in received.hellos.items():
            self.peers[mac] = _heard(self.peers.get(mac), hello, now)
            if hello.is_active:
                self._active, self.dead_nexthops = mac, hello.dead_nexthops
        for mac in [
            m for m, p in self.peers.items() if now - p.heard_at > self._patience
        ]:
            del self.peers[mac]
        self._active = next(
            (a.mac for a in received.adverts[::-1] if a.mac), self._active
        )
        if received.adverts and not self.peers:
            # The active node runs the stock classes, or no agent.
            self.dead_nexthops = ()
        if own.is_active:
            self.liveness, self._active, self.dead_nexthops = Liveness(), b"", None
            self._choose_successor(now, may_leave)
            hellos = {
                mac: own._replace(
                    heartbeats=peer.hello.heartbeats, handover=mac == self.successor
                )
                for mac, peer in self.peers.items()
            }
            signals = self._resign(received)
        else:
            self.successor = b""
            is_prepared = own.handover and bool(self.named_by)
            hello = own._replace(handover=is_prepared, dead_nexthops=())
            hellos = {self._active: hello} if self._active else {}
            signals = (
                self.liveness.step(now, received, reached_at) if own.heartbeats else []
            )
        return [
            *self._greet(now, hellos, bool(received.adverts or strangers)),
            *signals,
        ]

    def _choose_successor(
        self, now: float, may_leave: Callable[[Reason], bool]
    ) -> None:
        choices = succession.choose(self.own, self.peers, now)
        if self.successor not in choices:
            self.successor = b""
            best = next(iter(choices), None)
            if best and may_leave(choices[best]):
                self.successor, self.reason = best, choices[best]
                self.leaving_since = now

    def _resign(self, received: Received) -> list[Message]:
        """Just after an advert, since the next would call it off."""
        if not (self.successor and received.adverts):
            return []
        advert, successor = received.adverts[-1], self.peers[self.successor].hello
        would_yield = not advert.mac and advert.priority < successor.priority
        if would_yield and successor.handover:
            return [(self.successor, Signal.PRIORITY_ZERO)]
        return []

    def _greet(
        self, now: float, hellos: dict[bytes, Hello], is_due: bool
    ) -> list[Message]:
        before, self._told = self._told, {}
        messages: list[Message] = []
        for mac, hello in hellos.items():
            told, at = self._told[mac] = before.get(mac, (Hello(), 0))
            beats = hello.is_active and hello.heartbeats
            is_late = beats and now - at > HEARTBEAT_SECONDS - _EARLY_SECONDS
            if is_due or is_late or hello != told:
                self._told[mac] = hello, now
                messages.append((mac, hello))
        return messages


def _heard(before: Peer | None, hello: Hello, now: float) -> Peer:
    if before and before.hello.uplink == hello.uplink:
        return Peer(hello, now, before.uplink_since)
    return Peer(hello, now, now)
