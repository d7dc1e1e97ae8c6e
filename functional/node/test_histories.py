"""Any sequence of updates ends where building the last one from nothing does."""

import ipaddress
import re

from functional import convergence
from functional.node import base, kernel_state
from tests.random_routers import History

SEEDS = range(8)
UPDATES = 7


def _destination(route_line):
    word = route_line.removeprefix("unreachable ").split()[0]
    if word == "default":
        return ipaddress.ip_network("::/0" if " pref " in route_line else "0.0.0.0/0")
    return ipaddress.ip_network(word)


def _is_closed(route_line):
    """A route of the next higher metric only backs a group."""
    return "unreachable" in route_line and not re.search(
        r"metric (1|1023|1025)\b", route_line
    )


class HistoryTest(base.NodeTest):
    with_route_plugin = True

    def setUp(self):
        super().setUp()
        # No host answers here, and no flow needs its bucket kept.
        self.configure("l3_route_agent", nexthop_dead_after=0, ecmp_idle_timer=0)
        self.restart()

    def check(self, seed):
        history = History(seed, with_resources=seed % 4 > 0)
        for _ in range(UPDATES):
            last = history.step()
            self.agent.update(last, wire=False)
            # One pass is enough: the watcher has had no time to help.
            loop = self.agent.services.watcher.find(base.namespace_of(last).namespace)
            left = convergence.differences(last, loop.save_memory(), **self.settings)
            self.assertEqual([], left, seed)
        namespace = base.namespace_of(last)
        updated = kernel_state.snapshot(namespace, self.ovs)
        self.agent.remove(last["id"])
        self.agent.update(last, wire=False)
        fresh = kernel_state.snapshot(namespace, self.ovs)
        self.agent.remove(last["id"])

        # The one thing that history decides: a listed route that was in use and lost
        # its port is unreachable, where one that never had a port is absent.
        closed = {_destination(r) for r in updated["routes"] if _is_closed(r)}
        listed = {
            ipaddress.ip_network(route["destination"])
            for route in (*last["routes"], *last.get("router_routes", ()))
        }
        self.assertLessEqual(closed, listed, seed)
        for prefix in closed:
            working = [r for r in fresh["routes"] if _destination(r) == prefix]
            self.assertTrue(
                all(" dev qg-" in r and prefix.prefixlen == 0 for r in working)
            )
        for state in (updated, fresh):
            state["routes"] = [
                r for r in state["routes"] if _destination(r) not in closed
            ]
        self.assertEqual(fresh, updated, f"seed {seed}")

    def test_with_internal_ports(self):
        for seed in SEEDS:
            self.check(seed)

    def test_with_veth_ports(self):
        self.configure(ovs_use_veth=True)
        for seed in SEEDS[:3]:
            self.check(100 + seed)
