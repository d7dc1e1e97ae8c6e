"""The lock that Neutron's extensions take to change a router."""

from typing import Any

from oslo_concurrency import lockutils

from l3_route_agent.model import names

Busy = lockutils.AcquireLockFailedException


def router_lock(router_id: str, blocking: bool = True) -> Any:
    """It is not re-entrant. Without ``blocking``, entering it may raise Busy."""
    name = f"router-lock-ns-{names.namespace(router_id)}"
    return lockutils.lock(name, do_log=False, blocking=blocking)
