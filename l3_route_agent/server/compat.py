"""Every private name of Neutron's that the server side uses, and what it patches."""

from l3_route_agent import private_names
from l3_route_agent.private_names import Attribute, Method

_SCHEDULER = "neutron.scheduler.l3_agent_scheduler:L3Scheduler"

SYNC_ROUTERS = Method(
    "neutron.api.rpc.handlers.l3_rpc:L3RpcCallback", "sync_routers", "context"
)
CANDIDATES = Method(_SCHEDULER, "_get_candidates", "plugin context router")
SCHEDULE = Method(_SCHEDULER, "schedule", "plugin context router_id candidates")
BIND_ROUTER = Method(_SCHEDULER, "bind_router", "plugin context router_id agent_id")


def require(part: str, *members: Attribute) -> None:
    """Stops the server at start. Agents would withdraw the routes that it left out."""
    if found := list(private_names.mismatches(members)):
        raise RuntimeError(
            f"{part} does not fit this release of Neutron: {'; '.join(found)}. "
            "Install a release of l3-route-agent that supports it"
        )
