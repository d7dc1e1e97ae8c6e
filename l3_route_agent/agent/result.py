"""What one pass found and did."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from l3_route_agent.model.kernel import Address, Leg, Route
from l3_route_agent.model.route_reports import Setback
from l3_route_agent.model.route_states import Installed
from l3_route_agent.model.router import Problem
from l3_route_agent.model.status import Sync


@dataclass
class Outcome:
    # How many group changes had been made when the pass began.
    steered_before: int = 0
    # What was put right in the kernel or OVS; each prints as a short phrase.
    written: list[object] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    # Something failed that may work if tried again soon.
    incomplete: bool = False
    revisit_after: float | None = None
    # Devices that were plugged or raised, and have lost what was on them.
    reset_devices: frozenset[str] = frozenset()
    unplugged: Sequence[str] = ()
    present: frozenset[str] = frozenset()
    lost: frozenset[str] = frozenset()
    wired: frozenset[str] = frozenset()
    standby: bool = False
    role_changed: bool = False
    # What keepalived should hold here, and does not.
    awaited: Sequence[Address | Route] = ()
    # All that the pass found, and whether each is usable.
    addresses: Mapping[Address, bool] = field(default_factory=dict)
    installed: Installed | None = None
    # It has changed routes, or the addresses and ports that bring some along.
    rerouted: bool = False
    # By number, of a fip namespace.
    tables: dict[int, Installed] = field(default_factory=dict)
    # Our table is loaded, and iptables hands packets to it.
    translating: bool = False
    iptables_digest: bytes = b""
    refused_floating: set[bytes] = field(default_factory=set)
    removed_aliases: bool = False
    statuses: dict[str, str] | None = None
    to_announce: frozenset[Address] = frozenset()
    phase_seconds: dict[str, float] = field(default_factory=dict)

    @property
    def working(self) -> frozenset[str]:
        return self.wired - self.lost

    @contextlib.contextmanager
    def failing_alone(self, subject: str) -> Iterator[None]:
        """A refusal by the kernel lets the pass go on, and has it run again soon."""
        try:
            yield
        except OSError as error:
            self.problems.append(Problem(subject, str(error)))
            self.incomplete = True

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        spent = time.perf_counter() - began
        self.phase_seconds[name] = self.phase_seconds.get(name, 0) + spent


@dataclass(frozen=True)
class PassResult:
    """Where the last pass left one namespace."""

    sync: Sync = Sync.WAITING
    setback: Setback | None = None
    new_problems: tuple[Problem, ...] = ()
    installed: Installed | None = None
    tables: Mapping[int, Installed] = field(default_factory=dict)
    # The legs that each group has now, by its id.
    members: Callable[[], Mapping[int, frozenset[Leg]]] = dict
    statuses: dict[str, str] | None = None
    may_report: bool = False
    removed_aliases: bool = False
    was_reset: bool = False
    problems: tuple[Problem, ...] = ()
    lost: frozenset[str] = frozenset()
    wired: frozenset[str] = frozenset()
    lent: frozenset[bytes] = frozenset()
    # None until a pass has run to its end.
    standby: bool | None = None
