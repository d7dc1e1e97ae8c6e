"""Removes what is left of routers that were deleted while the agent was stopped.

The stock agent deletes their namespaces and the ports in them. It misses radvd,
an HA router's daemons and port, and ports whose devices had left the namespace.

After a reboot every router looks like that until it is built. The L2 agent would set
a port DOWN that is removed and added again, and its node could then hear no VRRP.
"""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from neutron.agent.linux import ip_lib
from oslo_log import log

from l3_route_agent.agent.locks import namespace_lock
from l3_route_agent.agent.neutron import daemons
from l3_route_agent.agent.status.readiness import Readiness
from l3_route_agent.agent.timers import Timers
from l3_route_agent.model import names
from l3_route_agent.ovs.ports import IntegrationBridge
from l3_route_agent.state import State

LOG = log.getLogger(__name__)

_ROUND_SECONDS = 10
_RADVD_SUFFIX = ".radvd.conf"


class Cleanup:
    def __init__(
        self,
        conf: Any,
        bridge: IntegrationBridge,
        state: State,
        readiness: Readiness,
        is_on_its_way: Callable[[str], bool],
        is_built: Callable[[str], bool],
    ) -> None:
        self._conf = conf
        self._bridge = bridge
        self._state = state
        self._readiness = readiness
        self._is_on_its_way = is_on_its_way
        self._is_built = is_built
        self._planned: set[str] = set()
        self._timers = Timers("Removing leftovers")
        self._timers.call_later(_ROUND_SECONDS, self._clean)

    def stop(self) -> None:
        self._timers.stop()

    def _may_host(self, router_id: str) -> bool:
        # In the order in which a router passes through them.
        return (
            self._readiness.may_await(router_id)
            or self._is_on_its_way(router_id)
            or self._is_built(router_id)
        )

    def _is_syncing(self) -> bool:
        """Until each router of the first sync has had a turn, even one that failed."""
        awaited = self._readiness.awaited()
        return awaited is None or any(
            self._is_on_its_way(each) or not self._is_built(each) for each in awaited
        )

    def _clean(self) -> None:
        self._timers.call_later(_ROUND_SECONDS, self._clean)
        self._planned = set()
        # Each in a call of its own, so that one which fails stops no other.
        expire = functools.partial(self._state.remove_old_histories, self._may_host)
        for step in (self._state.occupy, self._find_files, self._find_rows, expire):
            self._timers.call_later(0, step)

    def _find_files(self) -> None:
        files = Path(self._conf.ra_confs).glob("*" + _RADVD_SUFFIX)
        owners = {file.name.removesuffix(_RADVD_SUFFIX) for file in files}
        owners.update(each.name for each in Path(self._conf.ha_confs_path).glob("*"))
        self._plan({*owners, *self._state.records.ids()})

    def _find_rows(self) -> None:
        labels = {row.owner for row in self._bridge.rows().values()}
        self._plan(set(map(names.router_id, labels)))
        for label in filter(names.is_router_namespace, labels):
            if label.startswith(names.FLOATING_NAMESPACE_PREFIX):
                self._timers.call_later(0, functools.partial(self._clean_shared, label))

    def _plan(self, router_ids: set[str]) -> None:
        for each in router_ids - self._planned:
            if not self._may_host(each) and names.is_uuid(each):
                self._planned.add(each)
                self._timers.call_later(0, functools.partial(self._clean_router, each))

    def _clean_shared(self, namespace: str) -> None:
        with namespace_lock(namespace):
            if not (self._is_syncing() or ip_lib.network_namespace_exists(namespace)):
                self._remove_rows(namespace)

    def _clean_router(self, router_id: str) -> None:
        namespace = names.namespace(router_id)
        with namespace_lock(namespace):
            exists = ip_lib.network_namespace_exists(namespace)
            if not (exists or self._may_host(router_id)):
                self._remove_leftovers(router_id)

    def _remove_leftovers(self, router_id: str) -> None:
        LOG.info("Router %s is gone; removing its leftovers", router_id)
        daemons.stop_radvd(self._conf, router_id, None)
        self._state.forget(router_id)
        daemons.stop_vrrp(self._conf, router_id, None)
        daemons.stop_metadata_proxy(self._conf, router_id, None)
        self._remove_rows(*map(names.owner, names.own_namespaces(router_id)))

    def _remove_rows(self, *labels: str) -> None:
        rows = self._bridge.rows().values()
        self._bridge.remove([row.name for row in rows if row.owner in labels])
