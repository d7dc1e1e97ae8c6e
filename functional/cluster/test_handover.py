"""An HA router's role moves by a drain, or away from a lost uplink."""

import json

from functional.cluster import base, ha_base
from functional.sandbox import probes
from functional.sandbox.capture import Capture
from functional.sandbox.hosts import Namespace
from functional.sandbox.promotions import Promotions
from functional.sandbox.waiting import wait_until
from functional.stack.deployment import INTERNET
from functional.stack.traffic import Traffic, wait_for_paths


def keepaliveds_first(capture):
    """Whether they came. It sends five requests, and we follow each with a reply."""
    found = (p for p in capture.packets(protocol="arp") if p.source == p.destination)
    return sum(1 if each.payload[7] == 1 else -1 for each in found) >= 5


class HandoverTest(ha_base.HaTestCase):
    def setUp(self):
        super().setUp()
        for node in (self.net1, self.net2):
            self.addCleanup(node.command, "undrain", "--no-return")
        wait_for_paths(self.paths(4, 6))
        self.cluster.wait_for_bindings(self.cloud, self.router, self.active)

    def move(self, node, *words, status=0):
        """Returns the router's row."""
        result = node.command(*words, "--wait=90", "-f", "json")
        self.assertEqual(status, result.returncode, result)
        return next(r for r in json.loads(result.stdout) if r["ID"] == self.router.id)

    def assertActive(self, node):
        wait_until(
            lambda: self.cluster.holders(self.router, self.gateway) == [node],
            f"{node} alone to be active",
            60,
        )

    def promotions(self, node):
        return Promotions(node, f"qrouter-{self.router.id}", self.gateway)

    def next_hops(self, node):
        """Those that the IPv4 prefix's group has now."""
        namespace = self.namespace(node)
        objects = {each["id"]: each for each in namespace.ip("nexthop")}
        return {
            objects[member["id"]]["gateway"]
            for route in namespace.ip("route", "show", ha_base.PREFIXES[4])
            for member in objects.get(route.get("nhid"), {}).get("group", ())
        }

    @base.with_rp_filter(2)
    def test_a_drain_keeps_sessions_and_health_and_undrain_brings_the_role_back(self):
        self.share_between_appliances()
        alive, dead = self.appliances
        both = {each.address() for each in self.appliances}
        wait_until(lambda: self.next_hops(self.standby) == both, "both nexthops")
        dead.run("ip", "link", "set", "eth0", "arp", "off")
        wait_until(
            lambda: self.next_hops(self.standby) == {alive.address()},
            "the standby to learn of the dead nexthop",
        )
        self.standby.run("ovs-appctl", "tnl/neigh/flush")
        with Traffic(self.paths(4, 6)) as traffic:
            with Capture(alive) as capture:
                self.assertEqual("standby", self.move(self.active, "drain")["State"])
                self.assertActive(self.standby)
                wait_until(lambda: keepaliveds_first(capture), "its announcements")
                mac = self.cloud.router_port(self.router, self.b).mac_address
                wait_until(
                    lambda: len(capture.packets(protocol="rarp", source_mac=mac)) > 2,
                    "the successor to repeat the router's MAC",
                )
            self.assertEqual({alive.address()}, self.next_hops(self.standby))
            self.assertIn("This node is drained", self.active.command("list").stderr)
            self.cluster.wait_for_bindings(self.cloud, self.router, self.standby)
            self.assertEqual("active", self.reported_role(self.standby))

            self.assertEqual("active", self.move(self.active, "undrain")["State"])
            self.assertActive(self.active)
            self.cluster.wait_for_bindings(self.cloud, self.router, self.active)
        self.assertEqual([], traffic.broken_sessions)
        # A source that changed would be a connection that the new node did not know.
        self.assertEqual([], [each for each in traffic.faults() if "lost" not in each])
        # A lost announcement, or a MAC that goes back, costs more.
        self.assertLess(
            max(traffic.most_lost_in_a_row().values()), 10, traffic.faults()
        )
        history = self.active.command("history", self.router.id, "-f", "json").stdout
        self.assertIn(f"handing the role to '{self.standby}'", history)
        dead.run("ip", "link", "set", "eth0", "arp", "on")
        wait_until(lambda: self.next_hops(self.standby) == both, "its return", 60)

    def test_a_standby_gets_the_tunnels_that_l2population_has_not_sent(self):
        node, floods = self.standby, []

        def count_floods():
            listing = ("ovs-ofctl", "dump-flows", "br-tun")
            return sum("output:" in node.run(*listing, each) for each in floods)

        self.addCleanup(self._ensure_ours, node)
        node.l3_agent.stop()
        for network in (self.a, self.b):
            device = f"qr-{self.cloud.router_port(self.router, network).id[:11]}"
            tag = node.run("ovs-vsctl", "get", "Port", device, "tag").strip()
            floods.append(f"table=22,dl_vlan={tag}")
            node.run("ovs-ofctl", "del-flows", "br-tun", floods[-1])
        self.assertEqual(0, count_floods())
        self.cluster.restart_agent(node)
        if self.cluster.tenant_networks == "vxlan":
            wait_until(lambda: count_floods() == 2, "the tunnels of both networks", 60)
        self.cluster.wait_for_bindings(self.cloud, self.router)
        self.find_roles()
        self.move(self.active, "drain")
        self.assertActive(self.standby)
        wait_for_paths(self.paths(4, 6))

    def test_ports_that_are_being_rebound_lose_nothing(self):
        new, ports = self.standby, list(self.api.ports(device_id=self.router.id))
        ports = [each.id for each in ports if "ha_interface" not in each.device_owner]

        def guarded():
            listing = ("ovs-ofctl", "--names", "-OOpenFlow14", "dump-flows", "br-int")
            flows = [f for f in new.run(*listing).splitlines() if "hard_timeout" in f]
            return sum(each[:11] in flow for each in ports for flow in flows)

        def bind(host):
            for each in ports:
                self.api.update_port(each, binding_host_id=host)

        def were_all_kept():
            # The moment of a rebinding, drawn out until the L2 agent has seen it.
            bind("nowhere")
            return all(
                f"port {each} off the dead" in new.l3_agent.log() for each in ports
            )

        self.assertEqual(0, self.active.command("drain").returncode)
        wait_until(lambda: guarded() == len(ports), "the ports to be guarded", 60)
        with Traffic(self.paths(4, 6)) as traffic:
            wait_until(were_all_kept, "the L2 agent to try the dead VLAN", 60)
            traffic.wait_for_echoes()
            bind(new.name)
            self.cluster.wait_for_bindings(self.cloud, self.router, new)
        self.assertEqual([], traffic.broken_sessions)
        # ovs-vswitchd may read the first of the two writes alone. The L2 agent's next
        # poll would be twenty datagrams later.
        self.assertLess(max(traffic.most_lost_in_a_row().values()), 5, traffic.faults())
        wait_until(lambda: not guarded(), "the guard to end", 60)

    def test_a_drain_strands_no_router_and_outlives_a_reboot(self):
        first, second = self.active, self.standby
        self.move(second, "drain", self.router.id)
        row = self.move(first, "drain", status=1)
        self.assertEqual("stuck", row["State"])
        self.assertIn(f"{second} is drained too", row["Reason"])
        self.assertActive(first)
        self.move(second, "undrain")
        self.assertActive(second)

        self.crash(first)
        self.cluster.start_node(first)
        self.assertEqual(0, first.command("ready", "--wait=60").returncode)
        wait_until(lambda: "keepalived -P" in first.run("ps", "-eo", "args"), "it", 60)
        # With its peer dead, a drained node serves.
        self.crash(second)
        self.assertActive(first)
        wait_for_paths(self.paths(4, 6))
        self.assertIn(
            "no standby is heard", self.move(first, "drain", status=1)["Reason"]
        )
        self.cluster.start_node(second)
        self.assertActive(second)
        wait_for_paths(self.paths(4, 6))

    @base.with_rp_filter(2)
    def test_a_lost_uplink_yields_and_a_lost_upstream_moves_nothing(self):
        def set_upstream(tag):
            self.cluster.ovs.vsctl("set", "Port", self.upstream.port_name, f"tag={tag}")

        def is_silent():
            return "upstream_silent" in self.active.table("list")[0]["Causes"]

        trunk = Capture(Namespace("/proc/1/ns/net"), self.standby.outer_trunk)
        self.addCleanup(set_upstream, self.public.vlan)
        since = self.active.l3_agent.log_size()
        with self.promotions(self.standby) as promotions:
            with trunk:
                # Each takes longer to tell than a handover would to begin.
                set_upstream(4000)
                wait_until(is_silent, "the upstream to be found silent")
                set_upstream(self.public.vlan)
                wait_until(lambda: not is_silent(), "it to answer again")
                self.assertEqual([], self.routers_frames(trunk))
            self.assertNotIn("handing the role", self.active.l3_agent.log(since=since))
            self.assertEqual(0, promotions.count)

            with probes.TcpSession(
                self.appliances[0], self.upstream, INTERNET[4]
            ) as tcp:
                self.addCleanup(self.active.set_vlan, self.public.vlan, up=True)
                self.active.set_vlan(self.public.vlan, up=False)
                self.assertActive(self.standby)
                self.assertTrue(tcp.alive(timeout=30))
            wait_for_paths(self.paths(4, 6))
            row = self.move(self.standby, "drain", status=1)
            self.assertIn(f"{self.active} does not reach the upstream", row["Reason"])
            self.assertEqual(1, promotions.count)
