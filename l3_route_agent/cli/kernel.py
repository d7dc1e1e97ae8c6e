"""Reads a router from the kernel and OVS, in this process, and changes neither."""

import contextlib
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from l3_route_agent.cli.base import CommandError, require_root
from l3_route_agent.dataplane import observer
from l3_route_agent.model import names
from l3_route_agent.model.desired import Desired, rule_options
from l3_route_agent.model.kernel import BridgePort, Observed
from l3_route_agent.model.router import Router

_OVSDB_SECONDS = 5


def observe(desired: Desired) -> Observed | None:
    require_root("this enters the router's namespace")
    return observer.observe(
        names.namespace(desired.router.id),
        [port.device for port in desired.router.ports],
        list(desired.sysctls),
        rule_options(desired.settings),
        desired.settings.use_ipv6,
    )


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


def bridge_rows(conf: Any, only: Router | None = None) -> Mapping[str, BridgePort]:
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
