"""What passes remember of a namespace, because the kernel cannot tell."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from l3_route_agent.model.checks import Target
from l3_route_agent.model.desired import FIVE_TUPLE_HASH, Desired
from l3_route_agent.model.ip import Prefix
from l3_route_agent.model.kernel import Leg, Observed, Route
from l3_route_agent.model.route_states import Installed
from l3_route_agent.plan.announcements import Announcements
from l3_route_agent.plan.conntrack import Sweep
from l3_route_agent.plan.guards import Served
from l3_route_agent.plan.policy import NeighbourChange
from l3_route_agent.plan.turns import Sides


class Memory(NamedTuple):
    """A newly started agent has the defaults."""

    # These four change how packets are forwarded. The first three are None until the
    # namespace has been read.
    # As it was found: a change would move live flows.
    hash_policy: Mapping[str, int] | None = None
    # Multipath routes that were live when we began: a group would move their flows.
    classic: frozenset[Prefix] | None = None
    # Their prefixes are closed while they have no usable route.
    served: Served | None = None
    # By id: until when each copied group keeps its weights.
    settles_at: Mapping[int, float] = {}

    created_namespace: bool = False
    had_another_kind: bool = False

    # Work that is owed, until a pass runs to its end.
    sweep: Sweep = Sweep()
    announcements: Announcements = Announcements()
    removed_aliases: bool = False
    # Of a router that was distributed. Only the first read looks for them.
    former_neighbours: Sequence[NeighbourChange] = ()
    # The kernel as a pass found it, until the routes that it leaves are judged.
    before: Observed | None = None
    # What it will add to ``served``, unless the kernel refuses their nexthops.
    serving: Served = frozenset()
    # Until the other extensions have been told.
    reset_devices: frozenset[str] = frozenset()

    # As the last pass left them.
    sysctls: Mapping[str, int] = {}
    routes: frozenset[Route] = frozenset()
    members: Mapping[int, frozenset[Leg]] = {}
    keepaliveds_sides: Sides | None = None
    abandoned: frozenset[Target] = frozenset()
    # If a failover can turn one of its prefixes, or leave a gateway.
    two_sided: tuple[Desired, Installed] | None = None

    def doubting(self, sweep: Sweep) -> "Memory":
        return self._replace(sweep=self.sweep.merged(sweep))

    def converted(self) -> "Memory":
        """Without what was kept at takeover so that no flow would move."""
        policy = self.hash_policy and dict.fromkeys(self.hash_policy, FIVE_TUPLE_HASH)
        return self._replace(classic=frozenset(), hash_policy=policy)
