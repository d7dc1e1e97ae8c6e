import random

import testtools

from l3_route_agent.model import ip
from l3_route_agent.model.candidates import Candidate, in_tiers
from l3_route_agent.model.health import Health
from l3_route_agent.model.kernel import BUCKETS, NEXTHOP_IDS, Group, Leg, Route
from l3_route_agent.model.routes import Selection
from l3_route_agent.plan import groups
from l3_route_agent.plan.choice import choose_legs
from l3_route_agent.plan.handback import plan_handback
from tests.observations import holding

A, B, C = LEGS = tuple(Leg("qr-00000000-00", bytes([10, 0, 0, n])) for n in (1, 2, 3))
IDS = dict(zip(LEGS, NEXTHOP_IDS[1:], strict=False))
GROUP = NEXTHOP_IDS[9]
P, Q = ip.parse_prefix("172.16.0.0/16"), ip.parse_prefix("172.17.0.0/16")


def group_of(*legs, busy=True):
    layout = tuple(IDS[legs[n * len(legs) // BUCKETS]] for n in range(BUCKETS))
    return Group({IDS[leg]: 1 for leg in legs}, 60, layout, busy)


def equals(*legs):
    return tuple(Candidate(0, leg) for leg in legs)


def in_order(*legs):
    return tuple(Candidate(tier, leg) for tier, leg in enumerate(legs))


def planned(wanted, routes=(), live_groups=None):
    observed = holding(
        routes, nexthops={i: leg for leg, i in IDS.items()}, groups=live_groups or {}
    )
    live = groups.live_routes(wanted, observed)
    return groups.plan_groups(wanted, live, observed, IDS, protect_flows=True)


def through(group, *prefixes):
    return [Route(*prefix, 0, (), group=group) for prefix in prefixes]


class ChoiceTest(testtools.TestCase):
    def test_which_legs_are_used(self):
        up, down, unknown, back = (
            Health.UP,
            Health.DOWN,
            Health.UNKNOWN,
            Health.RECOVERING,
        )
        for health, in_use, expected in (
            ((up, up, down), LEGS, [A, B]),
            ((up, back, down), [A], [A]),
            ((down, back, down), [A], [B]),
            ((down, down, down), [A], [A]),
            ((unknown, unknown, unknown), [A, C], [A, C]),
            ((unknown, unknown, down), [], [A, B]),
            ((up, back, down), [B], [A, B]),
            ((down, Health.DOUBTFUL, down), [A, B], [A, B]),
            ((down, Health.DOUBTFUL, back), [A, B], [B, C]),
            ((Health.UNPROBED,) * 3, [A], [A, B, C]),
        ):
            health_of = dict(zip(LEGS, health, strict=True)).get
            self.assertEqual(
                expected, list(choose_legs(equals(*LEGS), in_use, health_of)), health
            )

    def test_which_tier_is_used(self):
        up, down, unknown = Health.UP, Health.DOWN, Health.UNKNOWN
        back, doubtful = Health.RECOVERING, Health.DOUBTFUL
        for health, in_use, expected in (
            ((up, up, up), [C], A),
            ((down, up, up), [A], B),
            ((down, down, up), [A], C),
            ((doubtful, up, up), [A], A),
            ((down, unknown, doubtful), [A], A),
            ((down, down, down), [B], B),
            ((back, up, up), [B], B),
            ((back, doubtful, up), [B], B),
            ((back, down, down), [B], A),
            ((back, down, up), [B], C),
            ((unknown, unknown, unknown), [B], B),
            ((unknown, up, up), [B], B),
            ((unknown, unknown, unknown), [], A),
            ((down, unknown, up), [], B),
            ((down, down, down), [], A),
            ((Health.UNPROBED,) * 3, [C], A),
        ):
            health_of = dict(zip(LEGS, health, strict=True)).get
            self.assertEqual(
                {expected: 1}, choose_legs(in_order(*LEGS), in_use, health_of), health
            )

    def test_any_choice_is_of_one_tier_weighted_and_final(self):
        chance = random.Random(7)
        legs = [Leg(A.device, bytes([10, 0, 0, n])) for n in range(5)]
        for _ in range(3000):
            candidates = in_tiers(
                Candidate(chance.randint(1, 3), leg, chance.randint(1, 9))
                for leg in legs
            )
            health = {leg: chance.choice(list(Health)) for leg in legs}
            in_use = chance.sample(legs, chance.randint(0, 3))
            chosen = choose_legs(candidates, in_use, health.get)
            used = [each for each in candidates if each.leg in chosen]
            (tier,) = {each.tier for each in used}
            weights = [each.weight for each in used] if len(used) > 1 else [1]
            self.assertEqual(weights, list(chosen.values()))
            for each in candidates:
                if health[each.leg] is Health.UP:
                    self.assertTrue(each.tier > tier or each.leg in chosen)
                    self.assertNotEqual({Health.DOWN}, set(map(health.get, chosen)))
            self.assertEqual(chosen, choose_legs(candidates, chosen, health.get))


class GroupPlanTest(testtools.TestCase):
    def test_prefixes_with_the_same_legs_share_a_group(self):
        self.assertEqual(
            1, len(planned({P: equals(A, B), Q: equals(A, B)}).candidates_of)
        )

    def test_a_change_for_all_its_prefixes_is_made_in_place(self):
        plan = planned(
            {P: equals(*LEGS), Q: equals(*LEGS)},
            through(GROUP, P, Q),
            {GROUP: group_of(A, B)},
        )
        self.assertEqual(
            ({GROUP: equals(*LEGS)}, {}), (plan.candidates_of, plan.layouts)
        )

    def test_a_change_for_one_prefix_copies_the_buckets(self):
        live = group_of(A, B)
        plan = planned(
            {P: equals(A, B), Q: equals(*LEGS)}, through(GROUP, P, Q), {GROUP: live}
        )
        self.assertEqual(GROUP, plan.group_of[P])
        self.assertEqual({plan.group_of[Q]: live.layout}, plan.layouts)

    def test_a_plain_route_begins_with_all_buckets_on_its_leg(self):
        plan = planned({P: equals(A, B)}, [Route(*P, 0, (B,))])
        self.assertEqual([(IDS[B],) * BUCKETS], list(plan.layouts.values()))

    def test_equal_groups_merge_only_when_one_is_idle(self):
        for busy, count in ((True, 2), (False, 1)):
            live = {GROUP: group_of(A, B), GROUP + 1: group_of(A, B, busy=busy)}
            plan = planned(
                {P: equals(A, B), Q: equals(A, B)},
                through(GROUP, P) + through(GROUP + 1, Q),
                live,
            )
            self.assertEqual(count, len(plan.candidates_of))

    def test_backups_added_one_by_one_share_a_group_even_under_traffic(self):
        wanted = dict.fromkeys((P, Q), in_order(A, B))
        plan = planned(
            wanted, [*through(GROUP, P), Route(*Q, 0, (A,))], {GROUP: group_of(A)}
        )
        self.assertEqual(({P: GROUP, Q: GROUP}, {}), (plan.group_of, plan.layouts))

    def test_a_prefix_on_its_backup_joins_no_group_that_is_on_the_primary(self):
        wanted = dict.fromkeys((P, Q), in_order(A, B))
        plan = planned(
            wanted, [*through(GROUP, P), Route(*Q, 0, (B,))], {GROUP: group_of(A)}
        )
        self.assertNotEqual(GROUP, plan.group_of[Q])
        self.assertEqual({plan.group_of[Q]: {B}}, plan.on_backup)

    def test_the_prefix_whose_weights_change_gets_the_copy(self):
        live = group_of(A, B)
        wanted = {
            P: in_tiers([Candidate(1, A, 3), Candidate(1, B, 1)]),
            Q: equals(A, B),
        }
        plan = planned(wanted, through(GROUP, P, Q), {GROUP: live})
        self.assertEqual({plan.group_of[P]: live.layout}, plan.layouts)

    def test_no_busy_prefix_ever_gets_other_buckets_and_a_plan_is_stable(self):
        chance = random.Random(5)
        leg_sets = [(A, B), (A, C), (B, C), LEGS]
        prefixes = [ip.parse_prefix(f"172.{n}.0.0/16") for n in range(16, 24)]
        for _ in range(300):
            live = {
                GROUP + n: group_of(
                    *chance.choice(leg_sets), busy=chance.random() < 0.6
                )
                for n in range(3)
            }
            before = {prefix: chance.choice(list(live)) for prefix in prefixes[:6]}
            wanted = {prefix: equals(*chance.choice(leg_sets)) for prefix in prefixes}
            plan = planned(wanted, [through(g, p)[0] for p, g in before.items()], live)
            for prefix, legs in wanted.items():
                new, old = plan.group_of[prefix], before.get(prefix)
                self.assertEqual(legs, plan.candidates_of[new])
                if old and live[old].busy and new != old:
                    self.assertEqual(live[old].layout, plan.layouts[new])

            after = {
                number: group_of(*(each.leg for each in legs))
                for number, legs in plan.candidates_of.items()
            }
            routes = [through(g, p)[0] for p, g in plan.group_of.items()]
            self.assertEqual(plan.group_of, planned(wanted, routes, after).group_of)


class HandbackTest(testtools.TestCase):
    def test_a_wanted_route_keeps_its_living_legs_and_the_rest_go(self):
        backing = Route(*P, 1, (), kind=7)
        changes = plan_handback(
            [*through(GROUP, P, Q), backing],
            Selection({}, {}, routes={P: Route(*P, 0, LEGS)}, ecmp={P: equals(*LEGS)}),
            {number: leg for leg, number in IDS.items()},
            {GROUP: group_of(A, C)},
        )
        self.assertEqual(
            [
                (True, Route(*P, 0, (A, C))),
                (False, through(GROUP, Q)[0]),
                (False, backing),
            ],
            changes,
        )
