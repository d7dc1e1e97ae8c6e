"""What the agent builds unasked, and what it leaves alone."""

from pathlib import Path

from functional.node import base, gateway_base, physical
from functional.node.gateway_base import FLAT, RED
from functional.sandbox import command
from functional.sandbox.processes import run
from functional.sandbox.waiting import wait_until

OURS = physical.GATEWAY_BRIDGE


class GatewayBridgeTest(gateway_base.GatewayTest):
    def assertLeftAlone(self, uplink, *words):
        before = self.ovs.vsctl("show"), run("ip", "address")
        self.name_uplink(uplink)
        wait_until(lambda: self.log_lines("Gateway", *words), f"a line with {words}")
        self.assertEqual(before, (self.ovs.vsctl("show"), run("ip", "address")))

    def test_flat_and_vlan_networks_work_and_the_bridge_is_kept(self):
        self.assertIsNone(self.gateways)
        self.assertNotIn(OURS, self.ovs.vsctl("list-br"))
        self.keep_bridge()
        paths = [
            (self.outside(network), base.namespace_of(self.router_on(network, number)))
            for network, number in ((FLAT, 2), (RED, 3))
        ]
        for damage in (
            None,
            ("del-port", f"{OURS}-up"),
            ("del-port", self.fabric.uplink),
            ("del-br", OURS),
        ):
            if damage:
                self.ovs.vsctl(*damage)
            self.wait_for_bridge(self.fabric.uplink)
            for number, (outside, router) in enumerate(paths, 2):
                self.assertReaches(outside, router, at=f"198.18.0.{number}")
                self.assertReaches(outside, router, at=f"2001:db8:100::{number}")
        status, (row,) = command.table("gateway", "show")
        self.assertEqual((0, "ready", True), (status, row["State"], row["Steering"]))

    def test_it_is_built_on_a_new_node_whose_ovsdb_does_not_listen_yet(self):
        self.configure("OVS", ovsdb_connection="tcp:127.0.0.1:6641")
        self.addCleanup(self.ovs.vsctl, "del-manager")
        self.keep_bridge()
        self.assertEqual("ptcp:6641:127.0.0.1", self.ovs.vsctl("get-manager"))

    def test_an_uplink_may_be_a_device_with_members_but_not_one_of_them(self):
        # A bond where the kernel has them; a Linux bridge stacks the same way.
        kind = "bond" if "bonding" in run("ls", "/sys/module").split() else "bridge"
        run("ip", "link", "add", "trunk0", "type", kind)
        self.addCleanup(run, "ip", "link", "delete", "trunk0")
        run("ip", "link", "set", self.fabric.uplink, "master", "trunk0")
        run("sysctl", "-q", f"net.ipv6.conf.{self.fabric.uplink}.disable_ipv6=1")
        run("ip", "link", "set", self.fabric.uplink, "up")
        self.assertLeftAlone(self.fabric.uplink, "is in trunk0")

        self.keep_bridge("trunk0")
        router = base.namespace_of(self.router_on(RED, 2))
        self.assertReaches(self.outside(RED), router, at="198.18.0.2")

    def test_an_uplink_in_use_is_left_for_the_operator(self):
        uplink = self.fabric.uplink
        run("ip", "address", "add", "192.0.2.5/24", "dev", uplink)
        self.assertLeftAlone(uplink, "host's addresses", "gateway setup")
        run("ip", "address", "flush", "dev", uplink)

        run("ip", "link", "add", "link", uplink, "name", "upper0", "type", "macvlan")
        self.assertLeftAlone(uplink, "carries upper0", "gateway setup")
        run("ip", "link", "delete", "upper0")

        self.ovs.add_bridge(physical.BRIDGE)
        self.ovs.vsctl("add-port", physical.BRIDGE, uplink)
        self.assertLeftAlone(uplink, "is in br-ex", "gateway setup")

    def test_an_unknown_uplink_or_a_name_clash_changes_nothing(self):
        self.assertLeftAlone("nosuch0", "no device nosuch0")
        self.ovs.add_bridge(OURS)
        self.assertLeftAlone(self.fabric.uplink, f"the name {OURS} is taken")

    def test_a_mistyped_option_harms_no_router(self):
        self.configure("l3_route_agent", gateway_uplinks=["br-ex eth1"])
        self.restart()
        self.assertTrue(self.log_lines("No gateway bridge", "such as br-ex:eth1"))
        self.build(base.usual_router())
        self.assertReaches(self.vm(base.A), self.vm(base.B))

    def test_the_uplink_gets_the_l2_agents_minimum_bandwidth_queues(self):
        self.keep_bridge()
        labels = "external_ids:_type=minimum_bandwidth"
        self.ovs.vsctl("create", "QoS", "external_ids:_type=bandwidth_limit")
        queues = self.ovs.vsctl("create", "QoS", "type=linux-htb", labels)
        self.addCleanup(
            self.ovs.vsctl,
            *(
                "clear",
                "Port",
                self.fabric.uplink,
                "qos",
                "--",
                "--all",
                "destroy",
                "QoS",
            ),
        )
        wait_until(
            lambda: self.ovs.vsctl("get", "Port", self.fabric.uplink, "qos") == queues,
            "the uplink to have them",
        )

    def test_flows_that_cannot_be_written_are_logged(self):
        self.keep_bridge()
        Path(f"/run/openvswitch/{OURS}.mgmt").unlink()
        wait_until(lambda: self.log_lines("the flows", "run folder"), "the error")
