"""One pass over one router: read the kernel, plan, and apply the difference."""

from collections.abc import Callable, Iterable, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, field

from l3_route_agent.agent import plumbing
from l3_route_agent.dataplane import client, entrypoints
from l3_route_agent.dataplane.namespaces import NamespaceMissing
from l3_route_agent.dataplane.programs import ProgramError
from l3_route_agent.model import ip, names, status
from l3_route_agent.model.desired import HASH_POLICY_SYSCTLS, Desired, rule_options
from l3_route_agent.model.kernel import Address, Observed
from l3_route_agent.model.nat import Set
from l3_route_agent.model.payload import floating_ip_subject
from l3_route_agent.model.router import Problem
from l3_route_agent.ovs.ports import BridgeError, IntegrationBridge
from l3_route_agent.plan import addresses, conntrack, nat, ports, routes, sysctls


@dataclass
class Outcome:
    # What was changed in the kernel or OVS; each prints as a short phrase.
    written: list[object] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    # Something failed that may work if tried again soon.
    incomplete: bool = False
    plugged: frozenset[str] = frozenset()
    lost: frozenset[str] = frozenset()
    # Our table is loaded, and iptables hands packets to it.
    translating: bool = False
    refused_floating: set[bytes] = field(default_factory=set)
    removed_aliases: bool = False
    statuses: dict[str, str] | None = None
    to_announce: frozenset[Address] = frozenset()


class Reconciler:
    """Remembers only what the kernel cannot tell: work that a failed pass left.

    The caller holds the router's lock.
    """

    def __init__(
        self, router_id: str, bridge: IntegrationBridge, arm: Callable[[], bool]
    ) -> None:
        """``arm`` makes iptables set our gates, or returns False if it is too soon."""
        self._namespace = names.namespace(router_id)
        self._bridge = bridge
        self._arm = arm
        self.created_namespace = False
        # Aliases that other extensions added since the last payload was fetched.
        self.lent: frozenset[bytes] = frozenset()
        self._hash_policy: dict[str, int] | None = None
        self._sweep = conntrack.Sweep()
        self._unannounced: set[Address] = set()
        self._wired: frozenset[str] | None = None

    def reconcile(self, desired: Desired, confirmed: bool) -> Outcome:
        """Plugs or raises a port only if the server has just ``confirmed`` the router.

        Raises NamespaceMissing if a namespace that we had seen is gone.
        """
        outcome = Outcome()
        observed = self._start(desired, confirmed)
        observed = self._prepare(desired, observed, confirmed, outcome)
        rows = self._bridge.rows()
        outcome.lost = ports.lost_devices(desired, observed, rows)
        feasible = desired.hindered(outcome.lost, {})

        self._write_sysctls(desired, observed, outcome)
        table_holds = self._translate(desired, observed, outcome)
        self._add_addresses(desired, feasible.addresses, observed, outcome)
        self._route(feasible, observed, outcome)
        if self._sweep and table_holds and outcome.translating:
            entrypoints.sweep_connections(
                self._namespace, self._sweep, desired.elements
            )
            self._sweep = conntrack.Sweep()
        if outcome.translating:
            # Until its NAT is there and old connections are gone, an alias would have
            # the router answer for the VM.
            mapped = (
                a for a in feasible.aliases if a.address not in outcome.refused_floating
            )
            self._add_addresses(desired, mapped, observed, outcome)

        # Last, because a device takes its multipath routes with it.
        keep = frozenset(port.device for port in desired.router.ports)
        if stale := ports.plan_unplugging(
            desired.router.id, keep, observed.links, rows
        ):
            plumbing.unplug(self._namespace, self._bridge, stale)
            outcome.written += (f"stray port {n}" for n in stale.links or stale.rows)

        self._conclude(feasible, ports.wired_devices(observed, rows), outcome)
        return outcome

    def _observe(self, desired: Desired) -> Observed:
        observed = client.observe(desired)
        if observed is None:
            raise NamespaceMissing(f"{self._namespace} does not exist")
        return observed

    def _start(self, desired: Desired, confirmed: bool) -> Observed:
        if self._hash_policy is not None:
            observed = self._observe(desired)
        else:
            found = client.observe(desired)
            if found is None and confirmed:
                entrypoints.create_namespace(self._namespace)
                self.created_namespace = True
            observed = found or self._observe(desired)
            # Whatever it is, it stays: a change would move live flows.
            self._hash_policy = {
                name: value
                for name, value in observed.sysctls.items()
                if name in HASH_POLICY_SYSCTLS
            }
            self._doubt_connections(desired)
        if self.lent:
            self.lent &= {entry.address for entry in observed.addresses}
        return observed

    def _doubt_connections(self, desired: Desired) -> None:
        self._sweep = self._sweep.merged(conntrack.full_sweep(desired))

    def _prepare(
        self, desired: Desired, observed: Observed, confirmed: bool, outcome: Outcome
    ) -> Observed:
        """The steps that make the kernel drop other objects: it is read again after."""
        stale = addresses.stale_addresses(desired, observed, self.lent)
        rows = self._bridge.rows()
        lost = ports.lost_devices(desired, observed, rows)
        leave_alone = frozenset() if confirmed else lost
        plugging = ports.plan_plugging(desired, observed, rows, leave_alone)
        guards = routes.plan_guards(desired, observed)

        self._change_routes(guards, outcome)
        if stale:
            self._sweep = self._sweep.merged(conntrack.sweep_for_removal(stale))
            refused = entrypoints.change_addresses(self._namespace, False, stale)
            outcome.problems += (
                Problem(f"stray {stale[i]}", refused[i]) for i in refused
            )
            outcome.written += (f"stray {a}" for a in _accepted(stale, refused))
            outcome.removed_aliases = any(entry.length == 32 for entry in stale)
        if plugging:
            self._plug(desired, plugging, outcome)
        return self._observe(desired) if guards or stale or plugging else observed

    def _plug(self, desired: Desired, steps: ports.Plugging, outcome: Outcome) -> None:
        touched = {setting.name for setting in steps.configure}
        try:
            failures = plumbing.plug(
                self._namespace, self._bridge, steps, desired.settings
            )
        except BridgeError as error:
            # The ports that exist still get their update.
            outcome.incomplete = True
            failures = dict.fromkeys(touched or {"labels"}, str(error))
        outcome.problems += (Problem(f"port {n}", why) for n, why in failures.items())
        outcome.plugged = frozenset((*steps.move_in, *steps.create_veths))
        touched.difference_update(failures)
        outcome.written += (f"port {name}" for name in touched)
        self._announce_devices(desired, touched)

    def _announce_devices(self, desired: Desired, devices: AbstractSet[str]) -> None:
        if devices:
            every = (*desired.addresses, *desired.aliases)
            self._unannounced.update(a for a in every if a.device in devices)

    def _write_sysctls(
        self, desired: Desired, observed: Observed, outcome: Outcome
    ) -> None:
        wanted = desired.sysctls | (self._hash_policy or {})
        if changes := sysctls.plan_sysctls(wanted, observed):
            entrypoints.write_sysctls(self._namespace, changes)
            outcome.written += (f"sysctl net/{name}" for name in changes)

    def _translate(
        self, desired: Desired, observed: Observed, outcome: Outcome
    ) -> bool:
        """Returns whether our table now holds what is desired."""
        intact = observed.elements is not None and observed.rules_intact
        if not (intact and observed.armed):
            self._doubt_connections(desired)
        if change := nat.plan_table(desired, observed):
            if observed.elements is not None:
                delta = conntrack.sweep_for_table(observed.elements, desired.elements)
                self._sweep = self._sweep.merged(delta)
            try:
                options = rule_options(desired.settings)
                entrypoints.change_table(self._namespace, change, options)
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
        if not missing:
            return
        self._unannounced.update(missing)
        refused = entrypoints.change_addresses(self._namespace, True, missing)
        outcome.written += _accepted(missing, refused)
        owners = (
            {f.address: f.id for f in desired.router.floating_ips} if refused else {}
        )
        for position, cause in refused.items():
            entry = missing[position]
            self._unannounced.discard(entry)
            subject = str(entry)
            if entry.address in owners:
                outcome.refused_floating.add(entry.address)
                subject = floating_ip_subject(owners[entry.address])
            outcome.problems.append(Problem(subject, f"refused: {cause}"))

    def _route(self, desired: Desired, observed: Observed, outcome: Outcome) -> None:
        refused = self._change_routes(routes.plan_routes(desired, observed), outcome)
        trials = list(
            {
                (ip.version(change.route.network), leg)
                for change, _ in refused
                for leg in change.route.legs
                if leg.gateway
            }
        )
        if trials and (bad := entrypoints.try_legs(self._namespace, trials)):
            # A nexthop that the kernel refuses must not take its ECMP group along.
            refusals = {(trials[i][0], trials[i][1].gateway): bad[i] for i in bad}
            desired = desired.hindered(outcome.lost, refusals)
            changes = routes.plan_routes(desired, self._observe(desired))
            refused = self._change_routes(changes, outcome)
        outcome.problems += desired.selection.problems
        outcome.problems += (Problem(str(c), f"refused: {why}") for c, why in refused)

    def _change_routes(
        self, changes: list[routes.RouteChange], outcome: Outcome
    ) -> list[tuple[routes.RouteChange, str]]:
        if not changes:
            return []
        refused = entrypoints.change_routes(self._namespace, changes)
        outcome.written += _accepted(changes, refused)
        return [(changes[position], cause) for position, cause in refused.items()]

    def _conclude(
        self, desired: Desired, wired: frozenset[str], outcome: Outcome
    ) -> None:
        router = desired.router
        outcome.problems += router.problems
        if outcome.translating or outcome.refused_floating:
            outcome.statuses = status.floating_ip_statuses(
                router, wired - outcome.lost, outcome.refused_floating
            )
        if self._wired is None:
            # The agent before us may have stopped short of announcing these.
            self._unannounced.update(
                alias
                for alias, owner in zip(
                    desired.aliases, router.floating_ips, strict=False
                )
                if router.reported_statuses[owner.id] != status.ACTIVE
            )
        else:
            # What was sent before the L2 agent wired a port went nowhere.
            self._announce_devices(desired, wired - self._wired)
        self._wired = wired
        outcome.to_announce = frozenset(
            a for a in self._unannounced if a.device in wired
        )
        self._unannounced.clear()


def _accepted(items: Sequence[object], refused: dict[int, str]) -> Sequence[object]:
    if not refused:
        return items
    return [item for position, item in enumerate(items) if position not in refused]
