"""HA routers: keepalived keeps addresses and the gateway's routes, we the rest."""

import time
from typing import Any

from neutron.agent.l3 import ha_router
from neutron_lib import constants

from l3_route_agent.agent import daemons
from l3_route_agent.agent.keepalived import Keepalived
from l3_route_agent.agent.outcome import Outcome
from l3_route_agent.agent.router import ReconciledRouter
from l3_route_agent.model import ip
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.kernel import Address, Route
from l3_route_agent.model.router import Problem

# What keepalived lacks for this long, it is not about to add.
_SETTLING_SECONDS = 0.5
_STATES = {False: "primary", True: "backup"}


class WithVrrp(ReconciledRouter):
    """It goes before Neutron's HaRouter, or a subclass, among a class's bases."""

    ha_state: str
    ha_port: dict[str, Any] | None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # The agent reads the state even if no payload has been good yet.
        self._ha_state_path = f"{self.agent_conf.ha_confs_path}/{self.router_id}/state"
        self._keepalived: Keepalived | None = None
        self._monitored = self._start_failed = False
        # The last pass's, once its NAT was in place.
        self._served: Desired | None = None
        self._present: frozenset[str] = frozenset()
        self._identity: tuple[str, int] | None = None
        self._withdrawn: set[bytes] = set()
        # With since when.
        self._lacking: dict[Address | Route, float] = {}
        _overhear_monitors(self.agent)

    def attend(self, desired: Desired, outcome: Outcome, confirmed: bool) -> None:
        super().attend(desired, outcome, confirmed)
        vrrp = desired.router.vrrp
        if vrrp is None or vrrp.port.device in outcome.lost:
            return
        try:
            if self._identity not in (None, (vrrp.port.id, vrrp.number)):
                # The router left this node and came back, and we heard of neither.
                self._stop_vrrp()
            self._identity = vrrp.port.id, vrrp.number
            self._run_daemons(desired, outcome)
        except (RuntimeError, OSError) as error:
            outcome.problems.append(Problem("keepalived", repr(error)))
            outcome.incomplete = True

    def delete(self) -> None:
        super().delete()
        # A change of role may have started it again since the agent stopped it.
        daemons.stop_metadata_proxy(
            self.agent_conf, self.router_id, self.agent.process_monitor
        )

    def notice_role(self, *_args: Any, **_kwargs: Any) -> None:
        """A pass reads the new role from the kernel."""
        self._node.watcher.revisit_at_once(self.ha_namespace)

    # What the agent calls on a change of role.
    enable_radvd = disable_radvd = _configure_ipv6_params_on_gw = notice_role

    def hear_monitor(self, state: str) -> None:
        if state == "primary" and (upkeep := self._upkeeps.get(self.ha_namespace)):
            upkeep.expect_promotion()
        self.notice_role()

    def get_router_cidrs(self, device: Any) -> set[str]:
        """Port forwarding calls this and the next four, with the namespace's lock."""
        lent = self._upkeeps[self.ha_namespace].reconciler.loans.addresses
        return {f"{ip.show(address)}/32" for address in lent}

    def add_floating_ip(
        self, fip: dict[str, Any], interface_name: str, device: Any
    ) -> str:
        self._add_vip(fip["floating_ip_address"], interface_name)
        return str(constants.FLOATINGIP_STATUS_ACTIVE)

    def _add_vip(self, ip_cidr: str, interface: str, scope: Any = None) -> None:
        address = ip.parse_prefix(ip_cidr).network
        self._withdrawn.discard(address)
        self._upkeeps[self.ha_namespace].reconciler.loans.lend(address)

    def _remove_vip(self, ip_cidr: str) -> None:
        address = ip.parse_prefix(ip_cidr).network
        self._withdrawn.add(address)
        self._upkeeps[self.ha_namespace].reconciler.loans.end(address)

    def enable_keepalived(self) -> None:
        if self._served:
            self._configure(self._served)

    def _stop_vrrp(self) -> None:
        if self._keepalived:
            self._keepalived.stop()
        self._keepalived, self._served, self._monitored = None, None, False
        super()._stop_vrrp()

    def _run_daemons(self, desired: Desired, outcome: Outcome) -> None:
        keepalived = self._keepalived or self._prepare_daemons(outcome)
        if not self._monitored:
            self.spawn_state_change_monitor(self.process_monitor)
            self._monitored = True
        if not outcome.translating or outcome.installed is None:
            # An address would answer before its NAT, or a route go before ours came.
            return
        is_update, self._served = desired is not self._served, desired
        self._present = outcome.present
        self._configure(desired)
        self.set_ha_port()
        # Started before its port is wired, it would hear no peer, and become active.
        wired = self.ha_port and self.ha_port["status"] == constants.PORT_STATUS_ACTIVE
        if wired and (is_update or outcome.reset_devices or self._start_failed):
            self._start_failed = True
            if self.agent_conf.ha_conntrackd_enabled:
                self.enable_conntrackd()
            keepalived.keep_running()
            self._start_failed = False
        self._mend(keepalived, desired, outcome)

    def _prepare_daemons(self, outcome: Outcome) -> Keepalived:
        self.ha_port = None
        self.set_ha_port()
        self._init_conntrackd_manager(self.process_monitor)
        self._init_keepalived_manager(self.process_monitor)
        self._keepalived = Keepalived(
            self.keepalived_manager, self._get_keepalived_instance(), self._node.reloads
        )
        state = _STATES[bool(outcome.standby)]
        if self.ha_state in _STATES.values() and self.ha_state != state:
            # After a reboot, or a failover that the monitor did not live to see.
            self.ha_state = state
            self.agent.enqueue_state_change(self.router_id, state)
        return self._keepalived

    def _configure(self, desired: Desired) -> None:
        assert self._keepalived and desired.virtual
        addresses, gateway = list(desired.virtual.addresses), desired.router.gateway
        listed = desired.router.port_forwarding_addresses
        self._withdrawn &= listed
        if gateway:
            lent = self._upkeeps[desired.namespace].reconciler.loans.addresses
            forwarded = sorted((listed - self._withdrawn) | lent)
            addresses += (Address(gateway.device, each, 32) for each in forwarded)
        # keepalived exits if it is told of a device that does not exist.
        self._keepalived.configure(
            (each for each in addresses if each.device in self._present),
            (r for r in desired.virtual.routes if r.legs[0].device in self._present),
        )

    def _mend(self, keepalived: Keepalived, desired: Desired, outcome: Outcome) -> None:
        """keepalived never adds again what it believes is there, even on a reload."""
        before, self._lacking = self._lacking, {}
        if not outcome.awaited:
            return
        now = time.monotonic()
        if keepalived.is_up_to_date:
            self._lacking = {each: before.get(each, now) for each in outcome.awaited}
        lost = [
            each for each, at in self._lacking.items() if now - at >= _SETTLING_SECONDS
        ]
        self._upkeeps[desired.namespace].reconciler.put_back(desired, lost, outcome)
        if len(lost) < len(outcome.awaited) and keepalived.active:
            outcome.revisit_after = _SETTLING_SECONDS


def _overhear_monitors(agent: Any) -> None:
    """IPv6 forwarding waits for a pass, and the agent holds the news back a while."""
    if "enqueue_state_change" in vars(agent):
        return
    enqueue = agent.enqueue_state_change

    def overhear(router_id: str, state: str) -> None:
        if isinstance(router := agent.router_info.get(router_id), WithVrrp):
            router.hear_monitor(state)
        enqueue(router_id, state)

    agent.enqueue_state_change = overhear


class HaRouter(WithVrrp, ha_router.HaRouter):
    pass
