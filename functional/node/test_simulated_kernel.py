"""The kernel that the planner's unit tests simulate does what the real one does."""

import collections

from functional.node import base
from functional.sandbox import machine
from l3_route_agent.agent.reconcile.apply import Applier
from l3_route_agent.dataplane import client
from l3_route_agent.model import ip, limits
from l3_route_agent.plan import steps
from tests import payloads
from tests.random_routers import History
from tests.simulated_kernel import SimulatedKernel

SEEDS = range(4)
UPDATES = 6


def facts(observed, refused):
    """As one set, so that a failure shows only what differs."""
    if observed is None:
        return set()
    elements = observed.elements or {}
    return {
        *(("refused", each) for each in refused),
        *observed.links.values(),
        *(a for a in observed.addresses if not ip.is_made_from_mac(a.address)),
        *(r for r in observed.routes if not ip.is_link_local_v6(r.network)),
        *((name, *each) for name in elements for each in elements[name].items()),
        *(limit for _, limit in observed.limits),
        *observed.pins.rules,
        *observed.pins.routes,
        ("armed", observed.armed),
        *observed.nexthops.items(),
        *((n, frozenset(g.weights.items()), g[1]) for n, g in observed.groups.items()),
    }


class SimulatedKernelTest(base.NodeTest):
    with_route_plugin = True

    def test_each_step_of_random_histories_has_the_same_effect(self):
        self.configure("l3_route_agent", nexthop_dead_after=0)
        self.restart()
        self.agent.services.watcher.stop()
        apply = Applier.apply
        # By kind of step. A pass would swallow a failed assertion.
        wrong = collections.defaultdict(list)

        def apply_to_both(applier, step, desired):
            namespace, survey = desired.namespace, desired.survey
            simulated = SimulatedKernel(client.survey(namespace, survey))
            refused = apply(applier, step, desired)
            real = facts(client.survey(namespace, survey), refused)
            refused_there = simulated.apply(step)
            ours = facts(simulated.observe(survey), refused_there)
            difference = f"{step}: real {real - ours}, simulated {ours - real}"
            wrong[type(step)] += [difference] * (real != ours)
            return refused

        self.patch(Applier, "apply", apply_to_both)
        for seed in SEEDS:
            history = History(seed, with_resources=True)
            vrrp = payloads.with_vrrp({}, status="DOWN") if seed == SEEDS[-1] else {}
            for _ in range(UPDATES):
                payload = history.step() | history.additions() | vrrp
                payload = history.with_choices(payload, with_gateways=seed % 2)
                if not machine.IS_GUEST:
                    # Another kernel may lack tc's police action.
                    del payload[limits.PAYLOAD_KEY]
                self.agent.update(payload, wire=False)
            self.agent.remove(history.router_id)

        self.assertEqual([], [each for some in wrong.values() for each in some])
        self.assertEqual([], self.log_lines("a pass failed"))
        self.assertLessEqual(
            {steps.Plug, steps.Unplug, steps.RemoveAddresses, steps.DeleteNexthops},
            wrong.keys(),
        )
