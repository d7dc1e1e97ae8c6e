"""Reads a router from the kernel and OVS, in this process, and changes neither."""

import contextlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from l3_route_agent.cli.base import CommandError, require_root
from l3_route_agent.dataplane import observer
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.kernel import BridgePort, Observed

_OVSDB_SECONDS = 5


def observe(desired: Desired) -> Observed | None:
    require_root("this enters the router's namespace")
    return observer.observe(desired.namespace, desired.survey)


@contextlib.contextmanager
def without_eventlet() -> Iterator[None]:
    """OVS's library loads it if it can, which doubles the time to start."""
    modules: dict[str, Any] = sys.modules
    hidden = modules.setdefault("eventlet", None) is None
    try:
        yield
    finally:
        if hidden:
            del modules["eventlet"]


def bridge_rows(conf: Any, only: Sequence[Desired] = ()) -> Mapping[str, BridgePort]:
    with without_eventlet():
        from l3_route_agent.ovs.database import Endpoint
        from l3_route_agent.ovs.ports import IntegrationBridge

    ovs = conf.OVS
    bridge = IntegrationBridge(
        ovs.integration_bridge, Endpoint.of(ovs, _OVSDB_SECONDS), only
    )
    try:
        return bridge.rows()
    except Exception as error:
        # ovsdbapp raises a bare Exception when it cannot connect.
        raise CommandError(
            f"cannot read {ovs.integration_bridge} at {ovs.ovsdb_connection} "
            f"({error}); check that OVS and the L2 agent run, and the [ovs] options"
        ) from error
    finally:
        bridge.close()
