"""The planner's part for routes, and the nexthop objects and rules around them."""

import collections
import dataclasses
from collections.abc import Container, Mapping
from collections.abc import Set as AbstractSet
from typing import NamedTuple

from l3_route_agent.model import ip
from l3_route_agent.model.candidates import Candidates, unweighted, working_first
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.ip import Prefix
from l3_route_agent.model.kernel import BUCKETS, NO_CARRIER, GroupSetting, Leg, Route
from l3_route_agent.model.route_states import Installed, Use, fair_shares
from l3_route_agent.model.routes import Selection
from l3_route_agent.plan import groups, guards, pins, policy, routes, steps
from l3_route_agent.plan.draft import Draft
from l3_route_agent.plan.weights import GroupTable, Steered


class Routing(NamedTuple):
    """What the tables hold once the steps are done."""

    installed: Installed
    routes: list[Route]
    groups: GroupTable
    served: guards.Served
    # By number, of a fip namespace.
    tables: Mapping[int, Installed] = {}


def plan_main_table(draft: Draft, feasible: Desired) -> Routing:
    desired = _without_refused_nexthops(draft, feasible)
    observed, selection, conditions = (
        draft.observed,
        desired.selection,
        draft.conditions,
    )
    served = draft.memory.served or frozenset()
    closed = guards.closed_routes(desired, observed, served)
    if closed and desired.pins:
        selection = _without(closed.keys(), selection)
        desired = dataclasses.replace(
            desired, selection=selection, closed=frozenset(closed)
        )
    live = groups.live_routes(selection.ecmp, observed)
    classic, ecmp = _split_ecmp(draft, selection, live)
    pinned_legs = desired.pins.nexthops if desired.settings.use_groups else set()
    legs = {each.leg for candidates in set(ecmp.values()) for each in candidates}
    ids = _plan_nexthops(draft, desired, legs | pinned_legs)
    # First, since the main table may be about to turn from a leg that has connections.
    pin_rules, pin_routes = pins.plan_pins(draft, desired, ids)
    plan = groups.plan_groups(
        groups.with_objects(ecmp, ids),
        live,
        observed,
        ids,
        bool(desired.settings.idle_seconds),
        conditions.merge_groups,
    )
    pinned = desired.pins.prefixes & draft.desired.pins.prefixes
    table = _plan_new_groups(draft, plan, ids, pinned)
    table = table._replace(pins=pin_rules.pins, rules=pin_rules.rules)
    shapes = groups.shape_routes(
        selection, plan, classic, live, observed, conditions.health_of
    )
    wanted = routes.wanted_routes(desired, closed, shapes)
    changes = routes.plan_routes(observed, wanted)

    # A live group changes after its old prefixes leave, and before new ones come.
    late = [c for c in changes if c.install and c.route.group in observed.groups]
    if late:
        arriving = set(late)
        late += (c for c in changes if not c.install)
        changes = [c for c in changes if c.install and c not in arriving]
    refused = draft.add_batch(steps.Routes, changes)
    steered = _plan_weights(draft, table)
    refused |= draft.add_batch(steps.Routes, late)
    # A group that could not be changed still needs its former nexthops.
    stale = groups.stale_objects(observed, plan, ids, pinned_legs)
    if steered is not None and stale:
        draft.add(steps.DeleteNexthops(stale), "stray nexthop objects")

    table = steered or table
    causes = {c.route.prefix: why for c, why in refused.items() if c.install}
    draft.problems += selection.problems
    if desired.is_shared:
        draft.refused_floating.update(prefix.network for prefix in causes)
    installed = Installed(
        router=desired.router,
        selection=selection,
        uses=_uses(draft, selection, plan, classic, shapes, table, ids),
        refused=causes,
        working_devices=draft.working,
        standby=desired.standby,
        pinned=pinned,
    )
    every = wanted + pin_routes
    return Routing(installed, every, table, guards.now_served(desired, served))


def _without(closed: AbstractSet[Prefix], selection: Selection) -> Selection:
    """An extra default route that is closed closes the gateways' too."""
    return dataclasses.replace(
        selection,
        ecmp={p: each for p, each in selection.ecmp.items() if p not in closed},
        gateway_defaults=selection.gateway_defaults - closed,
    )


def plan_policy(
    draft: Draft, desired: Desired, main: Routing, translating: bool
) -> Routing:
    """Neighbours and other tables, then rules: by then, what they lead to works."""
    if not desired.distributed:
        return main
    wanted, observed = desired.policy, draft.observed
    draft.add_batch(steps.Neighbours, policy.plan_neighbours(wanted, observed))
    chosen = policy.choose_tables(wanted, observed, draft.conditions.health_of)
    every = policy.table_routes(wanted, chosen)
    refused = draft.add_batch(
        steps.Routes, policy.table_changes(every, observed.policy.routes)
    )
    tables = {}
    for number, table in wanted.tables.items():
        draft.problems += table.problems
        tables[number] = Installed(
            router=desired.router,
            selection=table,
            uses={p: _plain_use(c, chosen[number][p]) for p, c in table.ecmp.items()},
            refused={
                each.route.prefix: cause
                for each, cause in refused.items()
                if each.install and each.route.table == number
            },
            working_devices=draft.working,
        )
    rules = policy.plan_rules(wanted, observed) if translating else []
    sources = {each.rule.source for each in draft.add_batch(steps.Rules, rules)}
    draft.refused_floating.update(
        f.address for f in desired.router.floating_ips if f.fixed_address in sources
    )
    return main._replace(routes=main.routes + every, tables=tables)


def _without_refused_nexthops(draft: Draft, feasible: Desired) -> Desired:
    """A nexthop that the kernel refuses must not take a route's other legs along."""
    bad = {
        leg.nexthop: cause
        for kind in (steps.AddNexthops, steps.TryLegs)
        for leg, cause in draft.refused(kind).items()
        if cause != NO_CARRIER
    }
    desired = draft.desired.hindered(draft.lost, bad) if bad else feasible
    trials = {
        (ip.version(route.network), leg)
        for install, route in draft.refused(steps.Routes)
        for leg in unweighted(route.legs)
        if install and leg.nexthop in desired.selection.legs and leg.nexthop not in bad
    }
    if trials:
        draft.steps.append(steps.TryLegs(sorted(trials)))
    return desired


def _split_ecmp(
    draft: Draft, selection: Selection, live: Mapping[Prefix, Route]
) -> tuple[dict[Prefix, Candidates], dict[Prefix, Candidates]]:
    """The prefixes that get plain routes, and those that get groups."""
    kept = draft.memory.classic
    if draft.desired.virtual:
        # Live ones are keepalived's, which is about to remove them.
        kept = frozenset()
    elif kept is None:
        kept = frozenset(p for p, route in live.items() if len(route.legs) > 1)
    if not draft.lost:
        kept = kept.intersection(selection.ecmp)
    draft.memory = draft.memory._replace(classic=kept)
    ungrouped = draft.refused(steps.AddGroups)
    draft.note_refused((f"nexthop group for {p}", why) for p, why in ungrouped.items())

    use_groups = draft.desired.settings.use_groups
    ordered = {c: working_first(c, draft.working) for c in set(selection.ecmp.values())}
    classic: dict[Prefix, Candidates] = {}
    grouped: dict[Prefix, Candidates] = {}
    for prefix, candidates in selection.ecmp.items():
        plain = not use_groups or prefix in kept or prefix in ungrouped
        (classic if plain else grouped)[prefix] = ordered[candidates]
    return classic, grouped


def _plan_nexthops(draft: Draft, desired: Desired, legs: set[Leg]) -> dict[Leg, int]:
    """Returns each leg's id. One whose port has no carrier gets none."""
    observed = draft.observed
    ids = groups.nexthop_ids(observed)
    missing = legs.difference(ids, draft.refused(steps.AddNexthops))
    if not missing:
        return ids
    on_link = [r for r in desired.selection.routes.values() if r.is_on_link]
    changes = routes.plan_routes(observed, on_link)
    draft.add_batch(steps.Routes, [each for each in changes if each.install])
    new = list(zip(groups.free_ids(observed), sorted(missing), strict=False))
    # First a dry run: objects made beside a refused one might be needless.
    for dry_run in (True, False):
        draft.steps.append(steps.AddNexthops(new, dry_run, bool(desired.virtual)))
    return ids | {leg: number for number, leg in new}


def _plan_new_groups(
    draft: Draft,
    plan: groups.GroupPlan,
    ids: Mapping[Leg, int],
    pinned: Container[Prefix],
) -> GroupTable:
    now, idle_seconds = draft.conditions.now, draft.desired.settings.idle_seconds
    unpinned = {n for prefix, n in plan.group_of.items() if prefix not in pinned}
    steered, settings = {}, []
    for number, candidates in plan.candidates_of.items():
        is_pinned = number not in unpinned
        if found := draft.observed.groups.get(number):
            # One that still has an idle time may have connections with no pin.
            wait = found.idle_seconds if is_pinned else 0
            settles_at = draft.memory.settles_at.get(number, now + wait)
            steered[number] = Steered(
                candidates,
                found.weights,
                found.idle_seconds,
                settles_at if settles_at > now else 0.0,
                is_pinned,
            )
            continue
        layout = plan.layouts.get(number, ())
        inherited = layout or [
            ids[leg] for leg in plan.on_backup.get(number, ()) if leg in ids
        ]
        settles_at = now + idle_seconds if layout else 0.0
        group = Steered(
            candidates, collections.Counter(inherited), 0, settles_at, is_pinned
        )
        weights = group.wanted_weights(ids, draft.conditions.health_of, now)
        idle = group.wanted_idle_seconds(idle_seconds, now)
        steered[number] = group._replace(weights=weights, idle_seconds=idle)
        settings.append(GroupSetting(number, weights, idle, True, layout))
    if settings:
        draft.steps.append(steps.AddGroups(settings, plan.group_of))
    draft.memory = draft.memory._replace(
        settles_at={n: g.settles_at for n, g in steered.items() if g.settles_at > now}
    )
    used = {c.leg: ids[c.leg] for each in steered.values() for c in each.candidates}
    return GroupTable(steered, used, idle_seconds) if steered else GroupTable()


def _plan_weights(draft: Draft, table: GroupTable) -> GroupTable | None:
    """Returns the groups as they will be, or None if they cannot be changed."""
    conditions = draft.conditions
    settings = table.changes(conditions.health_of, conditions.now)
    rules = table.rule_changes(conditions.health_of)
    if table == conditions.groups and not (settings or rules):
        return table
    vanished = bool(conditions.groups.groups.keys() - draft.observed.groups.keys())
    step = steps.Steer(table, conditions.groups, settings, vanished, rules)
    is_taken = draft.add(step, "nexthop groups")
    return table.after(settings).with_rules(rules) if is_taken else None


def _uses(
    draft: Draft,
    selection: Selection,
    plan: groups.GroupPlan,
    classic: Mapping[Prefix, Candidates],
    shapes: Mapping[Prefix, tuple[Route, ...]],
    table: GroupTable,
    ids: Mapping[Leg, int],
) -> dict[Prefix, Use]:
    """Shares are as they were read, before any change of weights."""
    by_group = {}
    for number, group in table.groups.items():
        found = draft.observed.groups.get(number)
        counts = collections.Counter(found.layout if found else ())
        members = group.members(ids)
        shares = {leg: counts[ids[leg]] / BUCKETS for leg in members}
        if not any(shares.values()):
            shares = fair_shares(group.candidates, members)
        settling = number in draft.memory.settles_at
        by_group[number] = Use(group.candidates, shares, number, settling)
    uses = {}
    for prefix, (route, *_) in shapes.items():
        if prefix in classic:
            uses[prefix] = _plain_use(classic[prefix], route)
            continue
        use = by_group.get(plan.group_of.get(prefix, 0), Use((), {}))
        if absent := [c.leg for c in selection.ecmp[prefix] if c.leg not in ids]:
            use = use._replace(without_carrier=frozenset(absent))
        uses[prefix] = use
    return uses


def _plain_use(candidates: Candidates, route: Route) -> Use:
    return Use(candidates, fair_shares(candidates, unweighted(route.legs)))
