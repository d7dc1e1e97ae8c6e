"""One router's nexthops: their health, their ports, and the record of its routes."""

import threading
from collections.abc import Callable, Mapping
from typing import Any

from oslo_log import log

from l3_route_agent.agent.node import Node
from l3_route_agent.agent.resolver import Key
from l3_route_agent.model import ip, names
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.health import Health
from l3_route_agent.model.kernel import Leg
from l3_route_agent.model.nexthops import NeutronPort, Resolution
from l3_route_agent.model.route_states import Installed, RouteState, route_states
from l3_route_agent.model.router import Port, Router
from l3_route_agent.plan.groups import HealthOf

LOG = log.getLogger(__name__)

# Several changes in a row cost one write, and none of it delays an update.
_RECORD_DELAY_SECONDS = 0.2


class NexthopCare:
    def __init__(self, node: Node, router_id: str, steer: Callable[[], object]) -> None:
        self._node = node
        self._router_id = router_id
        self._namespace = names.namespace(router_id)
        self._steer = steer
        self._lock = threading.Lock()
        self._latest: tuple[Router, Installed] | None = None
        self._recorded: object = None
        self._record_due = False

    def current_health(self) -> HealthOf:
        health = self._node.prober.health(self._namespace)
        return lambda leg: health.get(leg, Health.UNPROBED)

    def follow(self, desired: Desired) -> None:
        """Call before the pass, so that a new leg is not taken for an unprobed one."""
        ports = {port.device: port for port in desired.router.ports}
        legs = desired.selection.legs.values()
        sources = {
            leg: source
            for leg in legs
            if (source := _probe_source(ports[leg.device], leg))
        }
        self._node.prober.watch(self._namespace, sources, self._health_changed)
        keys = frozenset(_key(ports[leg.device], leg) for leg in legs)
        self._node.resolver.watch(self._router_id, keys, self._record_soon)

    def note(self, router: Router, installed: Installed) -> None:
        self._latest = router, installed
        self._record_soon()

    def abandon(self) -> None:
        self._node.prober.watch(self._namespace, {}, self._health_changed)
        self._node.resolver.watch(self._router_id, frozenset(), self._record_soon)
        with self._lock:
            self._latest = self._recorded = None
            self._node.state.forget(self._router_id)

    def _health_changed(self, changes: Mapping[Leg, Health]) -> None:
        try:
            self._steer()
        except Exception as error:
            # The pass that follows tries again, and reports a lasting fault in full.
            LOG.warning(
                "Router %s: cannot fail over at once: %r", self._router_id, error
            )
        self._node.watcher.revisit_at_once(self._namespace)
        self._record_soon()
        for leg, health in changes.items():
            report = LOG.warning if health is Health.DOWN else LOG.info
            report(
                "Router %s: nexthop %s is %s",
                self._router_id,
                ip.show(leg.gateway),
                health,
            )

    def _record_soon(self) -> None:
        if not self._record_due:
            self._record_due = True
            self._node.recorder.call_later(_RECORD_DELAY_SECONDS, self._record)

    def _record(self) -> None:
        self._record_due = False
        if (latest := self._latest) is None:
            return
        router, installed = latest
        ports = {port.device: port for port in router.ports}
        health = self._node.prober.health(self._namespace)
        behind = {
            leg: self._node.resolver.resolution(_key(ports[leg.device], leg))
            for leg in installed.selection.legs.values()
        }
        facts = router, installed, health, behind
        if facts == self._recorded:
            return
        described = {
            leg: _describe_nexthop(ports[leg.device], found)
            for leg, found in behind.items()
        }
        rows = [
            _describe_route(state)
            | (described[state.leg] if state.leg else _NO_NEXTHOP)
            for state in route_states(router, installed, health)
        ]
        with self._lock:
            if self._latest is not None:
                self._node.state.records.write(self._router_id, {"routes": rows})
                self._recorded = facts


def _key(port: Port, leg: Leg) -> Key:
    return port.network_id or "", leg.gateway


def _probe_source(port: Port, leg: Leg) -> bytes | None:
    """The port's address on the nexthop's subnet, or else any of that family."""
    own = [fixed for fixed in port.fixed_ips if len(fixed.address) == len(leg.gateway)]
    near = [fixed for fixed in own if ip.contains(ip.prefix_of(*fixed), leg.gateway)]
    return (near or own)[0].address if own else None


def _describe_route(state: RouteState) -> dict[str, Any]:
    return {
        "destination": state.destination,
        "nexthop": state.nexthop,
        "state": state.state,
        "reason": state.reason,
        "share": round(state.share, 3),
    }


def _describe_nexthop(port: Port, found: Resolution) -> dict[str, Any]:
    return {
        "router_port": port.id,
        "device": port.device,
        "behind": found.kind,
        "nexthop_port": found.port and _describe_port(found.port),
        "holders": list(map(_describe_port, found.holders)),
    }


_NO_NEXTHOP: dict[str, Any] = dict.fromkeys(
    ("router_port", "device", "behind", "nexthop_port")
) | {"holders": []}


def _describe_port(port: NeutronPort) -> dict[str, str]:
    fields = ("id", "device_id", "device_owner", "status", "host")
    return {name: getattr(port, name) for name in fields}
