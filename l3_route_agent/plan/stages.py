"""The planner's parts after which the kernel must be read again, and NAT."""

from l3_route_agent.model.desired import Desired
from l3_route_agent.model.kernel import Address, Observed, Route
from l3_route_agent.model.nat import FORWARD_SETS, Set, addresses_in
from l3_route_agent.model.payload import floating_ip_subject
from l3_route_agent.model.router import Problem
from l3_route_agent.plan import (
    addresses,
    announcements,
    conntrack,
    guards,
    nat,
    pin_numbers,
    policy,
    ports,
    steps,
    sysctls,
)
from l3_route_agent.plan.draft import Draft
from l3_route_agent.plan.rounds import Hold
from l3_route_agent.plan.routes import RouteChange


def silence(draft: Draft) -> None:
    """A standby has routes and forwards IPv6, and only our table holds that back."""
    if draft.desired.standby and not draft.observed.rules_intact:
        plan_nat(draft)


def prepare(draft: Draft) -> None:
    """The steps that make the kernel drop other objects."""
    desired, observed = draft.desired, draft.observed
    draft.add_batch(steps.Neighbours, draft.memory.former_neighbours)
    served = draft.memory.served or frozenset()
    draft.add_batch(steps.Routes, guards.plan_guards(desired, observed, served))
    withdrawals = policy.plan_withdrawals(desired.policy, observed)
    draft.add_batch(steps.Rules, withdrawals)
    stale = addresses.stale_addresses(desired, observed)
    if stale:
        if desired.elements and not desired.standby:
            draft.memory = draft.memory.doubting(conntrack.sweep_for_removal(stale))
        confirm_role(draft, before=steps.RemoveAddresses, changes=stale)
        refused = draft.add_unless_refused(steps.RemoveAddresses, stale)
        draft.problems += (Problem(f"stray {a}", why) for a, why in refused.items())
    if withdrawals or any(each.length == 32 for each in stale):
        draft.memory = draft.memory._replace(removed_aliases=True)
    _plug(draft)


def put_back(draft: Draft) -> None:
    """What keepalived added, and somebody else removed: it never adds that again."""
    overdue, desired, whole = draft.conditions.overdue, draft.desired, draft.whole
    if not overdue or desired.standby:
        return
    # An address must not answer before its NAT.
    if not (whole.elements and whole.rules_intact and whole.armed):
        return
    live, unmapped = set(whole.routes), _unmapped(desired, whole)
    lost = (a for a in overdue if isinstance(a, Address) and a.address not in unmapped)
    missing = addresses.missing_addresses(lost, whole)
    confirm_role(draft, before=steps.AddAddresses, changes=missing)
    plan_addresses(draft, missing)
    routes = [each for each in overdue if isinstance(each, Route) and each not in live]
    # A gateway must be on-link before a route can use it.
    routes.sort(key=lambda route: (not route.is_on_link, route))
    draft.add_batch(steps.Routes, [RouteChange(True, each) for each in routes])


def confirm_role(
    draft: Draft, before: type[steps.Step], changes: list[Address]
) -> None:
    if draft.desired.virtual and set(changes).difference(draft.refused(before)):
        draft.steps.append(steps.ConfirmRole(draft.desired.standby))


def plan_addresses(draft: Draft, missing: list[Address]) -> list[Address]:
    """Returns those that it adds."""
    refused = draft.add_unless_refused(steps.AddAddresses, missing)
    floating = draft.desired.router.floating_addresses if refused else {}
    subjects = {address: floating_ip_subject(i) for i, address in floating.items()}
    draft.note_refused(
        (subjects.get(each.address, str(each)), why) for each, why in refused.items()
    )
    draft.refused_floating.update(a.address for a in refused if a.address in subjects)
    added = [each for each in missing if each not in refused]
    draft.owe_announcements(added)
    return added


def plan_sysctls(draft: Draft) -> dict[str, int]:
    """Returns all that should hold afterwards."""
    desired, observed = draft.desired, draft.observed
    if desired.standby and not observed.rules_intact and draft.refused(steps.Table):
        desired = desired.without_ipv6_forwarding()
    wanted = {
        **desired.sysctls,
        **desired.pin_sysctls,
        **(draft.memory.hash_policy or {}),
    }
    wanted |= sysctls.loosened(desired.reverse_path_sysctls, observed)
    if changes := sysctls.plan_sysctls(wanted, observed):
        draft.steps.append(steps.Sysctls(changes))
        draft.owe_announcements(announcements.learning(desired, changes))
    return {name: value for name, value in wanted.items() if name in observed.sysctls}


def plan_nat(draft: Draft) -> bool:
    """Returns whether packets will reach our table, even if that is out of date."""
    desired, observed, hold = draft.desired, draft.observed, draft.conditions.hold
    if not desired.elements:
        return True
    live = observed.elements
    was_translating = live is not None and observed.rules_intact and observed.armed
    if not was_translating:
        draft.memory = draft.memory.doubting(conntrack.full_sweep(desired))
    pins = pin_numbers.pin_elements(desired, observed, draft.conditions.macs)
    if change := nat.plan_table(desired.elements | pins, observed):
        if live is not None:
            delta = conntrack.sweep_for_table(live, desired.elements)
            draft.memory = draft.memory.doubting(delta)
        if not draft.add(steps.Table(change), "NAT"):
            draft.refused_floating |= _unmapped(desired, observed)
            return was_translating
    if observed.armed:
        return True
    if hold is Hold.AWAITING_EXTENSIONS and not draft.memory.created_namespace:
        return False
    release = steps.ReleaseIptables(observed.iptables_digest)
    draft.steps.append(release if hold else steps.RestoreIptables())
    return True


def _unmapped(desired: Desired, observed: Observed) -> set[bytes]:
    """The floating IPs that the kernel does not yet translate as they should be."""
    live = observed.elements or {}
    return addresses_in(
        element
        for name in (Set.FLOATING_TO_FIXED, *FORWARD_SETS)
        for element in desired.elements[name].items() - live.get(name, {}).items()
    )


def _plug(draft: Draft) -> None:
    desired, conditions = draft.desired, draft.conditions
    if desired.is_partial:
        # The one port is every share's, and each would lose its routes.
        return
    if failures := draft.refused(steps.Plug):
        # The ports that exist still get their update.
        draft.problems += (
            Problem(f"port {n}", why) for n, why in failures.items() if n
        )
        return
    fenced = frozenset() if conditions.confirmed else draft.lost
    plugging = ports.plan_plugging(desired, draft.observed, conditions.rows, fenced)
    if not plugging:
        return
    if desired.virtual:
        # A standby's new port must come up silent.
        plan_sysctls(draft)
    draft.steps.append(steps.Plug(plugging))
    reset = plugging.reset
    draft.owe_announcements(announcements.on_devices(desired, reset))
    draft.memory = draft.memory._replace(
        reset_devices=draft.memory.reset_devices | reset
    )
    draft.progress = draft.progress._replace(
        reset_devices=draft.progress.reset_devices | reset
    )
