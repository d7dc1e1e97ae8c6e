"""Carries out the steps of a plan. It decides nothing."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from l3_route_agent.agent.nexthops.steering import Steering
from l3_route_agent.agent.reconcile import plugging
from l3_route_agent.agent.reconcile.announcer import Announcer
from l3_route_agent.agent.reconcile.sweeper import Sweeper
from l3_route_agent.dataplane import client, entrypoints
from l3_route_agent.dataplane.programs import ProgramError
from l3_route_agent.model.desired import Desired
from l3_route_agent.ovs.database import BridgeError
from l3_route_agent.ovs.ports import IntegrationBridge
from l3_route_agent.plan import owners, steps
from l3_route_agent.plan.steps import WHOLE, Refused

# With these a step fails alone, and the pass goes on. Any other error ends it.
_FAILURES: Mapping[type[steps.Step], type[Exception]] = {
    steps.Table: ProgramError,
    steps.Unplug: BridgeError,
    steps.Steer: OSError,
    steps.DeleteNexthops: OSError,
    steps.DropConnections: OSError,
}


class Iptables(Protocol):
    """A namespace's iptables rules, which are written only once they are released."""

    held: bool
    verified_digest: bytes
    on_write: Callable[[], None]

    def release(self, digest: bytes) -> None: ...

    def restore(self) -> None: ...

    def restore_if_changed(self, digest: bytes) -> bool: ...


@dataclass
class Applier:
    bridge: IntegrationBridge
    iptables: Iptables | None
    steering: Steering
    sweeper: Sweeper
    announcer: Announcer
    # Drift that only carrying a step out has shown. The caller empties it.
    repairs: list[str] = field(default_factory=list)

    def apply(self, step: steps.Step, desired: Desired) -> Refused:
        try:
            return self._write(step, desired) or {}
        except _FAILURES.get(type(step), ()) as error:
            return {WHOLE: str(error)}

    def _write(self, step: steps.Step, desired: Desired) -> Refused | None:
        namespace = desired.namespace
        match step:
            case steps.CreateNamespace():
                entrypoints.create_namespace(namespace)
            case steps.ConfirmRole(standby):
                if owners.is_standby(desired, client.addresses(namespace)) != standby:
                    return {WHOLE: "the HA role has changed"}
            case steps.Plug(ports):
                try:
                    return plugging.plug(
                        namespace, self.bridge, ports, desired.settings
                    )
                except BridgeError as error:
                    devices = ports.devices or {"labels"}
                    return dict.fromkeys((WHOLE, *devices), str(error))
            case steps.Unplug(stale):
                plugging.unplug(namespace, self.bridge, stale)
            case steps.Sysctls(values):
                entrypoints.write_sysctls(namespace, values)
            case steps.ForgetLearned():
                entrypoints.forget_learned(namespace)
            case steps.Table(change):
                entrypoints.change_table(namespace, change, desired.rule_options)
            case steps.ReleaseIptables(digest) if self.iptables:
                self.iptables.release(digest)
            case steps.RestoreIptables() if self.iptables:
                self.iptables.restore()
            case steps.VerifyIptables(digest) if self.iptables:
                if self.iptables.restore_if_changed(digest):
                    self.repairs.append("the iptables rules")
            case steps.AddAddresses(addresses) | steps.RemoveAddresses(addresses):
                install = isinstance(step, steps.AddAddresses)
                causes = entrypoints.change_addresses(namespace, install, addresses)
                return _by(addresses, causes)
            case steps.Routes(routes):
                return _by(routes, entrypoints.change_routes(namespace, routes))
            case steps.Rules(rules):
                return _by(rules, entrypoints.change_rules(namespace, rules))
            case steps.Neighbours(entries):
                return _by(entries, entrypoints.change_neighbours(namespace, entries))
            case steps.Limits(limits):
                return _by(limits, entrypoints.change_limits(namespace, limits))
            case steps.TryLegs(trials):
                causes = entrypoints.try_legs(namespace, trials)
                return _by([leg for _, leg in trials], causes)
            case steps.AddNexthops(wanted, dry_run, onlink):
                causes = entrypoints.add_nexthops(namespace, wanted, dry_run, onlink)
                return _by([leg for _, leg in wanted], causes)
            case steps.AddGroups(settings, group_of):
                causes = entrypoints.write_groups(namespace, settings)
                return {p: causes[n] for p, n in group_of.items() if n in causes}
            case steps.Steer(table, replaces):
                if self.steering.adopt(table, replaces):
                    self.repairs.append("nexthop groups")
                self.steering.steer()
            case steps.DeleteNexthops(numbers):
                entrypoints.delete_nexthops(namespace, numbers)
            case steps.DropConnections(sweep):
                self.sweeper.sweep(desired, sweep)
            case steps.Announce(due):
                self.announcer.announce(namespace, due)
            case _:
                raise TypeError(f"{namespace} cannot take the step {step!r}")
        return None


def _by(changes: Sequence[Any], causes: Mapping[int, str]) -> Refused:
    return {changes[position]: cause for position, cause in causes.items()}
