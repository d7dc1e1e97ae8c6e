"""Overhears the agent's fetches, for which extensions have no hook."""

from collections.abc import Sequence
from typing import Any

from l3_route_agent.agent.neutron import compat
from l3_route_agent.agent.neutron.refetch import Refetcher
from l3_route_agent.agent.neutron.resync import OutageRecovery
from l3_route_agent.agent.neutron.staleness import Staleness
from l3_route_agent.agent.status.readiness import Readiness
from l3_route_agent.agent.status.requests import Requests


def overhear(
    server_api: Any,
    recovery: OutageRecovery,
    refetcher: Refetcher,
    readiness: Readiness,
    staleness: Staleness,
    requests: Requests,
) -> None:
    list_routers, fetch = server_api.get_router_ids, server_api.get_routers

    def get_router_ids(context: Any) -> Any:
        recovery.sync_began()
        staleness.forget()
        router_ids = list_routers(context)
        readiness.listed(router_ids)
        return router_ids

    def get_routers(context: Any, router_ids: Sequence[str] | None = None) -> Any:
        asked = router_ids or ()
        requests.fetching(asked)
        try:
            routers = fetch(context, router_ids)
        except Exception:
            # A fetch of many is repeated by the full sync, or by the queue.
            if len(asked) == 1:
                refetcher.later(asked)
            raise
        refetcher.fetched(asked)
        readiness.fetched(asked, routers)
        for gone in set(asked).difference(each["id"] for each in routers):
            requests.take(gone)
        return routers

    compat.LIST_ROUTERS.set(server_api, get_router_ids)
    compat.FETCH_ROUTERS.set(server_api, get_routers)
