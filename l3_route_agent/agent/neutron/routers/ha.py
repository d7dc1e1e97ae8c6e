"""HA routers: keepalived keeps addresses and the gateway's routes, we the rest."""

import time
from typing import Any

from neutron.agent.l3 import ha_router
from neutron.agent.linux import utils
from neutron_lib import constants

from l3_route_agent.agent.neutron import compat, daemons
from l3_route_agent.agent.neutron.keepalived import Keepalived
from l3_route_agent.agent.neutron.routers.base import ReconciledRouter
from l3_route_agent.dataplane import entrypoints
from l3_route_agent.model import names, routes
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.kernel import Address, Route
from l3_route_agent.model.peers import Tunnels
from l3_route_agent.model.router import Problem
from l3_route_agent.plan.result import PassResult

# What keepalived lacks for this long, it is not about to add.
_SETTLING_SECONDS = 0.5
# For the monitor to tell the agent of a new role, beyond the agent's own wait.
_MONITOR_SECONDS = 1
# Longer than a reload leaves keepalived without its socket.
_DEAF_SECONDS = 1
_STATES = {False: "primary", True: "backup"}


class WithVrrp(ReconciledRouter):
    """It goes before Neutron's HaRouter, or a subclass, among a class's bases."""

    ha_state: str
    ha_priority: int
    ha_port: dict[str, Any] | None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # The agent reads the state even if no payload has been good yet.
        state_path = f"{self.agent_conf.ha_confs_path}/{self.router_id}/state"
        compat.HA_STATE_PATH.set(self, state_path)
        self._keepalived: Keepalived | None = None
        self._monitored = self._start_failed = False
        # The last pass's, once its NAT was in place.
        self._served: Desired | None = None
        self._present: frozenset[str] = frozenset()
        # New floating IPs whose NAT was refused. The router would answer for their VMs.
        self._withheld: frozenset[bytes] = frozenset()
        self._identity: tuple[str, int] | None = None
        # With since when.
        self._lacking: dict[Address | Route, float] = {}
        # What the last pass was told to put back.
        self._overdue: list[Address | Route] = []
        # When to tell the agent of a role that it has not heard of.
        self._tell_role_at: float | None = None
        self._runs_vrrp = False
        # When to restart a keepalived that does not listen on its port.
        self._restart_at: float | None = None
        self._member = self._context.ha_rounds.new_member(self)

    @property
    def dead_nexthops(self) -> tuple[bytes, ...]:
        return self._loops[self.ha_namespace].nexthops.dead

    @property
    def tunnels(self) -> Tunnels:
        return self._context.tunnels.progress(self.router_id)

    def inherit(self, dead_nexthops: tuple[bytes, ...]) -> None:
        self._loops[self.ha_namespace].nexthops.inherit(dead_nexthops)

    def note_handover(self, what: str) -> None:
        self._status.note_event("failover", what)

    def load_connections(self) -> None:
        """Neutron does it only after a failover. A packet may end a session by then."""
        if self.agent_conf.ha_conntrackd_enabled:
            path = self.conntrackd_manager.get_conffile_path()
            utils.execute(["conntrackd", "-C", path, "-c"], run_as_root=True)

    def resolve_tunnels(self) -> None:
        if (desired := self._served) and (vrrp := desired.router.vrrp):
            inner = list(filter(names.is_inner, desired.devices))
            entrypoints.broadcast(desired.namespace, inner, vrrp.port.mac)

    def has_priority(self, priority: int) -> bool:
        found = self._keepalived
        return bool(found and found.is_up_to_date and found.priority == priority)

    def hear(self, desired: Desired, result: PassResult) -> None:
        if desired.router.vrrp:
            inner = (p for p in desired.router.ports if names.is_inner(p.device))
            wired = (p for p in inner if p.enabled and p.device in result.working)
            # First, or a hello could say that the ports are wired and nothing awaited.
            self._context.tunnels.notice(self.router_id, wired)
            self._member.follow(desired, result, self._runs_vrrp)
            self._context.ha_rounds.join(self.router_id, self._member)
        super().hear(desired, result)

    def overdue(self, desired: Desired) -> list[Address | Route]:
        """keepalived never adds again what it believes is there, even on a reload."""
        keepalived, virtual = self._keepalived, desired.virtual
        if not virtual:
            return []
        self._overdue = []
        if not (self._lacking and keepalived and keepalived.is_up_to_date):
            return []
        wanted: list[Address | Route] = [*virtual.addresses]
        wanted += {*virtual.routes, *routes.direct_routes(desired.router).values()}
        now = time.monotonic()
        self._overdue = [
            e for e in wanted if now - self._lacking.get(e, now) >= _SETTLING_SECONDS
        ]
        return self._overdue

    def attend(
        self, desired: Desired, result: PassResult, confirmed: bool
    ) -> PassResult:
        result = super().attend(desired, result, confirmed)
        vrrp = desired.router.vrrp
        if vrrp is None:
            return result
        result = self._report_missed_role(result)
        before, self._lacking = self._lacking, {}
        if vrrp.port.device in result.lost:
            return result
        try:
            if self._identity not in (None, (vrrp.port.id, vrrp.number)):
                # The router left this node and came back, and we heard of neither.
                self._stop_vrrp()
            self._identity = vrrp.port.id, vrrp.number
            keepalived = self._run_daemons(desired, result)
            if self._stays_deaf(vrrp.port.device, result):
                cause = f"does not listen on {vrrp.port.device}, and is restarted"
                result = result.with_problem(
                    Problem("keepalived", cause), failing=False
                )
                self._stop_vrrp()
                keepalived = self._run_daemons(desired, result)
        except (RuntimeError, OSError) as error:
            return result.with_problem(Problem("keepalived", repr(error)), failing=True)
        if self._restart_at:
            self._runs_vrrp = False
            result = result.revisited_within(_DEAF_SECONDS)
        if not (keepalived and result.awaited and keepalived.active):
            return result
        now = time.monotonic()
        if keepalived.is_up_to_date:
            self._lacking = {each: before.get(each, now) for each in result.awaited}
        # Those that this pass was to put back, and could not, wait for the next.
        if result.problems and set(self._overdue).issuperset(result.awaited):
            return result
        return result.revisited_within(_SETTLING_SECONDS)

    def delete(self) -> None:
        super().delete()
        # A change of role may have started it again since the agent stopped it.
        daemons.stop_metadata_proxy(
            self.agent_conf, self.router_id, self.agent.process_monitor
        )

    # The agent calls that on a change of role.
    @compat.CONFIGURE_GATEWAY_IPV6.override
    def notice_role(self, *_args: Any, **_kwargs: Any) -> None:
        """A pass reads the new role from the kernel."""
        if loop := self._loops.get(self.ha_namespace):
            loop.revisit_at_once()

    def enable_radvd(self, *_args: Any, **_kwargs: Any) -> None:
        self.expect_role(standby=False)

    def disable_radvd(self, *_args: Any, **_kwargs: Any) -> None:
        self.expect_role(standby=True)

    def expect_role(self, standby: bool) -> None:
        if loop := self._loops.get(self.ha_namespace):
            loop.expect_role(standby)
        self.notice_role()

    def _stop_vrrp(self) -> None:
        self._context.ha_rounds.leave(self._member)
        self._context.tunnels.forget(self.router_id)
        if self._keepalived:
            self._keepalived.stop()
        self._keepalived, self._served, self._monitored = None, None, False
        self._runs_vrrp = False
        super()._stop_vrrp()

    def _run_daemons(self, desired: Desired, result: PassResult) -> Keepalived | None:
        """Returns keepalived, if it was given what is desired."""
        keepalived = self._keepalived or self._prepare_daemons(result)
        if not self._monitored:
            self.spawn_state_change_monitor(daemons.Patient(self.process_monitor))
            self._monitored = True
        if not result.translating or result.installed is None:
            # An address would answer before its NAT, or a route go before ours came.
            return None
        is_update, self._served = desired is not self._served, desired
        self._present = result.present
        self._withheld = result.refused_floating - {a.address for a in result.addresses}
        self._configure(desired)
        self.set_ha_port()
        # Started before its port is wired, it would hear no peer, and become active.
        wired = self.ha_port and self.ha_port["status"] == constants.PORT_STATUS_ACTIVE
        if wired and (is_update or result.reset_devices or self._start_failed):
            self._start_failed = True
            if self.agent_conf.ha_conntrackd_enabled:
                self.enable_conntrackd()
            keepalived.keep_running()
            self._start_failed = False
        self._runs_vrrp = not self._start_failed and (bool(wired) or keepalived.active)
        return keepalived

    def _stays_deaf(self, device: str, result: PassResult) -> bool:
        """keepalived and conntrackd never take to a device that was made anew.

        That node could not become active again.
        """
        due, self._restart_at, now = self._restart_at, None, time.monotonic()
        keepalived, could_hear = (
            self._keepalived,
            result.standby and device in result.working,
        )
        if device in result.vrrp_listeners or not (
            could_hear and keepalived and keepalived.active
        ):
            return False
        if due and now >= due and not keepalived.is_starting:
            return True
        self._restart_at = due or now + _DEAF_SECONDS
        return False

    def _prepare_daemons(self, result: PassResult) -> Keepalived:
        self.ha_port = None
        self.set_ha_port()
        compat.INIT_CONNTRACKD(self, self.process_monitor)
        compat.INIT_KEEPALIVED(self, self.process_monitor)
        # A distributed router's radvd is in another namespace, and always runs.
        advertises = self.ha_namespace == self.ns_name
        self._keepalived = Keepalived(
            self.keepalived_manager,
            compat.VRRP_INSTANCE(self),
            self._context.keepalived_reloads,
            self._advertising.start_line() if advertises else "",
        )
        state = _STATES[bool(result.standby)]
        if self.ha_state in _STATES.values() and self.ha_state != state:
            # After a reboot, or a failover that the monitor did not live to see.
            self.ha_state = state
            self.agent.enqueue_state_change(self.router_id, state)
        return self._keepalived

    def _report_missed_role(self, result: PassResult) -> PassResult:
        """Neutron 29's monitor dies if it finds no agent, and misses the next change.

        The server would leave the router's ports bound to the former active node.
        """
        state, now = _STATES[bool(result.standby)], time.monotonic()
        due, self._tell_role_at = self._tell_role_at, None
        known = self.ha_state if self.ha_state in _STATES.values() else _STATES[True]
        if known == state:
            return result
        if due is not None and now >= due:
            self.agent.enqueue_state_change(self.router_id, state)
        if due is None or now >= due:
            due = now + self.agent_conf.ha_vrrp_advert_int + _MONITOR_SECONDS
        self._tell_role_at = due
        return result.revisited_within(due - now)

    def _configure(self, desired: Desired) -> None:
        assert self._keepalived and desired.virtual
        addresses = desired.virtual.addresses
        allowed = (each for each in addresses if each.address not in self._withheld)
        # keepalived exits if it is told of a device that does not exist.
        self._keepalived.configure(
            (each for each in allowed if each.device in self._present),
            (r for r in desired.virtual.routes if r.legs[0].device in self._present),
            self._member.priority,
        )


class HaRouter(WithVrrp, ha_router.HaRouter):
    pass
