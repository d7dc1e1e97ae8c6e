"""An HA router on two network nodes."""

import contextlib

from functional.cluster import base
from functional.sandbox import probes
from functional.sandbox.capture import Capture
from functional.sandbox.flows import Flows
from functional.sandbox.hosts import Namespace
from functional.sandbox.waiting import wait_until
from functional.sandbox.writes import Writes
from functional.stack.deployment import INTERNET
from functional.stack.traffic import Path, Traffic, wait_for_paths

FAR = {4: "172.16.0.1", 6: "2001:db8:f::1"}
PREFIXES = {4: "172.16.0.0/16", 6: "2001:db8:f::/48"}


class HaTest(base.ClusterTestCase):
    def setUp(self):
        super().setUp()
        self.build(is_ha=True)
        self.client = self.vm(self.a, self.compute, secured=True)
        self.appliances = [self.vm(self.b, self.compute), self.vm(self.b, self.inner)]
        for host in self.appliances:
            for address in FAR.values():
                host.add_address(address, "lo")
        self.route_through(self.appliances[0])
        self.find_roles()
        self.floating = self.floating_ip(self.client)

    def route_through(self, *hosts):
        routes = [(PREFIXES[v], host.address(v)) for v in (4, 6) for host in hosts]
        self.cloud.set_routes(self.router, *routes)

    def find_roles(self):
        self.active = self.cluster.active_node(self.router, self.gateway)
        (self.standby,) = {self.net1, self.net2} - {self.active}

    def reported_role(self, node):
        agents = self.api.get(f"/routers/{self.router.id}/l3-agents").json()["agents"]
        return next(each["ha_state"] for each in agents if each["host"] == node.name)

    def namespace(self, node):
        return node.namespace(f"qrouter-{self.router.id}")

    def paths(self, *versions):
        client, appliance, upstream = self.client, self.appliances[0], self.upstream
        paths = {
            4: [
                Path(
                    "floating IP", upstream, client, self.floating, upstream.address()
                ),
                Path("SNAT", appliance, upstream, INTERNET[4], self.gateway),
                Path("extra route", client, appliance, FAR[4], client.address()),
            ],
            6: [
                Path("IPv6 outside", client, upstream, INTERNET[6], client.address(6)),
                Path("IPv6 route", client, appliance, FAR[6], client.address(6)),
            ],
        }
        return [path for version in versions for path in paths[version]]

    def fail_over(self):
        """By cutting the active node off for a while. It comes back as the standby."""
        before = self.active
        self.addCleanup(before.set_cable, up=True)
        before.set_cable(up=False)
        wait_until(
            lambda: self.standby in self.cluster.holders(self.router, self.gateway),
            "a failover",
        )
        port = next(
            n
            for n in self.namespace(before).ip("link")
            if n["ifname"].startswith("ha-")
        )
        # Or both would be active when the cable is back, and either might yield.
        self.namespace(before).run("ip", "link", "set", port["ifname"], "down")
        wait_until(
            lambda: before not in self.cluster.holders(self.router, self.gateway),
            "it to yield",
        )
        # Its ports fall silent only when its agent has heard of the change.
        if before.l3_agent.running:
            wait_until(lambda: self.reported_role(before) == "standby", "it to say so")
        before.set_cable(up=True)
        self.namespace(before).run("ip", "link", "set", port["ifname"], "up")
        self.active, self.standby = self.standby, before
        if self.active.l3_agent.running:
            self.cluster.wait_for_bindings(self.cloud, self.router, self.active)
            # Stock's standby sends frames in the updates that this brings on.
            self.wait_for_updates()

    def wait_for_updates(self):
        def idle(node):
            log = node.l3_agent.log()
            began = log.count(f"Starting router update for {self.router.id}")
            return began == log.count(f"Finished a router update for {self.router.id}")

        wait_until(
            lambda: idle(self.net1) and idle(self.net2), "the updates to end", 90
        )

    @contextlib.contextmanager
    def assertUndisturbed(self, *versions, trunk_lasts=True):
        """No packet is lost, and the roles stay."""
        paths = self.paths(*versions)
        wait_for_paths(paths)
        trunk = Capture(Namespace("/proc/1/ns/net"), self.standby.outer_trunk)
        with trunk, Traffic(paths) as traffic:
            yield
            sent = self.routers_frames(trunk) if trunk_lasts else []
        self.assertEqual([], traffic.faults(), f"the standby sent {sent}")
        self.assertEqual([self.active], self.cluster.holders(self.router, self.gateway))

    def routers_frames(self, capture):
        macs = {
            port.mac_address
            for port in self.api.ports(device_id=self.router.id)
            if "ha_interface" not in port.device_owner
        }
        return [each for each in capture.packets() if each.source_mac in macs]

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
        self.route_through(*self.appliances)
        route = self.static_route("172.17.0.0/16", self.appliances[0].address())
        # Or the flows would keep their buckets from the leg that joins.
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
                with contextlib.closing(
                    Flows(self.client, self.appliances, address)
                ) as flows:
                    wait_until(
                        lambda flows=flows: set(flows.survey()) == set(self.appliances),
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
