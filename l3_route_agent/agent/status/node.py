"""What is wrong with the node as a whole: its tables, its disk, and its contacts."""

import time
from collections.abc import Callable, Iterator, Mapping

from oslo_log import log

from l3_route_agent.agent.timers import Timers
from l3_route_agent.dataplane import client, tables
from l3_route_agent.model.faults import TENANT, Cause, Condition, Fault
from l3_route_agent.state import State

LOG = log.getLogger(__name__)

_READ_SECONDS = 5
# The kernel makes room by dropping connections, so the count stays just short.
_NEARLY_FULL = 0.95
# For which a drop counts as recent.
_RECENT_SECONDS = 60


class NodeStatus:
    def __init__(
        self,
        state: State,
        timers: Timers,
        most_connections: int,
        tracking: Callable[[], Mapping[str, Callable[[], None]]],
        contact: Callable[[], Mapping[Condition, str]],
    ) -> None:
        """``tracking`` has the namespaces that track connections, and whom to tell."""
        self._state = state
        self._timers = timers
        self._cap = most_connections
        self._tracking = tracking
        self._contact = contact
        self.usage = tables.Usage(0, {}, {}, {})
        # When each namespace, and each IP version's neighbour table, last dropped any.
        self._capped_at: dict[str, float] = {}
        self._full_at: dict[int, float] = {}
        # The namespaces whose conntrack table is full.
        self._full: set[str] = set()
        self._logged: dict[str, str] = {}
        timers.call_later(_READ_SECONDS, self._read)

    def conditions(self) -> dict[str, str]:
        """Each with its reason."""
        found = (*self._contact().items(), *self._full_tables())
        return {**dict(found), **self._state.disk_conditions()}

    def faults(self, namespace: str) -> list[Fault]:
        reason = f"new connections are dropped at the cap of {self._cap:,}"
        is_capped = namespace in self._capped_at
        found = [Fault(Cause.CONNECTION_CAP, TENANT, reason)] * is_capped
        reason = "it tracks as many connections as the kernel allows"
        return found + [Fault(Cause.TABLE_FULL, TENANT, reason)] * (
            namespace in self._full
        )

    def _full_tables(self) -> Iterator[tuple[str, str]]:
        limit, counts = self.usage.conntrack_limit, self.usage.connections
        if full := self._full & counts.keys():
            name = max(full, key=counts.__getitem__)
            reason = f"{name} tracks {counts[name]:,} connections of {limit:,}"
            yield Condition.CONNTRACK_FULL, reason
        for version in self._full_at:
            limit = self.usage.neighbours[version].limit
            reason = f"the IPv{version} neighbour table is at its limit of {limit:,}"
            yield Condition.NEIGHBOURS_FULL, reason

    def _read(self) -> None:
        self._timers.call_later(_READ_SECONDS, self._read)
        if tracking := self._tracking():
            try:
                usage = client.usage(dict.fromkeys(tracking, bool(self._cap)))
            except Exception as error:
                LOG.warning("Cannot read how full the kernel's tables are: %r", error)
            else:
                self._take(usage, tracking)
        else:
            self.usage, self._full_at = tables.Usage(0, {}, {}, {}), {}
        self._log_changes()

    def _take(
        self, new: tables.Usage, tracking: Mapping[str, Callable[[], None]]
    ) -> None:
        old, now = self.usage, time.monotonic()
        # What was dropped before the first reading may be long past.
        capped = (
            n for n, count in new.refused.items() if count > old.refused.get(n, count)
        )
        full = (
            version
            for version, table in new.neighbours.items()
            if table.times_full > old.neighbours.get(version, table).times_full
        )
        were_capped, recent = self._capped_at, now - _RECENT_SECONDS
        capped_at = were_capped | dict.fromkeys(capped, now)
        full_at = self._full_at | dict.fromkeys(full, now)
        self.usage = new
        self._capped_at = {name: at for name, at in capped_at.items() if at > recent}
        self._full_at = {version: at for version, at in full_at.items() if at > recent}
        were_full, least = self._full, _NEARLY_FULL * new.conntrack_limit
        self._full = {
            name for name, count in new.connections.items() if count >= least > 0
        }
        changed = (were_capped.keys() ^ self._capped_at.keys()) | (
            were_full ^ self._full
        )
        for namespace in changed & tracking.keys():
            tracking[namespace]()

    def _log_changes(self) -> None:
        before, self._logged = self._logged, self.conditions()
        for name in self._logged.keys() - before.keys():
            LOG.warning("This node has %s: %s", name, self._logged[name])
        for name in before.keys() - self._logged.keys():
            LOG.info("This node no longer has %s", name)
