"""The one planner: it decides every write to a namespace, and their order.

A pass is a loop of reading, planning and applying. A plan assumes that the kernel
takes each step. If one is refused, the next round plans around it.
"""

import dataclasses

from l3_route_agent.model import names, status
from l3_route_agent.model.checks import Target
from l3_route_agent.model.desired import HASH_POLICY_SYSCTLS, Desired
from l3_route_agent.model.kernel import Address, Leg, Observed, Route
from l3_route_agent.model.route_reports import Setback
from l3_route_agent.model.status import Sync
from l3_route_agent.plan import (
    addresses,
    conntrack,
    guards,
    limits,
    owners,
    policy,
    ports,
    routing,
    stages,
    steps,
    turns,
)
from l3_route_agent.plan.draft import Draft
from l3_route_agent.plan.memory import Memory
from l3_route_agent.plan.result import PassResult
from l3_route_agent.plan.rounds import Conditions, Ending, Hold, Plan, Progress, Stage

_STAGES = (
    (Stage.SILENCE, stages.silence),
    (Stage.PREPARE, stages.prepare),
    (Stage.PUT_BACK, stages.put_back),
)


def plan(
    desired: Desired,
    observed: Observed | None,
    memory: Memory,
    conditions: Conditions,
    progress: Progress,
) -> Plan:
    """``observed`` is None if the namespace does not exist."""
    if observed is None:
        return _plan_namespace(memory, conditions, progress)
    draft = Draft(desired, observed, memory, conditions, progress)
    _note_first_sight(draft)
    if progress.standby is None:
        _begin_pass(draft)
    for stage, fill in _STAGES:
        if stage not in draft.progress.stages:
            fill(draft)
            if draft.steps:
                progress = draft.progress._replace(problems=tuple(draft.problems))
                return Plan(draft.steps, draft.memory, progress, stage)
    ending = _plan_rest(draft, is_first_round=memory.before is None)
    return Plan(draft.steps, draft.memory, draft.progress, ending)


def _plan_namespace(memory: Memory, conditions: Conditions, progress: Progress) -> Plan:
    """One that we have seen is not made again: its daemons went with it."""
    is_new = memory.hash_policy is None and Stage.CREATE not in progress.stages
    if is_new and conditions.confirmed:
        memory = memory._replace(created_namespace=True)
        return Plan([steps.CreateNamespace()], memory, progress, Stage.CREATE)
    result = PassResult(setback=Setback.NO_NAMESPACE)
    return Plan([], memory, progress, Ending(result, memory))


def _note_first_sight(draft: Draft) -> None:
    desired, memory, found = draft.desired, draft.memory, draft.observed.sysctls
    if memory.hash_policy is None:
        hashing = {name: found[name] for name in HASH_POLICY_SYSCTLS if name in found}
        memory = memory._replace(hash_policy=hashing)
        if not desired.distributed:
            former = policy.plan_former_neighbours(desired.router, draft.observed)
            memory = memory._replace(former_neighbours=former)
        if desired.elements:
            memory = memory.doubting(conntrack.full_sweep(desired))
    if memory.served is None:
        served = guards.presumably_served(desired, draft.observed)
        memory = memory._replace(served=served)
    draft.memory = memory


def _begin_pass(draft: Draft) -> None:
    """One that was cut short may have left routes that nobody has judged."""
    desired, memory = draft.desired, draft.memory
    if memory.before and desired.elements and not desired.standby:
        virtual = memory.keepaliveds_sides or {}
        turned = turns.turns_between(desired, memory.before, draft.whole, virtual)
        memory = memory.doubting(conntrack.sweep_for_routes(turned, desired))
    if memory.serving:
        memory = memory._replace(served={*(memory.served or ()), *memory.serving})
    draft.memory = memory._replace(before=draft.whole)


def _plan_rest(draft: Draft, is_first_round: bool) -> Ending:
    desired, observed = draft.desired, draft.observed
    feasible = desired.hindered(draft.lost, {})
    held = stages.plan_sysctls(draft)
    if desired.standby and desired.settings.use_ipv6:
        draft.steps += steps.ConfirmRole(True), steps.ForgetLearned()
    # An address is limited from its first packet to its last.
    limiting, lifting = limits.plan_limits(feasible.limits or (), observed)
    draft.add_batch(steps.Limits, limiting)
    translating = stages.plan_nat(draft)

    missing = addresses.missing_addresses(feasible.addresses, observed)
    main, added = None, []
    # A new router must not forward before it has its firewall, scopes and SNAT.
    if translating or observed.addresses or not draft.memory.created_namespace:
        added = stages.plan_addresses(draft, missing)
        main = routing.plan_main_table(draft, feasible)
        main = routing.plan_policy(draft, feasible, main, translating)
        owed = draft.memory.announcements.with_proxied(feasible, observed)
        draft.memory = draft.memory._replace(announcements=owed, serving=main.served)

    rerouted = not is_first_round or bool(added) or draft.has(steps.Routes)
    judged = _judge_routes(draft, main, rerouted) if main else draft.memory
    unswept = judged.sweep
    if unswept and translating and not draft.refused(steps.Table):
        drop = steps.DropConnections(unswept)
        if draft.add(drop, "tracked connections"):
            unswept = conntrack.Sweep()

    aliases = addresses.missing_addresses(feasible.aliases, observed)
    if translating:
        # Until its NAT is there and old connections are gone, an alias would have the
        # router answer for the VM.
        mapped = [a for a in aliases if a.address not in draft.refused_floating]
        added += stages.plan_addresses(draft, mapped)
    draft.add_batch(steps.Limits, lifting)
    _unplug(draft)
    if desired.standby and (not is_first_round or draft.writes):
        draft.steps.append(steps.ConfirmRole(True))

    result = _result(draft, feasible, translating)
    due, owed = draft.memory.announcements.take(
        feasible, result.wired, draft.whole.addresses
    )
    due -= {*missing, *aliases}.difference(added)
    memory = draft.memory._replace(
        sweep=unswept,
        announcements=owed,
        removed_aliases=draft.memory.removed_aliases and not result.removed_aliases,
        former_neighbours=(),
        before=None,
        serving=frozenset(),
        sysctls=held,
        keepaliveds_sides=judged.keepaliveds_sides,
        two_sided=judged.two_sided,
    )
    if main:
        result = dataclasses.replace(
            result, installed=main.installed, tables=main.tables, setback=None
        )
        refused = (c.route for c in draft.refused(steps.Routes) if c.install)
        memory = memory._replace(
            served=main.served,
            routes=_unread_routes(draft).union(main.routes).difference(refused),
            members=main.groups.members(),
            abandoned=_abandoned(draft, main),
        )
    announce = [steps.Announce(due)] if due else []
    return Ending(result, memory, [*announce, *_plan_iptables(draft, translating)])


def _judge_routes(draft: Draft, main: routing.Routing, rerouted: bool) -> Memory:
    """Returns the memory with the connections that the new routes put in doubt."""
    desired, memory, installed = draft.desired, draft.memory, main.installed
    if not (desired.elements and memory.before):
        return memory
    known = memory.keepaliveds_sides
    sides = turns.keepaliveds_sides(desired, memory.before, known)
    can_turn = not desired.standby and (
        desired.router.other_gateways or turns.two_sided(installed)
    )
    judged = memory._replace(
        keepaliveds_sides=sides, two_sided=(desired, installed) if can_turn else None
    )
    if desired.standby:
        return judged
    members, was = main.groups.members(), sides if known is None else known
    if rerouted or was != sides:
        turned = turns.turns_of_pass(
            desired, memory.before, installed, members, (was, sides)
        )
        judged = judged.doubting(conntrack.sweep_for_routes(turned, desired))
    # Failover's own sweep may have failed, or have come before these routes.
    moved = any(memory.members.get(n, legs) != legs for n, legs in members.items())
    if moved or _reweighs(draft):
        turned = turns.turns_of_failover(desired, installed, members)
        judged = judged.doubting(conntrack.sweep_for_routes(turned, desired))
    if (abandoned := _abandoned(draft, main)) - memory.abandoned:
        judged = judged.doubting(conntrack.sweep_for_dead(abandoned, desired))
    return judged


def _unread_routes(draft: Draft) -> frozenset[Route]:
    """Those of the shares that a partial pass leaves out."""
    before = draft.memory.before
    if not (before and draft.desired.is_partial):
        return frozenset()
    return draft.memory.routes.difference(before.routes, before.policy.routes)


def _abandoned(draft: Draft, main: routing.Routing) -> frozenset[Target]:
    """Dead legs, and each lost port as a leg with no nexthop."""
    return main.groups.abandoned.union(map(Leg, draft.lost))


def _reweighs(draft: Draft) -> bool:
    return any(isinstance(each, steps.Steer) and each.settings for each in draft.steps)


def _unplug(draft: Draft) -> None:
    """Last, because a device takes its multipath routes with it."""
    desired, links = draft.desired, draft.observed.links
    keep, rows = frozenset(desired.devices), draft.conditions.rows
    if stale := ports.plan_unplugging(desired.namespace, keep, links, rows):
        draft.add(steps.Unplug(stale), str(stale))
        if any(
            (device.startswith(names.VRRP_PREFIX) and not desired.virtual)
            or (names.is_pair_end(device) and not desired.distributed)
            for device in stale.links
        ):
            draft.memory = draft.memory._replace(had_another_kind=True)


def _plan_iptables(draft: Draft, translating: bool) -> list[steps.Step]:
    """Other extensions' rules, where ours needed no write."""
    conditions, digest = draft.conditions, draft.observed.iptables_digest
    if draft.has(steps.ReleaseIptables) or draft.has(steps.RestoreIptables):
        return []
    if conditions.hold:
        if not (translating and conditions.hold is Hold.AWAITING_TABLE):
            return []
        # Until then, rules that the stock extension left come before our forwards.
        sweep = conntrack.sweep_for_forwards(draft.desired)
        return [
            steps.ReleaseIptables(digest),
            *[steps.DropConnections(sweep)] * bool(sweep),
        ]
    if conditions.confirmed or digest == conditions.verified_iptables:
        return []
    return [steps.VerifyIptables(digest, conditions.verified_iptables)]


def _result(draft: Draft, feasible: Desired, translating: bool) -> PassResult:
    desired, memory, progress = draft.desired, draft.memory, draft.progress
    # A veth pair is the qrouter namespace's to restore.
    others = set(filter(names.is_pair_end, draft.lost)) if desired.is_shared else set()
    lost = draft.lost - others
    awaited = owners.awaited(desired, draft.whole)
    statuses: dict[str, str] | None = None
    if desired.standby:
        # The active node speaks for them.
        statuses = {}
    elif translating or draft.refused_floating:
        unserved = {each.address for each in awaited if isinstance(each, Address)}
        if desired.is_shared:
            unserved = {each.address for each in desired.router.floating_ips}
            unserved -= {route.network for route in feasible.policy.routes}
        statuses = status.floating_ip_statuses(
            feasible, draft.working, draft.refused_floating, unserved
        )
    sync = Sync.WAITING if lost else Sync.IN_SYNC
    if draft.refused(steps.AddGroups) or any(
        steps.WHOLE in each for each in progress.refused.values()
    ):
        sync = Sync.FAILING
    delays = [at - draft.conditions.now for at in memory.settles_at.values()]
    # The kernel decides which buckets move, and only a read tells the shares.
    if _reweighs(draft) or draft.has(steps.AddGroups):
        delays.append(0)
    wired = ports.wired_devices(draft.observed, draft.conditions.rows) - others
    return PassResult(
        sync=sync,
        setback=Setback.PASS_FAILED,
        problems=tuple(dict.fromkeys((*draft.problems, *desired.router.problems))),
        standby=desired.standby,
        translating=translating,
        present=frozenset(draft.observed.links),
        veth_pairs={
            name: frozenset(((link.mac, link.mtu), (link.peer_mac, link.peer_mtu)))
            for name, link in draft.observed.links.items()
            if names.is_pair_end(name)
        },
        lost=lost,
        wired=wired,
        reset_devices=progress.reset_devices.difference(draft.refused(steps.Plug)),
        statuses=statuses,
        refused_floating=frozenset(draft.refused_floating),
        removed_aliases=memory.removed_aliases
        and not (desired.standby or statuses is None),
        had_another_kind=memory.had_another_kind,
        awaited=awaited,
        addresses=draft.whole.addresses if desired.virtual else {},
        vrrp_listeners=draft.whole.vrrp_listeners,
        revisit_after=min(delays, default=None),
    )
