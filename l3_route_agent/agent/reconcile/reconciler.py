"""One pass over one namespace: read the kernel, plan, and apply the difference."""

import contextlib
from collections.abc import Callable, Iterable, Sequence

from l3_route_agent.agent.nexthops.failover import Failover
from l3_route_agent.agent.reconcile import batches, plugging
from l3_route_agent.agent.reconcile.announcements import Announcements
from l3_route_agent.agent.reconcile.connections import Connections
from l3_route_agent.agent.reconcile.forwarded_aliases import ForwardedAliases
from l3_route_agent.agent.reconcile.policy_routing import PolicyRouting
from l3_route_agent.agent.reconcile.routing import Routing
from l3_route_agent.agent.result import Outcome
from l3_route_agent.agent.timers import Timers
from l3_route_agent.dataplane import client, entrypoints
from l3_route_agent.dataplane.namespaces import NamespaceMissing
from l3_route_agent.dataplane.programs import ProgramError
from l3_route_agent.model import names, status
from l3_route_agent.model.desired import (
    FIVE_TUPLE_HASH,
    HASH_POLICY_SYSCTLS,
    Desired,
)
from l3_route_agent.model.kernel import Address, Observed, Route
from l3_route_agent.model.nat import Set
from l3_route_agent.model.payload import floating_ip_subject
from l3_route_agent.model.router import Problem
from l3_route_agent.ovs.database import BridgeError
from l3_route_agent.ovs.ports import IntegrationBridge
from l3_route_agent.plan import (
    addresses,
    conntrack,
    nat,
    owners,
    policy,
    ports,
    sysctls,
)
from l3_route_agent.plan.routes import RouteChange

# Each needs another election, so more are not to be expected.
_PASSES_AMID_FAILOVERS = 3


class _RoleChanged(Exception):
    """What was planned for one role would harm the other."""


class Reconciler:
    """Remembers only what the kernel cannot tell, such as work that a failed pass left.

    The caller holds the namespace's lock.
    """

    def __init__(
        self,
        namespace: str,
        bridge: IntegrationBridge,
        arm: Callable[[], bool],
        nexthops: Failover,
        sweeps: Timers,
    ) -> None:
        """``arm`` makes iptables set our gates, or returns False if it is too soon."""
        self._namespace = namespace
        self._bridge = bridge
        self._arm = arm
        self._nexthops = nexthops
        self.created_namespace = False
        # It was found working as part of another kind of router.
        self.had_another_kind = False
        self.routing = Routing(namespace, nexthops.current_health)
        self._policy = PolicyRouting(namespace, nexthops.current_health)
        # Devices that were reset since the other extensions were last told.
        self.reset_devices: set[str] = set()
        self.forwarded_aliases = ForwardedAliases()
        self._removed_aliases = False
        self._hash_policy: dict[str, int] | None = None
        self._sysctls: dict[str, int] = {}
        self.connections = Connections(namespace, self.routing.steering, sweeps)
        self._announcements = Announcements()

    def convert(self) -> None:
        """Gives up what was kept at takeover so that no flow would move."""
        self.routing.convert()
        if self._hash_policy:
            self._hash_policy = dict.fromkeys(self._hash_policy, FIVE_TUPLE_HASH)

    def sysctls_hold(self) -> bool:
        """Whether they are as the last pass left them."""
        return entrypoints.sysctls_hold(self._namespace, self._sysctls)

    def reconcile(self, desired: Desired, confirmed: bool) -> Outcome:
        """Plugs or raises a port only if the server has just ``confirmed`` the router.

        Raises NamespaceMissing if a namespace that we had seen is gone.
        """
        for _ in range(_PASSES_AMID_FAILOVERS - 1):
            with contextlib.suppress(_RoleChanged):
                return self._reconcile(desired, confirmed)
        return self._reconcile(desired, confirmed)

    def _reconcile(self, desired: Desired, confirmed: bool) -> Outcome:
        outcome = Outcome(steered_before=self.routing.steering.writes)
        with outcome.phase("read"):
            whole = self._start(desired, confirmed, outcome)
        desired = owners.in_role(desired, whole)
        self.connections.note_start(whole)
        outcome.standby = desired.standby
        outcome.role_changed = desired.standby != self._nexthops.standby
        self._nexthops.take_role(desired.standby)
        outcome.addresses = whole.addresses
        outcome.awaited = owners.awaited(desired, whole)
        observed = owners.own_part(desired, whole)
        if desired.standby:
            desired, observed = self._silence(desired, observed, outcome)
        with outcome.phase("ports"):
            observed = self._prepare(desired, observed, confirmed, outcome)
            self._write_sysctls(desired, observed, outcome)
            if desired.standby and desired.settings.use_ipv6:
                self._confirm_role(desired)
                entrypoints.forget_learned(self._namespace)
        rows = self._bridge.rows()
        lost = ports.lost_devices(desired, observed, rows)
        # A joint is the qrouter namespace's to restore.
        outcome.lost = frozenset(
            d for d in lost if not (desired.is_shared and names.is_joint(d))
        )
        outcome.wired = ports.wired_devices(observed, rows) - (lost - outcome.lost)
        outcome.present = frozenset(observed.links)
        outcome.iptables_digest = observed.iptables_digest
        feasible = desired.hindered(lost, {})

        with outcome.phase("nat"):
            table_holds = self._translate(desired, observed, outcome)
        # A new router must not forward before it has its firewall, scopes and SNAT.
        if outcome.translating or observed.addresses or not self.created_namespace:
            self._add_addresses(desired, feasible.addresses, observed, outcome)
            with outcome.phase("routes"):
                self.routing.converge(
                    desired, lost, observed, lambda: self._observe(desired), outcome
                )
                self._policy.converge(feasible, observed, outcome)
            self._announcements.add_proxied(feasible, observed)
        self.connections.note_routes(desired, outcome)
        if table_holds and outcome.translating:
            self.connections.sweep(desired, outcome)
        if outcome.translating:
            # Until its NAT is there and old connections are gone, an alias would have
            # the router answer for the VM.
            unmapped = outcome.refused_floating
            mapped = (a for a in feasible.aliases if a.address not in unmapped)
            self._add_addresses(desired, mapped, observed, outcome)

        # Last, because a device takes its multipath routes with it.
        with outcome.phase("ports"):
            self._unplug(desired, observed, outcome)
        if desired.standby and outcome.written:
            self._confirm_role(desired)
        self._conclude(feasible, outcome)
        return outcome

    def put_back(
        self, desired: Desired, lost: Sequence[Address | Route], outcome: Outcome
    ) -> None:
        """What keepalived added, and somebody else removed."""
        if not lost or self._is_standby(desired):
            return
        missing = [each for each in lost if isinstance(each, Address)]
        self._install_addresses(desired, missing, outcome)
        changes = [RouteChange(True, r) for r in lost if isinstance(r, Route)]
        batches.write(entrypoints.change_routes, self._namespace, changes, outcome)
        if self._is_standby(desired):
            # Until the next pass, two nodes would answer for them.
            self._change_addresses(False, missing)

    def _is_standby(self, desired: Desired) -> bool:
        return owners.is_standby(desired, client.addresses(self._namespace))

    def _confirm_role(self, desired: Desired) -> None:
        """keepalived may change it at any moment, even amid a reading of the kernel."""
        if desired.virtual and self._is_standby(desired) != desired.standby:
            raise _RoleChanged("the HA role keeps changing")

    def _observe(self, desired: Desired) -> Observed:
        whole = self._observe_whole(desired)
        if owners.is_standby(desired, whole.addresses) != desired.standby:
            raise _RoleChanged("the HA role keeps changing")
        return owners.own_part(desired, whole)

    def _observe_whole(self, desired: Desired) -> Observed:
        observed = client.survey(self._namespace, desired.survey)
        if observed is None:
            raise NamespaceMissing(f"{self._namespace} does not exist")
        return observed

    def _start(self, desired: Desired, confirmed: bool, outcome: Outcome) -> Observed:
        if self._hash_policy is not None:
            observed = self._observe_whole(desired)
        else:
            found = client.survey(self._namespace, desired.survey)
            if found is None and confirmed:
                entrypoints.create_namespace(self._namespace)
                self.created_namespace = True
            observed = found or self._observe_whole(desired)
            if observed.armed and not observed.rules_intact:
                self.had_another_kind = self._has_rules_of_another_kind(desired)
            if found and policy.may_have_been_distributed(desired, observed):
                self._forget_distributed_neighbours(desired, outcome)
            # Whatever it is, it stays: a change would move live flows.
            self._hash_policy = {
                name: value
                for name, value in observed.sysctls.items()
                if name in HASH_POLICY_SYSCTLS
            }
            self.connections.doubt_all(desired)
        return observed

    def _has_rules_of_another_kind(self, desired: Desired) -> bool:
        surveys = (desired.survey._replace(rule_options=o) for o in desired.other_kinds)
        found = (client.survey(self._namespace, each) for each in surveys)
        return any(each and each.rules_intact for each in found)

    def _forget_distributed_neighbours(
        self, desired: Desired, outcome: Outcome
    ) -> None:
        found = client.survey(self._namespace, desired.survey._replace(policy=True))
        changes = policy.plan_former_neighbours(desired.router, found) if found else []
        batches.write(entrypoints.change_neighbours, self._namespace, changes, outcome)

    def _silence(
        self, desired: Desired, observed: Observed, outcome: Outcome
    ) -> tuple[Desired, Observed]:
        """Comes first on a standby, which has routes and forwards IPv6."""
        if observed.rules_intact:
            return desired, observed
        # A device that forwards IPv6 says so, and only our table holds that back.
        if not self._translate(desired, observed, outcome):
            desired = desired.without_ipv6_forwarding()
        return desired, self._observe(desired)

    def _prepare(
        self, desired: Desired, observed: Observed, confirmed: bool, outcome: Outcome
    ) -> Observed:
        """The steps that make the kernel drop other objects: it is read again after."""
        stale = addresses.stale_addresses(
            desired, observed, self.forwarded_aliases.kept(observed)
        )
        rows = self._bridge.rows()
        lost = ports.lost_devices(desired, observed, rows)
        leave_alone = frozenset() if confirmed else lost
        steps = ports.plan_plugging(desired, observed, rows, leave_alone)

        guards = self.routing.close_pending(desired, observed, outcome)
        withdrawn = self._policy.withdraw(desired, observed, outcome)
        self._removed_aliases |= withdrawn
        if stale and desired.elements and not desired.standby:
            self.connections.doubt(conntrack.sweep_for_removal(stale))
        if stale:
            self._confirm_role(desired)
            refused = self._change_addresses(False, stale)
            outcome.problems += (Problem(f"stray {a}", refused[a]) for a in refused)
            outcome.written += (f"stray {a}" for a in batches.accepted(stale, refused))
            self._removed_aliases |= any(entry.length == 32 for entry in stale)
        if steps:
            if desired.virtual:
                # A standby's new port must come up silent.
                self._write_sysctls(desired, observed, outcome)
            self._plug(desired, steps, outcome)
        changed = guards or withdrawn or stale or steps
        outcome.rerouted |= bool(changed)
        return self._observe(desired) if changed else observed

    def _plug(self, desired: Desired, steps: ports.Plugging, outcome: Outcome) -> None:
        touched = {setting.name for setting in steps.configure}
        touched.update(joint.device for joint, _ in steps.join)
        self.reset_devices |= steps.reset
        self._announcements.add_devices(desired, steps.reset)
        try:
            failures = plugging.plug(
                self._namespace, self._bridge, steps, desired.settings
            )
        except BridgeError as error:
            # The ports that exist still get their update.
            outcome.incomplete = True
            failures = dict.fromkeys(touched or {"labels"}, str(error))
        outcome.problems += (Problem(f"port {n}", why) for n, why in failures.items())
        outcome.reset_devices = frozenset(steps.reset.difference(failures))
        outcome.written += (f"port {name}" for name in touched.difference(failures))

    def _unplug(self, desired: Desired, observed: Observed, outcome: Outcome) -> None:
        keep = frozenset(desired.devices)
        rows = self._bridge.rows()
        if stale := ports.plan_unplugging(self._namespace, keep, observed.links, rows):
            subject = "stray port " + ", ".join(stale.links or stale.rows)
            try:
                plugging.unplug(self._namespace, self._bridge, stale)
                outcome.written.append(subject)
                outcome.unplugged = stale.links
            except BridgeError as error:
                outcome.problems.append(Problem(subject, str(error)))
                outcome.incomplete = True

    def _write_sysctls(
        self, desired: Desired, observed: Observed, outcome: Outcome
    ) -> None:
        wanted = desired.sysctls | (self._hash_policy or {})
        self._sysctls = {n: v for n, v in wanted.items() if n in observed.sysctls}
        if changes := sysctls.plan_sysctls(wanted, observed):
            entrypoints.write_sysctls(self._namespace, changes)
            outcome.written += (f"sysctl net/{name}" for name in changes)
            self._announcements.add_learning(desired, changes)

    def _translate(
        self, desired: Desired, observed: Observed, outcome: Outcome
    ) -> bool:
        """Returns whether our table now holds what is desired."""
        if not desired.elements:
            outcome.translating = True
            return True
        intact = observed.elements is not None and observed.rules_intact
        if not (intact and observed.armed):
            self.connections.doubt_all(desired)
        if change := nat.plan_table(desired, observed):
            if observed.elements is not None:
                delta = conntrack.sweep_for_table(observed.elements, desired.elements)
                self.connections.doubt(delta)
            try:
                entrypoints.change_table(self._namespace, change, desired.rule_options)
            except ProgramError as error:
                outcome.problems.append(Problem("NAT", str(error)))
                outcome.incomplete = True
                outcome.translating = intact and observed.armed
                live = (observed.elements or {}).get(Set.FLOATING_TO_FIXED, {})
                unmapped = (
                    desired.elements[Set.FLOATING_TO_FIXED].items() - live.items()
                )
                outcome.refused_floating.update(address for address, _ in unmapped)
                return False
            outcome.written.append(change)
        outcome.translating = observed.armed or self._arm()
        if outcome.translating and not observed.armed:
            outcome.written.append("the iptables rules")
        return True

    def _add_addresses(
        self,
        desired: Desired,
        wanted: Iterable[Address],
        observed: Observed,
        outcome: Outcome,
    ) -> None:
        missing = addresses.missing_addresses(wanted, observed)
        self._install_addresses(desired, missing, outcome)

    def _install_addresses(
        self, desired: Desired, missing: list[Address], outcome: Outcome
    ) -> None:
        if not missing:
            return
        self._announcements.add(missing)
        outcome.rerouted |= any(each.length != 32 for each in missing)
        with outcome.phase("addresses"):
            refused = self._change_addresses(True, missing)
        outcome.written += batches.accepted(missing, refused)
        holders = (
            {f.address: f.id for f in desired.router.floating_ips} if refused else {}
        )
        self._announcements.discard(refused)
        for entry, cause in refused.items():
            subject = str(entry)
            if entry.address in holders:
                outcome.refused_floating.add(entry.address)
                subject = floating_ip_subject(holders[entry.address])
            outcome.problems.append(batches.refusal(subject, cause))

    def _change_addresses(
        self, install: bool, entries: list[Address]
    ) -> dict[Address, str]:
        return batches.send(
            lambda name, batch: entrypoints.change_addresses(name, install, batch),
            self._namespace,
            entries,
        )

    def _conclude(self, desired: Desired, outcome: Outcome) -> None:
        outcome.problems += desired.router.problems
        if desired.standby:
            # The active node speaks for them.
            outcome.statuses = {}
        elif outcome.translating or outcome.refused_floating:
            outcome.statuses = status.floating_ip_statuses(
                desired,
                outcome.working,
                outcome.refused_floating,
                _unserved(desired, outcome),
            )
            outcome.removed_aliases, self._removed_aliases = (
                self._removed_aliases,
                False,
            )
        self._announcements.add_virtual(desired, outcome.addresses)
        outcome.to_announce = self._announcements.take(desired, outcome.wired)


def _unserved(desired: Desired, outcome: Outcome) -> set[bytes]:
    """Floating IPs that nothing answers for yet."""
    if desired.is_shared:
        routed = {route.network for route in desired.policy.routes}
        return {each.address for each in desired.router.floating_ips} - routed
    return {each.address for each in outcome.awaited if isinstance(each, Address)}
