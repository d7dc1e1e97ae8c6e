"""How one leg or check is probed, and what the answers say of it."""

from collections.abc import Collection, Iterator
from typing import Any

from l3_route_agent.model import checks, ip
from l3_route_agent.model.checks import Check, Target
from l3_route_agent.model.health import Health, Tracker
from l3_route_agent.model.probing import Answers, Manner, Wire
from l3_route_agent.model.router import FixedIp

_ROUNDS_BETWEEN_TELLINGS = 2


class Unheard(Exception):
    """The probe could not be sent, or its answer may have been lost."""


class Probed:
    """A check takes the place of the unicast probe, once the nexthop's MAC is known.

    Where the router's port is on many hosts, only the nexthop's own host can run it.
    """

    __slots__ = (
        *("_asking", "_is_checking", "_is_here", "_source", "_told_at"),
        *("peers", "target", "tracker"),
    )

    def __init__(
        self,
        namespace: str,
        target: Target,
        source: FixedIp,
        is_replicated: bool,
        tracker: Tracker,
    ) -> None:
        self.target, self.tracker, self._source = target, tracker, source
        manner = Manner.ASK_APART if is_replicated else Manner.ASK
        self._asking = Wire(
            namespace, target.device, ip.version(source.address), manner
        )
        # Those that share a prefix with it.
        self.peers: Collection[Target] = ()
        self._is_here, self._is_checking = not is_replicated, False
        self._told_at = -_ROUNDS_BETWEEN_TELLINGS

    def asks_alike(self, source: FixedIp, is_replicated: bool) -> bool:
        return (source, is_replicated) == (self._source, self._is_apart)

    @property
    def namespace(self) -> str:
        return self._asking.namespace

    @property
    def is_only_reported(self) -> bool:
        """Its death would move no traffic, and nobody has asked for a check."""
        return not self.peers and not isinstance(self.target, Check)

    @property
    def is_relayed(self) -> bool:
        return self._is_apart and isinstance(self.target, Check)

    @property
    def wires(self) -> list[Wire]:
        manners = [Manner.CHECK] * isinstance(self.target, Check)
        manners += [Manner.TELL] * self.is_relayed
        return [self._asking, *map(self._wire, manners)]

    def probes(self) -> Iterator[tuple[Wire, Any]]:
        (source, length), mac = self._source, self.tracker.destination
        self._is_checking = (
            isinstance(self.target, Check) and bool(mac) and self._is_here
        )
        if self._is_checking:
            yield self._wire(Manner.CHECK), (source, self.target, mac)
        if self._is_apart:
            network = ip.prefix_of(source, length).network if length < 31 else b""
            yield self._asking, (source, self.target.nexthop, mac, network)
        elif not self._is_checking:
            yield self._asking, (source, self.target.nexthop, mac)

    def answer(self, answers: Answers) -> bytes | None:
        """For the tracker. Raises Unheard if the answers prove nothing."""
        asked = answers.get(self._asking)
        checked = answers.get(self._wire(Manner.CHECK)) if self._is_checking else {}
        if checked is None or (
            asked is None and (self._is_apart or not self._is_checking)
        ):
            raise Unheard
        if self.is_relayed and self.tracker.destination:
            self._is_here = (self.target.nexthop,) in (asked or ())
        if self._is_checking and self._is_here:
            return checked.get(self.target)
        return (asked or {}).get(self.target.nexthop)

    @property
    def is_unchecked(self) -> bool:
        """The nexthop has turned out to be on this host, so its check is due."""
        is_due = self.is_relayed and self._is_here and not self._is_checking
        return is_due and bool(self.tracker.destination)

    def tellings(self, now: int) -> tuple[Wire, list[bytes]]:
        """For one that is relayed. Even with none, the wire is listened to."""
        has_failed = self._is_here and self.tracker.health is Health.DOWN
        if has_failed and now - self._told_at >= _ROUNDS_BETWEEN_TELLINGS:
            self._told_at = now
            return self._wire(Manner.TELL), [checks.key_of(self.target)]
        return self._wire(Manner.TELL), []

    def is_condemned(self, answers: Answers) -> bool:
        told = answers.get(self._wire(Manner.TELL), ())
        return not self._is_here and checks.key_of(self.target) in told

    @property
    def _is_apart(self) -> bool:
        return self._asking.manner == Manner.ASK_APART

    def _wire(self, manner: Manner) -> Wire:
        return self._asking._replace(manner=manner)
