"""The kinds of step that a plan is made of. Each is one write, or one batch."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from l3_route_agent.model.ip import Prefix
from l3_route_agent.model.kernel import Address, GroupSetting, Leg
from l3_route_agent.model.nat import Set
from l3_route_agent.plan.conntrack import Sweep
from l3_route_agent.plan.limits import LimitChange
from l3_route_agent.plan.nat import TableChange
from l3_route_agent.plan.policy import NeighbourChange, RuleChange
from l3_route_agent.plan.ports import Plugging, Unplugging
from l3_route_agent.plan.routes import RouteChange
from l3_route_agent.plan.weights import GroupTable

T = TypeVar("T")

# The cause for each change of a step that was refused.
Refused = Mapping[Any, str]
# Its key for a step that failed as a whole, and may work if tried again soon.
WHOLE = None


class Step:
    # Its label in the metrics.
    phase = "ports"

    def repairs(self, refused: Refused) -> Iterable[object]:
        """What it has put right. Each prints as a short phrase."""
        return ()


@dataclass(frozen=True)
class Batch(Step, Generic[T]):
    """Each of its changes can be refused alone."""

    changes: Sequence[T]

    def repairs(self, refused: Refused) -> Iterable[object]:
        return (each for each in self.changes if each not in refused)


@dataclass(frozen=True)
class CreateNamespace(Step):
    pass


@dataclass(frozen=True)
class ConfirmRole(Step):
    """Refused if keepalived has changed it, as it may even amid a read."""

    standby: bool


@dataclass(frozen=True)
class Plug(Step):
    """Refused by device."""

    ports: Plugging

    def repairs(self, refused: Refused) -> Iterable[object]:
        return (f"port {name}" for name in self.ports.devices.difference(refused))


@dataclass(frozen=True)
class Unplug(Step):
    ports: Unplugging

    def repairs(self, refused: Refused) -> Iterable[object]:
        return () if refused else [self.ports]


@dataclass(frozen=True)
class Sysctls(Step):
    values: dict[str, int]

    def repairs(self, refused: Refused) -> Iterable[object]:
        return (f"sysctl net/{name}" for name in self.values)


@dataclass(frozen=True)
class ForgetLearned(Step):
    """Neighbours, and what router advertisements gave."""


@dataclass(frozen=True)
class Table(Step):
    phase = "nat"
    change: TableChange

    def repairs(self, refused: Refused) -> Iterable[object]:
        is_learned = self.change.add.keys() == {Set.SENDER_PINS}
        return () if refused or is_learned else [self.change]


@dataclass(frozen=True)
class ReleaseIptables(Step):
    """Writes the agent's rules for the first time. ``digest`` is as they were read."""

    phase = "nat"
    digest: bytes


@dataclass(frozen=True)
class RestoreIptables(Step):
    """Writes them again: packets no longer reach our table."""

    phase = "nat"

    def repairs(self, refused: Refused) -> Iterable[object]:
        return ["the iptables rules"]


@dataclass(frozen=True)
class VerifyIptables(Step):
    """Writes those that are missing. Only Neutron's manager can tell which they are."""

    phase = "nat"
    digest: bytes
    # Of the rules when they were last found right. Empty if we have written since.
    verified: bytes


class AddAddresses(Batch[Address]):
    phase = "addresses"


class RemoveAddresses(Batch[Address]):
    phase = "addresses"

    def repairs(self, refused: Refused) -> Iterable[object]:
        return (f"stray {each}" for each in super().repairs(refused))


class Routes(Batch[RouteChange]):
    phase = "routes"


class Rules(Batch[RuleChange]):
    phase = "routes"


class Neighbours(Batch[NeighbourChange]):
    phase = "routes"


class Limits(Batch[LimitChange]):
    phase = "limits"


@dataclass(frozen=True)
class TryLegs(Step):
    """Writes nothing. Refused by leg. Each comes with its routes' IP version."""

    phase = "routes"
    trials: Sequence[tuple[int, Leg]]


@dataclass(frozen=True)
class AddNexthops(Step):
    """Refused by leg. Each comes with its id."""

    phase = "routes"
    wanted: Sequence[tuple[int, Leg]]
    dry_run: bool
    onlink: bool


@dataclass(frozen=True)
class AddGroups(Step):
    """Refused by prefix."""

    phase = "routes"
    settings: Sequence[GroupSetting]
    group_of: Mapping[Prefix, int]


@dataclass(frozen=True)
class Steer(Step):
    """Hands the groups and the pins to failover, which fits them to health.

    It writes ``settings`` and ``rules``, unless health has changed since ``replaces``
    was read.
    """

    phase = "routes"
    table: GroupTable
    replaces: GroupTable
    settings: Sequence[GroupSetting]
    # Somebody has deleted a group that failover has.
    vanished: bool
    rules: Sequence[RuleChange] = ()

    def repairs(self, refused: Refused) -> Iterable[object]:
        return ["nexthop groups"] if self.vanished else ()


@dataclass(frozen=True)
class DeleteNexthops(Step):
    phase = "routes"
    numbers: Sequence[int]


@dataclass(frozen=True)
class DropConnections(Step):
    phase = "conntrack"
    sweep: Sweep


@dataclass(frozen=True)
class Announce(Step):
    phase = "addresses"
    addresses: frozenset[Address]
