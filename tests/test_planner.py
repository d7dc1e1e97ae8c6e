"""Whole histories of a router, through the planner and a simulated kernel."""

import contextlib
import itertools
import random
import re

import testtools

from l3_route_agent.diagnosis.findings import findings
from l3_route_agent.model import ip, marks
from l3_route_agent.model.forwards import PAYLOAD_KEY as FORWARDS_KEY
from l3_route_agent.model.health import Health
from l3_route_agent.model.kernel import PIN_TABLES, UNREACHABLE, Address
from l3_route_agent.model.nat import Set
from l3_route_agent.model.parts import desire_parts
from l3_route_agent.model.router import Settings
from l3_route_agent.model.status import Sync
from l3_route_agent.plan import preview, steps
from l3_route_agent.plan.memory import Memory
from l3_route_agent.plan.planner import plan
from l3_route_agent.plan.rounds import Conditions, Ending, Hold, Progress
from l3_route_agent.plan.turns import Turn
from l3_route_agent.plan.weights import GroupTable
from tests import payloads
from tests.random_routers import NEXTHOPS, History
from tests.simulated_kernel import SimulatedKernel

SEEDS = range(40)
UPDATES = 6
SETTINGS = Settings(host="network", agent_mode="dvr_snat")
# A standby takes these in every pass.
ROUTINE = steps.ConfirmRole, steps.ForgetLearned


class CutShort(Exception):
    pass


class Agent:
    """The rounds of a pass, as agent/reconcile/reconciler.py runs them."""

    def __init__(self, kernel=None):
        self.kernel = kernel or SimulatedKernel()
        self.memory, self.groups = Memory(), GroupTable()
        self.down, self.now, self.overdue, self.hold = set(), 0, (), None

    def health_of(self, leg):
        return Health.DOWN if leg.nexthop in self.down else Health.UP

    def run(self, desired, confirmed=True, most_steps=None):
        """Returns the steps that it took."""
        progress, taken = Progress(), []
        for _ in range(100):
            conditions = Conditions(
                dict(self.kernel.rows), self.health_of, self.now, confirmed, self.groups
            )._replace(overdue=self.overdue, hold=self.hold)
            observed = self.kernel.observe(desired.survey)
            found = plan(desired, observed, self.memory, conditions, progress)
            self.memory = found.memory
            for step in found.steps:
                if len(taken) == most_steps:
                    raise CutShort
                taken.append(step)
                if isinstance(step, steps.Steer):
                    self.groups = step.table.after(step.settings).with_rules(step.rules)
                if refused := self.kernel.apply(step):
                    progress = found.after_refusal(step, refused)
                    break
            else:
                if isinstance(found.then, Ending):
                    self.result, self.memory, follow_up = found.then
                    return [*taken, *follow_up]
                progress = found.after_stage(found.then)
        raise AssertionError("the pass does not end")

    def findings(self, desired):
        health = {each: self.health_of(each) for each in desired.selection.targets}
        saved = preview.save(desired, self.memory, health, b"", {})
        observed = self.kernel.observe(desired.survey)
        return findings(desired, observed, self.kernel.rows, saved)

    def settle(self, desired):
        """Until copied groups have their weights."""
        self.now += SETTINGS.idle_seconds
        self.run(desired, confirmed=False)


def history_of(seed):
    """One namespace's desired states: of a legacy, an HA or a distributed router."""
    history = History(seed, with_resources=seed % 3 > 0)
    vrrp = payloads.with_vrrp({})
    vrrp["_ha_interface"]["id"] = history.router_id
    for _ in range(UPDATES):
        payload = history.step() | (history.additions() if seed % 5 else {})
        if seed % 2 == 0 or seed % 8 == 1:
            payload = history.with_choices(payload, with_gateways=seed % 8 < 3)
        if seed % 4 == 2:
            payload |= vrrp
        elif seed % 4 == 3:
            payload = payloads.distributed(payload, "network")
            payload |= {"_floatingip_agent_interfaces": []}
        yield desire_parts(payload, SETTINGS).namespaces[0]


def forwarding(kernel):
    """With groups' ids and legs' numbers, which are arbitrary, replaced by legs."""
    elements = dict(kernel.elements or {})
    numbered = Set.NEXTHOP_PINS_V4, Set.NEXTHOP_PINS_V6, Set.GATEWAY_PINS
    legs = {
        mark & field: (field, leg)
        for name in numbered
        for leg, mark in elements.get(name, {}).items()
        for field in (marks.ONWARD, marks.BACK)
    }

    def leg_in(mark):
        return legs.get(mark & marks.ONWARD or mark & marks.BACK)

    elements[Set.OWN_LEG_PINS] = {
        tuple(map(leg_in, k)) for k in elements.get(Set.OWN_LEG_PINS, ())
    }
    elements[Set.FOREIGN_PINS] = {
        (d, leg_in(m)) for d, m in elements.get(Set.FOREIGN_PINS, ())
    }
    for name in (*numbered, Set.OWNER_PINS, Set.FLOATING_PINS):
        elements[name] = {k: leg_in(m) for k, m in elements.get(name, {}).items()}
    elements[Set.SAME_PINS] = {leg_in(m) for m, _ in elements.get(Set.SAME_PINS, ())}

    def members(number):
        group = kernel.groups.get(number)
        weights = group.weights if group else {number: 1} if number else {}
        return frozenset((kernel.nexthops[n], weight) for n, weight in weights.items())

    return {
        "routes": {(*r._replace(group=0), members(r.group)) for r in kernel.routes},
        "nexthops": sorted(kernel.nexthops.values()),
        "rest": (kernel.links, kernel.rows, kernel.addresses, elements),
        "limits": sorted(kernel.limits.values()),
        "policy": (
            {(*r._replace(mark=0), leg_in(r.mark)) for r in kernel.rules},
            kernel.neighbours,
        ),
    }


def damage(kernel, desired, chance):
    """What an operator's slip might do."""
    routes = [
        route
        for route in kernel.routes
        # Only its own route remembers that a prefix is closed.
        if route.prefix not in desired.selection.pending
        # A standby has no use for its connected route.
        and not (desired.virtual and route.is_on_link)
    ]
    victims = {
        kernel.routes.remove: routes,
        kernel.remove_address: list(kernel.addresses),
        lambda number: kernel.delete_nexthops([number]): [
            *kernel.nexthops,
            *kernel.groups,
        ],
        kernel.rules.remove: list(kernel.rules),
        kernel.limits.pop: list(kernel.limits),
        kernel.set_down: list(kernel.links),
        lambda _: setattr(kernel, "elements", None): [0],
        lambda _: setattr(kernel, "armed", False): [0],
    }
    edit, some = chance.choice([each for each in victims.items() if each[1]])
    edit(chance.choice(sorted(some)))


class HistoryTest(testtools.TestCase):
    def assertNothingLeft(self, agent, desired, seed):
        self.assertEqual([], agent.findings(desired), seed)
        taken = agent.run(desired, confirmed=False)
        self.assertEqual([], [s for s in taken if not isinstance(s, ROUTINE)], seed)
        self.assertIs(Sync.IN_SYNC, agent.result.sync)

    def assertAsFresh(self, agent, desired, seed):
        """But listed routes that were in use and lost their port are closed."""
        fresh = Agent()
        fresh.down, fresh.kernel.forbidden = agent.down, agent.kernel.forbidden
        fresh.run(desired)
        agent.settle(desired)
        ours, theirs = forwarding(agent.kernel), forwarding(fresh.kernel)
        closed = {
            r[:2] for r in ours["routes"] - theirs["routes"] if r[4] == UNREACHABLE
        }
        self.assertLessEqual(
            closed, agent.result.installed.selection.pending.keys(), seed
        )
        if not closed.isdisjoint(desired.selection.gateway_defaults):
            # Their pins are gone with them.
            return
        for each in (ours, theirs):
            if closed:
                each["routes"] = {r for r in each["routes"] if r[8] not in PIN_TABLES}
            each["routes"] = {r for r in each["routes"] if r[:2] not in closed}
        self.assertEqual(theirs, ours, seed)

    def test_after_a_plan_is_applied_the_next_is_empty(self):
        for seed in SEEDS:
            agent = Agent()
            agent.kernel.busy = seed % 5 < 3
            for desired in history_of(seed):
                agent.run(desired)
                self.assertNothingLeft(agent, desired, seed)

    def test_any_order_of_changes_forwards_as_a_fresh_build_does(self):
        for seed in SEEDS:
            chance, (*earlier, last) = random.Random(seed), history_of(seed)
            agent = Agent()
            agent.kernel.busy = seed % 5 < 3
            for desired in chance.sample(earlier, len(earlier)):
                agent.down = {ip.parse_address(n) for n in chance.sample(NEXTHOPS, 4)}
                agent.run(desired)
            agent.down = set()
            agent.run(last)
            self.assertAsFresh(agent, last, seed)

    def test_a_pass_cut_short_at_any_step_converges(self):
        for seed, restarts in itertools.product(SEEDS[:16], (False, True)):
            *_, first, last = history_of(seed)
            for most_steps in itertools.count():
                agent = Agent()
                agent.kernel.busy = seed % 5 < 3
                agent.run(first)
                with contextlib.suppress(CutShort):
                    agent.run(last, most_steps=most_steps)
                    break
                agent = Agent(agent.kernel) if restarts else agent
                agent.run(last)
                self.assertNothingLeft(agent, last, (seed, most_steps))
                self.assertAsFresh(agent, last, (seed, most_steps))

    def test_check_finds_any_damage_and_one_update_mends_it(self):
        for seed in SEEDS:
            chance, agent = random.Random(seed), Agent()
            for desired in history_of(seed):
                agent.run(desired)
                damage(agent.kernel, desired, chance)
                found, taken = agent.findings(desired), agent.run(desired)
                wrote = any(not isinstance(step, ROUTINE) for step in taken)
                self.assertEqual((True, True), (bool(found), wrote), (seed, taken))
                self.assertNothingLeft(agent, desired, seed)

    def test_a_refused_nexthop_fails_alone(self):
        for seed in SEEDS:
            chance, agent = random.Random(seed), Agent()
            bad = {ip.parse_address(each) for each in chance.sample(NEXTHOPS, 3)}
            agent.kernel.forbidden = bad
            for desired in history_of(seed):
                agent.run(desired)
                installed = agent.result.installed
                refusals = installed.selection.refusals
                self.assertLessEqual(refusals.keys(), bad, seed)
                self.assertEqual({}, installed.refused, seed)
                without = desired.hindered(frozenset(), refusals)
                # Pins are numbered before the kernel refuses anything.
                of_pins = re.compile(r"_pins|table 380\d{7}").search
                left = (f for f in agent.findings(without) if not of_pins(f.subject))
                self.assertEqual([], list(left), seed)


class UnfinishedWorkTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.payload = payloads.router(
            payloads.port(1, "10.1.0.1/24"),
            payloads.port(2, "10.2.0.1/24"),
            gateway=payloads.port(9, "198.18.0.2/24"),
        )
        self.floating = [payloads.floating_ip("198.18.0.50", "10.1.0.10")]
        self.agent = Agent()

    def desire(self, **changes):
        return desire_parts(self.payload | changes, SETTINGS).namespaces[0]

    def cut_short_after_its_routes(self, **changes):
        self.agent.run(self.desire())
        desired = self.desire(_floatingips=self.floating, **changes)
        self.assertRaises(CutShort, self.agent.run, desired, most_steps=2)
        self.assertIn("172.16.0.0/16 via 10.2.0.10", self.routes())

    def routes(self):
        return "\n".join(map(str, self.agent.kernel.routes))

    def test_a_pass_cut_short_still_owes_its_sweep_and_its_announcements(self):
        last = self.desire(_floatingips=self.floating)
        for most_steps in range(3):
            agent = Agent()
            agent.run(self.desire())
            self.assertRaises(CutShort, agent.run, last, most_steps=most_steps)
            *_, drop, add, announce = agent.run(last)
            self.assertEqual((ip.parse_address("198.18.0.50"),), drop.sweep.changed)
            self.assertEqual(last.aliases, (*add.changes,))
            self.assertEqual(set(last.aliases), announce.addresses)

    def test_flows_on_a_route_that_no_pass_finished_are_swept_when_it_goes(self):
        route = payloads.route("172.16.0.0/16", "10.2.0.10")
        self.cut_short_after_its_routes(routes=[route])
        taken = self.agent.run(self.desire())
        (drop,) = (each for each in taken if isinstance(each, steps.DropConnections))
        self.assertIn(
            (ip.parse_prefix("172.16.0.0/16"), Turn.OUTWARD), drop.sweep.turns
        )

    def test_a_route_that_no_pass_finished_is_closed_when_its_port_goes(self):
        route = payloads.resource("172.16.0.0/16", "10.2.0.10")
        self.cut_short_after_its_routes(router_routes=[route])
        portless = payloads.resource("172.16.0.0/16", None, id=route["id"])
        self.agent.run(self.desire(router_routes=[portless]))
        self.assertIn("172.16.0.0/16 unreachable", self.routes())

    def test_one_that_the_kernel_never_took_is_not_closed(self):
        route = payloads.resource("172.16.0.0/16", "10.2.0.10")
        self.agent.kernel.forbidden = {ip.parse_address("10.2.0.10")}
        self.agent.run(self.desire(router_routes=[route]))
        portless = payloads.resource("172.16.0.0/16", None, id=route["id"])
        self.agent.run(self.desire(router_routes=[portless]))
        self.assertNotIn("172.16.0.0/16", self.routes())

    def test_a_forwards_address_that_is_refused_is_not_active(self):
        forward, apply = (
            payloads.forward("198.18.0.70", 80, "10.1.0.10"),
            self.agent.kernel.apply,
        )
        self.agent.run(self.desire())
        self.agent.kernel.apply = lambda step: (
            dict.fromkeys(step.changes, "no")
            if isinstance(step, steps.AddAddresses)
            else apply(step)
        )
        self.agent.run(self.desire(**{FORWARDS_KEY: [forward]}))
        self.assertEqual(
            {forward["floatingip_id"]: "ERROR"}, self.agent.result.statuses
        )

    def test_at_an_upgrade_forwards_are_swept_again_once_stocks_rules_are_gone(self):
        forward = payloads.forward("198.18.0.70", 80, "10.1.0.10")
        desired = self.desire(**{FORWARDS_KEY: [forward]})
        self.agent.run(desired)
        self.agent.hold = Hold.AWAITING_TABLE
        release, drop = self.agent.run(desired, confirmed=False)
        self.assertIsInstance(release, steps.ReleaseIptables)
        self.assertEqual((ip.parse_prefix("198.18.0.70"),), drop.sweep.doubted)

    def test_a_refused_table_keeps_back_only_the_floating_ips_that_it_lacks(self):
        self.payload, kernel = payloads.with_vrrp(self.payload), self.agent.kernel
        desired = self.desire()
        self.agent.run(desired)
        role = Address(desired.router.vrrp.port.device, bytes([169, 254, 0, 7]), 24)
        kernel.addresses[role] = True
        self.agent.run(desired)

        apply = kernel.apply
        kernel.apply = lambda step: (
            {steps.WHOLE: "no"} if isinstance(step, steps.Table) else apply(step)
        )
        last = self.desire(_floatingips=self.floating)
        self.agent.overdue = *last.virtual.addresses, *last.virtual.routes
        self.agent.run(last)
        self.assertIn("0.0.0.0/0 via 198.18.0.1", self.routes())
        lacking = set(last.virtual.addresses) - kernel.addresses.keys()
        self.assertEqual(["198.18.0.50"], [ip.show(each.address) for each in lacking])
