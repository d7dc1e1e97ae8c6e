"""ha_fast_failover: a standby calls an election, which only a dead node loses."""

import contextlib
import os
import subprocess
import sys
import time

from functional.cluster import ha_base
from functional.sandbox.capture import Capture
from functional.sandbox.hosts import Namespace
from functional.sandbox.processes import run
from functional.sandbox.promotions import Promotions
from functional.sandbox.waiting import wait_until
from functional.stack.traffic import wait_for_paths
from l3_route_agent.dataplane import hellos

ELECTION = "calling an election"
SOAK_SECONDS = int(os.environ.get("SOAK_SECONDS", "300"))
_FAST = {"l3_route_agent": {"ha_fast_failover": True}}


class _FastTestCase(ha_base.HaTestCase):
    agent_options = _FAST

    def setUp(self):
        super().setUp()
        wait_for_paths(self.paths(4))
        self.wait_for_heartbeats()
        self.cluster.wait_for_bindings(self.cloud, self.router, self.active)

    def wait_for_heartbeats(self, count=10):
        namespace = self.namespace(self.standby)
        (port,) = (n["ifname"] for n in namespace.ip("link") if "ha-" in n["ifname"])
        with Capture(namespace, port) as capture:

            def heard():
                found = capture.packets(protocol="hello")
                return sum(hellos.decode(each.payload).heartbeats for each in found)

            wait_until(lambda: heard() >= count, "heartbeats", 120)

    def hearing_standby(self):
        return Capture(Namespace("/proc/1/ns/net"), self.standby.outer_trunk)

    def promotions(self):
        return Promotions(self.standby, f"qrouter-{self.router.id}", self.gateway)

    @contextlib.contextmanager
    def losing(self, node, which):
        """Of the frames that the switch sends to a node."""
        table, cable = f"netdev loss{node.name}", node.outer_trunk
        hook = f'type filter hook egress device "{cable}" priority 0;'
        run("nft", f"table {table} {{ chain loss {{ {hook} {which} drop; }}; }}")
        try:
            yield
        finally:
            run("nft", f"delete table {table}")


class FastFailoverTest(_FastTestCase):
    # The harder case: our adverts must be signed.
    agent_options = _FAST | {
        "DEFAULT": {
            "ha_vrrp_advert_int": 4,
            "ha_vrrp_auth_type": "AH",
            "ha_vrrp_auth_password": "a-long-secret",
        }
    }

    def test_only_a_dead_node_is_replaced_and_before_vrrp_would(self):
        with self.promotions() as promotions:
            self.cluster.restart_agent(self.active, None, self.agent_options)
            self.wait_for_heartbeats()
            # Its keepalived answers the call that its silence brings on.
            active = self.namespace(self.active)
            active.set_sysctls({"net/ipv4/conf/all/arp_ignore": 8})
            self.active.l3_agent.stop()
            wait_until(lambda: ELECTION in self.standby.l3_agent.log(), "an election")
            active.set_sysctls({"net/ipv4/conf/all/arp_ignore": 0})
            self.cluster.restart_agent(self.active, None, self.agent_options)
            self.wait_for_heartbeats()
            # A standby that hears nobody does not know whose fault that is.
            since = self.standby.l3_agent.log_size()
            with (
                self.losing(self.standby, "counter"),
                self.hearing_standby() as capture,
            ):
                wait_until(
                    lambda: len(capture.packets(protocol="arp")) > 15, "it to ask"
                )
            self.wait_for_heartbeats()
            self.assertNotIn(ELECTION, self.standby.l3_agent.log(since=since))
            self.assertEqual(0, promotions.count)

        self.addCleanup(self.active.set_cable, up=True)
        self.active.set_cable(up=False)
        # By its own timers, keepalived cannot act within two more adverts.
        wait_until(
            lambda: self.standby in self.cluster.holders(self.router, self.gateway),
            "the election",
            timeout=8,
        )
        wait_for_paths(self.paths(4, 6))


class SoakTest(_FastTestCase):
    def test_busy_processors_restarts_and_loss_cause_no_failover(self):
        spin = f"import time\nend = time.time() + {SOAK_SECONDS + 300}\n"
        spin += "while time.time() < end: pass"
        with contextlib.ExitStack() as stack:
            promotions = stack.enter_context(self.promotions())
            for _ in range(2 * os.cpu_count()):
                spinner = stack.enter_context(
                    subprocess.Popen([sys.executable, "-c", spin])
                )
                stack.callback(spinner.kill)
            for node in (self.active, self.standby):
                stack.enter_context(self.losing(node, "numgen random mod 100 == 0"))
            deadline, restarts = time.monotonic() + SOAK_SECONDS, 0
            while time.monotonic() < deadline:
                node = (self.active, self.active, self.standby)[restarts % 3]
                self.cluster.restart_agent(node, None, self.agent_options)
                self.wait_for_heartbeats(100)
                restarts += 1
            # The standby has never had the address, so there were never two.
            self.assertEqual(0, promotions.count)
            self.assertEqual(
                [self.active], self.cluster.holders(self.router, self.gateway)
            )
