"""An HA router on two network nodes."""

from functional.cluster import base, ha_base
from functional.cluster.ha_base import FAR, PREFIXES
from functional.sandbox import probes
from functional.sandbox.capture import Capture
from functional.sandbox.flows import used_by_new_flows
from functional.sandbox.hosts import Namespace
from functional.sandbox.waiting import wait_until
from functional.sandbox.writes import Writes
from functional.stack.deployment import INTERNET
from functional.stack.traffic import wait_for_paths


class HaTest(ha_base.HaTestCase):
    def assertOneCopyOfEachRoute(self, node):
        for version, prefix in PREFIXES.items():
            routes = self.namespace(node).ip(
                f"-{version}", "route", "show", "exact", prefix
            )
            self.assertEqual(
                1, len([r for r in routes if r.get("type") != "unreachable"]), routes
            )

    @base.with_rp_filter(1)
    def test_ecmp_health_and_the_route_api_before_and_after_a_failover(self):
        self.share_between_appliances()
        route = self.static_route("172.17.0.0/16", self.appliances[0].address())
        wait_until(
            lambda: (
                [r["Share"] for r in self.active.table("routes", self.router.id)].count(
                    0.5
                )
                == 4
            ),
            lambda: f"even shares: {self.active.table('routes', self.router.id)}",
        )
        forward = self.port_forward(self.appliances[1])
        for failed_over in (False, True):
            if failed_over:
                with probes.TcpSession(
                    self.appliances[0], self.upstream, INTERNET[4]
                ) as session:
                    self.assertTrue(session.alive())
                    self.fail_over()
                    # Its source port was chosen at random: only conntrackd knows it.
                    self.assertTrue(session.alive(timeout=30))
            for address in FAR.values():
                wait_until(
                    lambda at=address: (
                        used_by_new_flows(self.client, self.appliances, at)
                        == set(self.appliances)
                    ),
                    "both legs",
                    60,
                )
            wait_for_paths([forward])
            self.assertRouteStatus(route, "ACTIVE", "answers")
        self.appliances[0].run("ip", "link", "set", "eth0", "arp", "off")
        self.assertRouteStatus(route, "NEXTHOP_DOWN")
        states = {row["State"] for row in self.standby.table("routes", self.router.id)}
        self.assertEqual({"standby"}, states)

    @base.with_rp_filter(2)
    def test_it_fails_over_and_back_with_both_agents_stopped(self):
        wait_for_paths(self.paths(4, 6))
        for node in (self.net1, self.net2):
            self.cluster.settle(node)
            self.addCleanup(self._ensure_ours, node)
            node.l3_agent.stop()
        for _ in range(2):
            self.fail_over()
            wait_for_paths(self.paths(4, 6))
        for node in (self.net1, self.net2):
            self.cluster.restart_agent(node)
        wait_for_paths(self.paths(4, 6))

    def test_restarts_and_a_reboot_of_the_standby_disturb_nothing(self):
        with self.assertUndisturbed(4, 6, trunk_lasts=False):
            self.cluster.settle(self.active)
            with Writes(self.namespace(self.active)) as writes:
                self.cluster.restart_agent(self.active)
            self.assertEqual({}, writes.seen)
            self.crash(self.standby)
            self.standby.boot()
            trunk = Capture(Namespace("/proc/1/ns/net"), self.standby.outer_trunk)
            self.standby.l2_agent.start()
            self.cluster.restart_agent(self.standby)
            wait_until(
                lambda: "keepalived -P" in self.standby.run("ps", "-eo", "args"),
                "keepalived",
                60,
            )
            self.cluster.settle(self.standby)
            # keepalived reloads on both nodes while one agent restarts.
            self.cloud.floating_ip(self.public, self.appliances[1])
            self.cluster.restart_agent(self.active)
            # Here too, so that a loss is reported with its likely cause.
            self.assertEqual([], self.routers_frames(trunk))
        with trunk:
            self.assertEqual([], self.routers_frames(trunk))
        for node in (self.net1, self.net2):
            self.assertOneCopyOfEachRoute(node)

    @base.with_rp_filter(1)
    def test_rolling_back_and_out_causes_no_failover(self):
        # Stock turns IPv6 forwarding off each time that it starts.
        with self.assertUndisturbed(4):
            for node in (self.standby, self.active):
                self.use_stock(node)
                self.release(node)
        self.assertOneCopyOfEachRoute(self.active)
        for node in (self.net1, self.net2):
            self.assertEqual([], self.namespace(node).ip("nexthop"))
            self.assertNotIn(
                "l3_route_agent", self.namespace(node).run("nft", "list", "tables")
            )
        with self.assertUndisturbed(4, 6):
            self.cluster.restart_agent(self.standby)
        # From stock to ours.
        self.fail_over()
        with self.assertUndisturbed(4, 6):
            self.cluster.restart_agent(self.standby)
        self.fail_over()
        self.use_stock(self.active)
        with self.assertUndisturbed(4, 6):
            self.cluster.restart_agent(self.active)
            self.cluster.settle(self.active)
        self.assertOneCopyOfEachRoute(self.active)
