"""Builds and keeps the gateway bridges that the options name, off the update path."""

import socket
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from oslo_log import log

from l3_route_agent import options
from l3_route_agent.agent.neutron import drivers
from l3_route_agent.agent.neutron.routers.base import ReconciledRouter
from l3_route_agent.agent.timers import Timers
from l3_route_agent.agent.uplink.flows import FlowKeeper
from l3_route_agent.dataplane import entrypoints
from l3_route_agent.model.router import Port
from l3_route_agent.model.uplink import Device, Pair, Switch
from l3_route_agent.ovs.database import Endpoint
from l3_route_agent.ovs.uplink import Attachment, GatewayBridges
from l3_route_agent.plan import uplink
from l3_route_agent.plan.flows import Tenant

LOG = log.getLogger(__name__)

# Changes within one round, of however many routers, go out as one bundle.
_ROUND_SECONDS = 0.5
_ROUNDS_BETWEEN_RETRIES = 10


class GatewayKeeper:
    def __init__(
        self,
        conf: Any,
        pairs: Sequence[Pair],
        routers: Mapping[str, Any],
        synced: Callable[[], bool],
    ) -> None:
        """``routers`` is the agent's own mapping."""
        self._bridges = GatewayBridges(Endpoint.of(conf.OVS, conf.OVS.ovsdb_timeout))
        self._datapath = conf.OVS.datapath_type
        self._filters = conf[options.GROUP].gateway_filter_requests
        self._routers = routers
        self._synced = synced
        self._keepers = {pair: FlowKeeper(pair) for pair in pairs}
        self._seen: object = None
        self._switch = Switch({}, {})
        self._attachments: dict[str, Attachment] = {}
        # What each pair looked like when it was last found complete.
        self._complete: dict[Pair, object] = {}
        self._lacking_qos: dict[Pair, object] = {}
        self._complaints: dict[object, str] = {}
        self._rounds = 0
        self._timers = Timers("Keeping gateway bridges")
        self._timers.call_later(0, self._round)

    def stop(self) -> None:
        self._timers.stop()
        self._bridges.close()

    def _round(self) -> None:
        try:
            self._attempt("OVSDB", self._keep_all)
        finally:
            self._rounds += 1
            self._timers.call_later(_ROUND_SECONDS, self._round)

    def _keep_all(self) -> None:
        if self._seen is None and "OVSDB" in self._complaints:
            self._open_ovsdb()
        routers = list(self._routers.values())
        known = [
            found
            for each in routers
            if isinstance(each, ReconciledRouter) and (found := each.tenants())
        ]
        tenants = [tenant for found in known for tenant in found]
        close = self._versions_to_close(routers, all_known=len(known) == len(routers))
        if (seen := (self._bridges.version, tenants)) != self._seen:
            self._switch = self._bridges.read()
            self._attachments = self._bridges.attachments(_external_ports(tenants))
            self._seen = seen
        for pair in self._keepers:
            self._attempt(f"the bridge for {pair}", self._build, pair)
            self._attempt(f"the flows for {pair}", self._steer, pair, tenants, close)
            self._attempt(f"the queues for {pair}", self._keep_qos, pair)

    def _open_ovsdb(self) -> None:
        """A new node's does not listen on TCP until some Neutron agent asks it to."""
        uri, timeout, _ = self._bridges.endpoint
        if uri.startswith("tcp:"):
            drivers.open_ovsdb(uri, timeout)

    def _versions_to_close(self, routers: Sequence[Any], all_known: bool) -> list[int]:
        """Only while we know every address that a router here answers for."""
        if not (self._filters and all_known and self._synced()):
            return []
        proxies = any(each.router.get("enable_ndp_proxy") for each in routers)
        return [4] if proxies else [4, 6]

    def _build(self, pair: Pair) -> None:
        looks = uplink.read_wiring(pair, self._switch, self._datapath), _index(pair)
        if looks == self._complete.get(pair):
            return
        devices = {name: Device(*d) for name, d in entrypoints.read_devices().items()}
        move = uplink.plan_repair(pair, self._bridges.read(), devices, self._datapath)
        if steps := list(uplink.describe(move, devices)):
            self._bridges.wire(pair, move.after.wiring)
            LOG.info("Gateway %s, done: %s", pair, "; ".join(steps))
        entrypoints.ready_uplink(pair.uplink)
        self._complete[pair] = move.after.wiring, looks[1]

    def _has_uplink(self, pair: Pair) -> bool:
        bridge = self._switch.bridges.get(pair.bridge)
        uplink = self._switch.ports.get(pair.uplink)
        return bool(
            bridge and bridge.pair == pair and uplink and uplink.bridge == pair.bridge
        )

    def _steer(self, pair: Pair, tenants: list[Tenant], close: list[int]) -> None:
        if self._has_uplink(pair):
            ports = self._bridges.uplink_ports(pair)
            self._keepers[pair].keep(ports, tenants, self._attachments, close)

    def _keep_qos(self, pair: Pair) -> None:
        """Only at a second look: the L2 agent takes queues off to delete them."""
        lacking = self._has_uplink(pair) and self._bridges.lacking_qos(pair)
        if lacking and lacking == self._lacking_qos.get(pair):
            self._bridges.set_qos(pair, lacking)
        self._lacking_qos[pair] = lacking

    def _attempt(self, subject: str, step: Callable[..., None], *given: Any) -> None:
        """Logs a lasting fault once, and tries again at a slower pace."""
        # Flows must be back at once when ovs-vswitchd is.
        resting = step != self._steer and self._rounds % _ROUNDS_BETWEEN_RETRIES
        if subject in self._complaints and resting:
            return
        try:
            step(*given)
        except Exception as error:
            if self._complaints.get(subject) != str(error):
                LOG.error("Gateway: cannot keep %s: %s", subject, error)
            self._complaints[subject] = str(error)
        else:
            self._complaints.pop(subject, None)


def _external_ports(tenants: Sequence[Tenant]) -> Iterable[Port]:
    """A router may also have an ordinary interface on an external network."""
    external = {port.network_id for r, *_ in tenants for port in r.gateways}
    return (p for r, *_ in tenants for p in r.ports if p.network_id in external)


def _index(pair: Pair) -> int | None:
    """A device that was made anew is down, and must be readied again."""
    try:
        return socket.if_nametoindex(pair.uplink)
    except OSError:
        return None
