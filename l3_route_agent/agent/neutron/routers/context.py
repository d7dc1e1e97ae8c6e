"""What the router classes are handed."""

from collections.abc import Callable
from concurrent import futures
from typing import NamedTuple

from l3_route_agent.agent.ha.rounds import HaRounds
from l3_route_agent.agent.ha.tunnels import TunnelRefresh
from l3_route_agent.agent.neutron.refetch import Refetcher
from l3_route_agent.agent.neutron.routers.fip_namespace import FloatingNamespaces
from l3_route_agent.agent.neutron.rpc import Pull
from l3_route_agent.agent.reconcile.loop import NewLoop
from l3_route_agent.agent.status.router import RouterStatus
from l3_route_agent.agent.timers import Timers
from l3_route_agent.model.segments import NetworkSubnet
from l3_route_agent.ovs.ports import IntegrationBridge
from l3_route_agent.state import State


class RouterContext(NamedTuple):
    kernel_has_groups: bool
    state: State
    bridge: IntegrationBridge
    new_loop: NewLoop
    new_status: Callable[[str], RouterStatus]
    fip_namespaces: FloatingNamespaces
    get_subnets: Callable[[str], list[NetworkSubnet]]
    pull: Pull
    refetcher: Refetcher
    # How many full syncs have begun.
    count_syncs: Callable[[], int]
    keepalived_reloads: Timers
    news_workers: futures.Executor
    ha_rounds: HaRounds
    tunnels: TunnelRefresh
