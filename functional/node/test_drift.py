import socket
import struct

from pyroute2.netlink import rtnl

from functional import convergence
from functional.node import agent, base, kernel_state
from functional.node.base import FLOATING_IP, GATEWAY_IP, A, B
from functional.sandbox import command, crashes
from functional.sandbox.processes import run
from functional.sandbox.stream import Stream
from functional.sandbox.waiting import wait_until
from l3_route_agent.agent.locks import namespace_lock
from l3_route_agent.agent.reconcile import drift
from l3_route_agent.dataplane import entrypoints
from tests import payloads

OURS = "inet l3_route_agent"


class DriftTest(base.NodeTest):
    def setUp(self):
        super().setUp()
        self.router = self.build(
            base.usual_router(
                routes=[
                    payloads.route("172.16.0.0/16", "10.2.0.10"),
                    payloads.route("2001:db8:f::/48", "2001:db8:2::10"),
                ]
            )
        )
        self.namespace = base.namespace_of(self.router)
        self.inner = base.device_of(self.router["_interfaces"][1])
        self.outer = base.device_of(self.router["gw_port"], "qg-")
        self.assertStatus(self.router["_floatingips"][0], "ACTIVE")

    def wait_for_repair(self, count):
        wait_until(lambda: self.agent.services.repairs >= count, "a repair", timeout=15)


class RepairTest(DriftTest):
    def run_a_clean_pass(self):
        """Repairs with none in between are taken for a fight, and slowed down."""
        router = self.agent.router_info[self.router["id"]]
        with namespace_lock(router.ns_name):
            router._loops[router.ns_name]._repair(urgent=False)

    def test_each_hand_edit_is_undone_logged_once_and_counted(self):
        intact = kernel_state.snapshot(self.namespace, self.ovs)
        edits = [
            "ip route delete 172.16.0.0/16",
            "ip route replace 172.16.0.0/16 via 10.1.0.99",
            "ip route append 172.16.0.0/16 via 10.1.0.99 proto static",
            "ip route add 172.17.0.0/16 via 10.1.0.99 proto static",
            "ip route add 172.17.0.0/16 proto static"
            " nexthop via 10.1.0.99 nexthop via 10.1.0.98 nexthop via 10.1.0.100",
            "ip route delete default",
            "ip route delete 10.2.0.0/24",
            "ip -6 route delete 2001:db8:f::/48",
            "ip -6 route append 2001:db8:f::/48 via 2001:db8:1::99 proto static",
            "ip -6 route delete 2001:db8:2::/64",
            f"ip address delete {FLOATING_IP}/32 dev {self.outer}",
            f"ip address add 198.18.0.99/32 dev {self.outer}",
            f"ip address delete 10.2.0.1/24 dev {self.inner}",
            f"ip link set {self.inner} mtu 1300",
            f"nft delete element {OURS} floating_to_fixed {{ {FLOATING_IP} }}",
            f"nft add element {OURS} fixed_to_floating {{ 10.2.0.10 : 198.18.0.99 }}",
            f"nft add element {OURS} outer_ports {{ eth0 }}",
            f"nft insert rule {OURS} guard_scope drop",
            f"nft flush chain {OURS} translate_leaving",
            f"nft add table {OURS} {{ flags dormant ; }}",
            f"nft delete table {OURS}",
            "iptables -t nat -F POSTROUTING",
            "ip6tables -t mangle -F",
            "iptables -F FORWARD",
            "nft flush ruleset",
        ]
        self.run_a_clean_pass()
        for count, edit in enumerate(edits, 1):
            self.namespace.run(*edit.split())
            self.wait_for_repair(count)
            self.run_a_clean_pass()
            self.assertEqual(
                intact, kernel_state.snapshot(self.namespace, self.ovs), edit
            )
            self.assertEqual(count, len(self.log_lines("repaired drift")), edit)
        self.assertEqual(0, self.server.fetches)

    def test_a_flow_that_began_without_nat_gets_it(self):
        vm, outside = self.vm(B), self.host(base.OUTSIDE, "198.18.0.1/24", gateways=[])
        outside.set_sysctls({"net/ipv4/conf/eth0/rp_filter": 0})
        command.run("pause", self.router["id"])
        self.namespace.run("iptables", "-t", "nat", "-F")
        with Stream(vm, outside, outside.address()) as stream:
            wait_until(lambda: stream.sources == {vm.address()}, "an untranslated flow")
            command.run("resume", self.router["id"])
            stream.wait_for_echoes()
        self.assertEqual(GATEWAY_IP, stream.arrivals[-1].source)

    def test_our_own_writes_raise_no_event(self):
        self.agent.services.watcher.stop()
        watched = [self.namespace.namespace]
        wait_until(lambda: not entrypoints.changed_namespaces(watched, []), "quiet")
        self.router["routes"] = [payloads.route("172.17.0.0/16", "10.1.0.99")]
        self.router["_floatingips"] = [payloads.floating_ip("198.18.0.51", "10.1.0.10")]
        self.agent.update(self.router)
        self.assertEqual((), entrypoints.changed_namespaces(watched, []))
        self.namespace.run("ip", "route", "add", "172.18.0.0/16", "via", "10.1.0.99")
        self.assertEqual((*watched,), entrypoints.changed_namespaces(watched, []))

    def test_listeners_that_came_before_ours_hear_whole_events(self):
        self.agent.services.watcher.stop()
        wait_until(lambda: not entrypoints.changed_namespaces([], []), "ours to close")
        listener = self.namespace.socket(socket.AF_NETLINK, socket.SOCK_RAW)
        self.addCleanup(listener.close)
        listener.settimeout(10)
        listener.bind((0, rtnl.RTMGRP_LINK | rtnl.RTMGRP_NEIGH))
        watched = [self.namespace.namespace]
        entrypoints.changed_namespaces(watched, watched)
        neighbour = "10.2.0.9 lladdr 02:00:00:00:00:09"
        for edit, kind in (
            (f"ip link set {self.inner} txqueuelen 999", rtnl.RTM_NEWLINK),
            (f"ip neighbour add {neighbour} dev {self.inner}", rtnl.RTM_NEWNEIGH),
        ):
            self.namespace.run(*edit.split())
            heard = None
            while heard != kind:
                event = listener.recv(65536)
                length, heard = struct.unpack_from("IH", event)
                self.assertEqual(length, len(event))

    def test_other_owners_routes_stay(self):
        self.namespace.run("ip", "route", "add", "172.18.0.0/16", "via", "10.1.0.99")
        self.namespace.run("ip", "route", "delete", "172.16.0.0/16")
        self.wait_for_repair(1)
        self.assertIn("172.18.0.0/16", self.namespace.run("ip", "route"))

    def test_sysctls_are_restored_by_a_routine_visit(self):
        self.patch(drift, "_ROUTINE_SECONDS", (1, 1))
        self.restart()
        router = self.agent.router_info[self.router["id"]]
        wait_until(router._loops[router.ns_name].is_at_rest, "it to be at rest")
        changed = {
            "net/ipv4/conf/all/arp_ignore": 0,
            "net/ipv4/fib_multipath_hash_policy": 0,
        }
        self.namespace.set_sysctls(changed)
        wait_until(
            lambda: all(self.namespace.sysctl(name) == "1" for name in changed),
            "sysctls",
        )

    def test_a_paused_router_is_left_alone_while_others_are_repaired(self):
        other = self.build(payloads.router(payloads.port(3, "10.3.0.1/24")))
        self.assertIn("paused", command.run("pause", self.router["id"][:8].upper()))
        self.namespace.run("ip", "route", "delete", "172.16.0.0/16")
        for count in (1, 2):
            base.namespace_of(other).run("ip", "route", "delete", "10.3.0.0/24")
            self.wait_for_repair(count)
        self.assertNotIn("172.16.0.0/16", self.namespace.run("ip", "route"))
        command.run("resume", self.namespace.namespace)
        self.wait_for_repair(3)
        self.assertIn("172.16.0.0/16", self.namespace.run("ip", "route"))


class FencingTest(DriftTest):
    def restored_only_once_confirmed(self, fence):
        self.server.failure = TimeoutError("the server is away")
        fence()
        wait_until(lambda: self.server.fetches > 6, "repeated questions to the server")
        self.assertNotEqual([], convergence.differences(self.router))
        self.assertEqual(1, len(self.log_lines("is gone or down")))

        self.server.failure = None
        convergence.assert_converged(self.router)
        self.agent.wire(self.router)
        appliance = self.vm(B)
        appliance.add_address("172.16.0.1/32")
        self.assertReaches(self.vm(A), appliance, at="172.16.0.1")
        self.assertStatus(self.router["_floatingips"][0], "ACTIVE")

    def test_a_downed_port(self):
        def fence():
            self.namespace.run("ip", "link", "set", self.inner, "down")
            wait_until(
                lambda: (
                    "unreachable 172.16.0.0/16" in self.namespace.run("ip", "route")
                ),
                "the appliance's prefix to be closed",
            )

        self.restored_only_once_confirmed(fence)

    def test_a_deleted_device(self):
        self.restored_only_once_confirmed(
            lambda: crashes.delete_device(self.namespace, self.outer)
        )

    def test_a_port_taken_off_the_bridge(self):
        self.restored_only_once_confirmed(
            lambda: self.ovs.vsctl("del-port", self.inner)
        )

    def test_a_deleted_namespace(self):
        self.restored_only_once_confirmed(
            lambda: run("ip", "netns", "delete", self.namespace.namespace)
        )

    def test_a_router_that_has_moved_away_is_removed_instead(self):
        del self.server.routers[self.router["id"]]
        self.namespace.run("ip", "link", "set", self.outer, "down")
        wait_until(lambda: not self.namespace.exists(), "the router to go")
        self.assertEqual([], self.ovs.ports(agent.BRIDGE))


class VethFencingTest(FencingTest):
    def build(self, payload):
        self.configure(ovs_use_veth=True)
        return super().build(payload)

    def test_a_port_taken_off_the_bridge(self):
        peer = "tap" + self.inner.removeprefix("qr-")
        self.restored_only_once_confirmed(lambda: self.ovs.vsctl("del-port", peer))
