"""The part of a pass that writes routes, and the nexthop objects under them."""

import collections
import time
from collections.abc import Callable, Mapping

from l3_route_agent.agent.nexthops.steering import Steered, Steering
from l3_route_agent.agent.reconcile import batches
from l3_route_agent.agent.result import Outcome
from l3_route_agent.dataplane import entrypoints
from l3_route_agent.dataplane.nexthops import NO_CARRIER
from l3_route_agent.model import ip
from l3_route_agent.model.candidates import Candidates, unweighted, working_first
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.ip import Prefix
from l3_route_agent.model.kernel import BUCKETS, GroupSetting, Leg, Observed, Route
from l3_route_agent.model.route_states import Installed, Use, fair_shares
from l3_route_agent.model.routes import Selection
from l3_route_agent.plan import groups, guards, routes
from l3_route_agent.plan.routes import RouteChange

Refused = dict[RouteChange, str]


class _NexthopsRefused(Exception):
    """The selection must be made again without them."""

    def __init__(self, causes: Mapping[bytes, str]) -> None:
        self.causes = causes


class _GroupsRefused(Exception):
    """Their prefixes must make do with plain routes."""

    def __init__(self, causes: Mapping[Prefix, str]) -> None:
        self.causes = causes


class Routing:
    def __init__(
        self, namespace: str, current_health: Callable[[], groups.HealthOf]
    ) -> None:
        self._namespace = namespace
        self._current_health = current_health
        self.steering = Steering(namespace, current_health)
        # Multipath routes that were live when we began: a group would move their flows.
        self._classic: set[Prefix] | None = None
        self._last = batches.LastRoutes()
        self._served: guards.Served | None = None

    def convert(self) -> None:
        self._classic = set()

    def close_pending(
        self, desired: Desired, observed: Observed, outcome: Outcome
    ) -> bool:
        """Returns whether it wrote anything."""
        if self._served is None:
            self._served = guards.presumably_served(desired, observed)
        changes = guards.plan_guards(desired, observed, self._served)
        outcome.problems += batches.problems(self._write(changes))
        return bool(changes)

    def converge(
        self,
        desired: Desired,
        lost: frozenset[str],
        observed: Observed,
        observe_again: Callable[[], Observed],
        outcome: Outcome,
    ) -> None:
        refusals: dict[bytes, str] = {}
        ungrouped: set[Prefix] = set()
        served = self._served or set()
        while True:
            feasible = desired.hindered(lost, refusals)
            self._served = guards.now_served(feasible, served)
            closed = guards.closed_routes(feasible, observed, served)
            try:
                self._converge(feasible, observed, closed, ungrouped, outcome)
                return
            except _NexthopsRefused as refused:
                # Each round has fewer nexthops, so this ends.
                refusals.update(refused.causes)
            except _GroupsRefused as refused:
                ungrouped.update(refused.causes)
                outcome.incomplete = True
                outcome.problems += (
                    batches.refusal(f"nexthop group for {prefix}", cause)
                    for prefix, cause in refused.causes.items()
                )
            observed = observe_again()

    def _converge(
        self,
        desired: Desired,
        observed: Observed,
        closed: Mapping[Prefix, Route],
        ungrouped: set[Prefix],
        outcome: Outcome,
    ) -> None:
        selection, settings = desired.selection, desired.settings
        live = groups.live_routes(selection.ecmp, observed)
        if self._classic is None:
            self._classic = {p for p, route in live.items() if len(route.legs) > 1}
        if desired.virtual:
            # Those are keepalived's, which is about to remove them.
            self._classic.clear()
        if not outcome.lost:
            self._classic.intersection_update(selection.ecmp)

        working = outcome.working
        ordered = {c: working_first(c, working) for c in set(selection.ecmp.values())}
        classic: dict[Prefix, Candidates] = {}
        ecmp: dict[Prefix, Candidates] = {}
        for prefix, candidates in selection.ecmp.items():
            plain = (
                not settings.use_groups
                or prefix in self._classic
                or prefix in ungrouped
            )
            (classic if plain else ecmp)[prefix] = ordered[candidates]
        ids = self._make_nexthops(set(ecmp.values()), desired, observed)
        ecmp = groups.with_objects(ecmp, ids)
        plan = groups.plan_groups(
            ecmp, live, observed, ids, bool(settings.idle_seconds)
        )
        steered = self._make_groups(plan, observed, ids, settings.idle_seconds)

        shapes = groups.shape_routes(
            selection, plan, classic, live, observed, self._current_health()
        )
        wanted = routes.wanted_routes(desired, closed, shapes)
        changes = routes.plan_routes(desired, observed, wanted)
        # A live group changes after its old prefixes leave, and before new ones come.
        arriving = [
            c for c in changes if c.install and c.route.group in observed.groups
        ]
        if arriving:
            waiting = set(arriving)
            refused = self._write(
                [c for c in changes if c.install and c not in waiting]
            )
            arriving += (c for c in changes if not c.install)
        else:
            refused = self._write(changes)
        in_step = self._steer(steered, ids, desired, observed, outcome)
        refused |= self._write(arriving)
        self._blame_nexthops(refused, selection)
        # A group that could not be changed still needs its former nexthops.
        if in_step and (stale := groups.stale_objects(observed, plan, ids)):
            with outcome.failing_alone("stray nexthop objects"):
                entrypoints.delete_nexthops(self._namespace, stale)

        outcome.problems += selection.problems
        self._last.note(wanted, changes, refused, outcome)
        outcome.installed = Installed(
            router=desired.router,
            selection=selection,
            uses=self._uses(selection, plan, classic, shapes, observed, ids),
            refused={c.route.prefix: why for c, why in refused.items() if c.install},
            working_devices=working,
            standby=desired.standby,
            unprobed=desired.unprobed,
        )
        if desired.is_shared:
            outcome.refused_floating.update(
                c.route.network for c in refused if c.install
            )
        settling = [group.settles_at for group in steered.values() if group.settling]
        if settling:
            outcome.revisit_after = min(settling) - time.monotonic()

    def _make_nexthops(
        self, leg_sets: set[Candidates], desired: Desired, observed: Observed
    ) -> dict[Leg, int]:
        """A leg whose port has no carrier gets no id."""
        ids = groups.nexthop_ids(observed)
        missing = sorted({c.leg for each in leg_sets for c in each} - ids.keys())
        if not missing:
            return ids
        on_link = [r for r in desired.selection.routes.values() if r.is_on_link]
        self._write(
            [c for c in routes.plan_routes(desired, observed, on_link) if c.install]
        )
        new = list(zip(groups.free_ids(observed), missing, strict=False))
        # First a dry run: objects made beside a refused one might be needless.
        for dry_run in (True, False):
            causes = entrypoints.add_nexthops(
                self._namespace, new, dry_run, bool(desired.virtual)
            )
            bad = {
                new[i][1].gateway: why for i, why in causes.items() if why != NO_CARRIER
            }
            if bad:
                raise _NexthopsRefused(bad)
            new = [each for position, each in enumerate(new) if position not in causes]
        return ids | {leg: number for number, leg in new}

    def _make_groups(
        self,
        plan: groups.GroupPlan,
        observed: Observed,
        ids: dict[Leg, int],
        idle_seconds: int,
    ) -> dict[int, Steered]:
        steered, settings = {}, []
        health_of = self._current_health()
        for number, candidates in plan.candidates_of.items():
            if found := observed.groups.get(number):
                steered[number] = Steered(candidates, found.weights, found.idle_seconds)
                continue
            layout = plan.layouts.get(number, ())
            settles_at = time.monotonic() + idle_seconds if layout else 0.0
            inherited = layout or [
                ids[leg] for leg in plan.on_backup.get(number, ()) if leg in ids
            ]
            weights = collections.Counter(inherited)
            group = Steered(candidates, weights, idle_seconds, settles_at)
            group.weights = group.wanted_weights(ids, health_of)
            steered[number] = group
            settings.append(
                GroupSetting(number, group.weights, idle_seconds, True, layout)
            )
        if settings and (causes := entrypoints.write_groups(self._namespace, settings)):
            raise _GroupsRefused(
                {p: causes[n] for p, n in plan.group_of.items() if n in causes}
            )
        return steered

    def _steer(
        self,
        steered: dict[int, Steered],
        ids: dict[Leg, int],
        desired: Desired,
        observed: Observed,
        outcome: Outcome,
    ) -> bool:
        """Returns whether every group now has the members that it should."""
        vanished = self.steering.groups.keys() - observed.groups.keys()
        idle_seconds = desired.settings.idle_seconds
        if (
            self.steering.adopt(steered, ids, idle_seconds, outcome.steered_before)
            or vanished
        ):
            outcome.written.append("nexthop groups")
        with outcome.failing_alone("nexthop groups"):
            self.steering.steer()
            return True
        return False

    def _blame_nexthops(self, refused: Refused, selection: Selection) -> None:
        """A nexthop that the kernel refuses must not take the other legs along."""
        trials = list(
            {
                (ip.version(change.route.network), leg)
                for change in refused
                for leg in unweighted(change.route.legs)
                if change.install and leg.gateway in selection.legs
            }
        )
        if trials and (causes := entrypoints.try_legs(self._namespace, trials)):
            bad = {trials[i][1].gateway: cause for i, cause in causes.items()}
            if not bad.keys() <= selection.refusals.keys():
                raise _NexthopsRefused(bad)

    def _write(self, changes: list[RouteChange]) -> Refused:
        return batches.send(entrypoints.change_routes, self._namespace, changes)

    def _uses(
        self,
        selection: Selection,
        plan: groups.GroupPlan,
        classic: Mapping[Prefix, Candidates],
        shapes: Mapping[Prefix, tuple[Route, ...]],
        observed: Observed,
        ids: dict[Leg, int],
    ) -> dict[Prefix, Use]:
        """Shares are as they were read; a write brings on another pass."""
        by_group = {}
        for number, group in self.steering.groups.items():
            found = observed.groups.get(number)
            counts = collections.Counter(found.layout if found else ())
            members = group.members(ids)
            shares = {leg: counts[ids[leg]] / BUCKETS for leg in members}
            if not any(shares.values()):
                shares = fair_shares(group.candidates, members)
            by_group[number] = Use(group.candidates, shares, number, group.settling)
        uses = {}
        for prefix, (route, *_) in shapes.items():
            if prefix in classic:
                shares = fair_shares(classic[prefix], unweighted(route.legs))
                uses[prefix] = Use(classic[prefix], shares)
                continue
            use = by_group.get(plan.group_of.get(prefix, 0), Use((), {}))
            if absent := [c.leg for c in selection.ecmp[prefix] if c.leg not in ids]:
                use = use._replace(without_carrier=frozenset(absent))
            uses[prefix] = use
        return uses
