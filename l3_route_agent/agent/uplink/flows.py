"""Keeps one gateway bridge's flows in step with the routers on this node."""

import time
from collections.abc import Mapping, Sequence

from oslo_log import log

from l3_route_agent.dataplane import entrypoints
from l3_route_agent.model.uplink import Pair
from l3_route_agent.ovs.uplink import Attachment
from l3_route_agent.plan import flows

LOG = log.getLogger(__name__)

# One renewal may be missed before the entry flow expires.
_RENEWAL_SECONDS = 3


class FlowKeeper:
    """A write that fails renews no entry flow, so outdated flows stop acting."""

    def __init__(self, pair: Pair) -> None:
        self._pair = pair
        self._physical_networks: set[str] = set()
        self._local_vlans_asked: set[int] | None = None
        self._inputs: object = None
        self._steering = flows.FlowPlan([], [])
        self._written: object = None
        self._count = 0
        self._renew_at = 0.0

    def keep(
        self,
        uplink_ports: Sequence[int],
        tenants: Sequence[flows.Tenant],
        attachments: Mapping[str, Attachment],
        close: Sequence[int],
    ) -> None:
        bridge = self._pair.bridge
        due = time.monotonic() >= self._renew_at
        incarnation = entrypoints.bridge_incarnation(bridge)
        self._learn_networks(attachments, due)
        inputs = tenants, attachments, close, self._physical_networks
        if inputs != self._inputs:
            vlans = {
                port_id: found.vlan
                for port_id, found in attachments.items()
                if found.physical_network in self._physical_networks
            }
            self._steering = flows.plan_steering(tenants, vlans, close)
            self._inputs = inputs
        wanted = incarnation, uplink_ports, self._steering
        if wanted == self._written and not due:
            return
        unchanged, self._written = wanted == self._written, None
        if not (
            unchanged and entrypoints.renew_flows(bridge, uplink_ports, self._count)
        ):
            if unchanged:
                LOG.warning("Some of our flows on %s are gone; restoring them", bridge)
            self._count = entrypoints.replace_flows(
                bridge, uplink_ports, self._steering
            )
        self._written = wanted
        self._renew_at = time.monotonic() + _RENEWAL_SECONDS

    def _learn_networks(self, attachments: Mapping[str, Attachment], due: bool) -> None:
        """Only the L2 agent's options map bridges to networks, but its flows tell."""
        asked = {found.local_vlan for found in attachments.values()}
        if asked == self._local_vlans_asked and (self._physical_networks or not due):
            return
        carried = set(
            entrypoints.read_local_vlans(self._pair.physical) if asked else ()
        )
        self._local_vlans_asked = asked
        # After a restart of ovs-vswitchd they are missing for a while.
        self._physical_networks = {
            found.physical_network
            for found in attachments.values()
            if found.local_vlan in carried
        } or self._physical_networks
