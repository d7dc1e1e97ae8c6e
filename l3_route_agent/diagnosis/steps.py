"""What a trace is made of, and what it asks of the kernel."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from l3_route_agent.diagnosis.firewall import Firewall
from l3_route_agent.model.kernel import Leg, Neighbour, Packet, Way


class Kernel(Protocol):
    """What a trace asks of one namespace, as it is now."""

    def look_up(self, packet: Packet, ingress: str | None) -> Way:
        """For a packet that arrives on a device, or that the router sends itself."""

    def neighbours(
        self, device: str, sources: Mapping[bytes, bytes | None]
    ) -> Mapping[bytes, Neighbour]: ...

    def rival(self, device: str, source: bytes, address: bytes) -> bytes | None: ...

    def firewall(self, version: int) -> Firewall: ...

    def other_tables(self) -> list[str]: ...

    def describe(self, network_id: str | None, address: bytes) -> str:
        """What Neutron has at an address, or nothing."""


class Step(NamedTuple):
    name: str
    result: str


class Dropped(Exception):
    pass


class Passage(NamedTuple):
    """How a request crossed one namespace."""

    ingress: str
    arriving: Packet
    # After DNAT.
    routed: Packet
    # Empty if it was for the router itself.
    egress: str
    leaving: Packet


@dataclass
class Trace:
    steps: list[Step] = field(default_factory=list)
    # The packet as it leaves, and by which leg; None if it does not.
    packet: Packet | None = None
    leg: Leg | None = None
    passage: Passage | None = None
    # Why it goes no further.
    dropped: str | None = None
    # What the verdict rests on that may not hold.
    doubts: list[str] = field(default_factory=list)
    # Our own rules are not as the trace takes them to be, so even a drop is in doubt.
    is_unsound: bool = False

    def note(self, name: str, result: str) -> None:
        self.steps.append(Step(name, result))

    def doubt(self, name: str, result: str) -> None:
        self.note(name, result)
        self.doubts.append(result)

    @contextlib.contextmanager
    def until_dropped(self) -> Iterator[None]:
        try:
            yield
        except Dropped as drop:
            self.dropped = str(drop)
            self.note("dropped", self.dropped)
