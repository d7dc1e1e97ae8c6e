"""Has the agent remove a router in the cases that its own code does not foresee."""

from typing import Any

from l3_route_agent.agent.neutron import compat, daemons
from l3_route_agent.agent.reconcile import plugging
from l3_route_agent.agent.reconcile.loop import Owner
from l3_route_agent.state import State


def rebuild(agent: Any, payload: dict[str, Any], state: State) -> None:
    """For a router that has changed its kind, or lost its namespace.

    Its daemons and the other extensions' state are of no use then, so it starts over.
    """
    router_id = payload["id"]
    paused = router_id in state.paused
    if not compat.REMOVE_ROUTER(agent, router_id):
        raise RuntimeError(f"cannot remove what router {router_id} was before")
    try:
        compat.ADD_ROUTER(agent, payload)
    finally:
        if paused:
            state.paused.add(router_id)


def before_removal(_resource: str, _event: str, agent: Any, payload: Any) -> None:
    """Neutron would signal the metadata proxy from a namespace that has no name.

    The proxy would live on, and keep that namespace alive.
    """
    router = payload.latest_state
    is_ours = isinstance(router, Owner)
    if is_ours and not plugging.namespace_exists(router.ns_name):
        daemons.stop_metadata_proxy(agent.conf, router.router_id, agent.process_monitor)
