"""Where a pass left one namespace."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from l3_route_agent.model.kernel import Address, Leg, Route
from l3_route_agent.model.route_reports import Setback
from l3_route_agent.model.route_states import Installed
from l3_route_agent.model.router import Problem
from l3_route_agent.model.status import Sync


@dataclass(frozen=True)
class PassResult:
    sync: Sync = Sync.WAITING
    setback: Setback | None = None
    problems: tuple[Problem, ...] = ()
    # None until a pass has run to its end.
    standby: bool | None = None
    # Our table is loaded, and iptables hands packets to it.
    translating: bool = False
    installed: Installed | None = None
    # By number, of a fip namespace.
    tables: Mapping[int, Installed] = field(default_factory=dict)
    present: frozenset[str] = frozenset()
    # By device: the MAC and the MTU of both ends of each veth pair.
    veth_pairs: Mapping[str, frozenset[tuple[bytes, int | None]]] = field(
        default_factory=dict
    )
    lost: frozenset[str] = frozenset()
    wired: frozenset[str] = frozenset()
    # Devices that were plugged or raised, and have lost what was on them.
    reset_devices: frozenset[str] = frozenset()
    statuses: dict[str, str] | None = None
    refused_floating: frozenset[bytes] = frozenset()
    removed_aliases: bool = False
    # It was found working as part of another kind of router.
    had_another_kind: bool = False
    # What keepalived should hold here, and does not.
    awaited: Sequence[Address | Route] = ()
    # An HA router's, as the pass found them, and whether each is usable.
    addresses: Mapping[Address, bool] = field(default_factory=dict)
    vrrp_listeners: Sequence[str] = ()
    revisit_after: float | None = field(default=None, compare=False)

    # The agent adds the rest.
    new_problems: tuple[Problem, ...] = ()
    repairs: tuple[str, ...] = ()
    # What its first pass found and took away.
    removals: tuple[str, ...] = ()
    may_report: bool = False
    # These change between passes: each group's legs, and what `check` needs.
    members: Callable[[], Mapping[int, frozenset[Leg]]] = dict
    saved_memory: Callable[[], dict[str, Any]] = dict

    @property
    def working(self) -> frozenset[str]:
        return self.wired - self.lost

    def with_problem(self, problem: Problem, failing: bool) -> "PassResult":
        """A pass that is ``failing`` runs again soon."""
        sync = Sync.FAILING if failing else self.sync
        return replace(self, sync=sync, problems=(*self.problems, problem))

    def revisited_within(self, seconds: float) -> "PassResult":
        is_sooner = self.revisit_after is not None and self.revisit_after < seconds
        return self if is_sooner else replace(self, revisit_after=seconds)
