"""One node of an HA router. functional/cluster has those that need two."""

import contextlib

import fixtures
import psutil

from functional import convergence
from functional.node import agent, base, kernel_state
from functional.node.base import FLOATING_IP, OUTSIDE, A, B
from functional.node.route_plugin import RoutePlugin
from functional.sandbox import command, config, crashes, hosts, probes
from functional.sandbox.capture import Capture
from functional.sandbox.flows import Flows
from functional.sandbox.processes import run
from functional.sandbox.waiting import wait_until
from l3_route_agent.agent import plumbing, watcher
from l3_route_agent.agent.locks import Busy, namespace_lock
from l3_route_agent.ovs.database import BridgeError
from tests import payloads

FAR = "172.16.0.1"


def daemons_of(router):
    return [
        process
        for process in psutil.process_iter(["cmdline", "status"])
        if router["id"] in " ".join(process.info["cmdline"] or ())
        and process.info["status"] != psutil.STATUS_ZOMBIE
    ]


class HaTest(base.NodeTest):
    def setUp(self):
        super().setUp()
        self.client, self.outside = self.vm(A), self.upstream()
        self.appliances = [self.vm(B, 11), self.vm(B, 12)]
        for each in self.appliances:
            each.add_address(FAR, "lo")
        routes = [payloads.route(f"{FAR}/32", a.address()) for a in self.appliances]
        self.router = payloads.with_vrrp(base.usual_router(routes=routes), "DOWN")
        self.namespace = base.namespace_of(self.router)
        (self.floating_ip,) = self.router["_floatingips"]

    def activate(self):
        self.router["_ha_interface"]["status"] = "ACTIVE"
        self.build(self.router)
        self.assertReaches(self.outside, self.client, at=FLOATING_IP)
        convergence.assert_converged(self.router)

    def listed(self):
        return command.table("list")[1][0]

    def visited(self):
        with contextlib.suppress(Busy):
            self.agent.node.watcher.find(self.namespace.namespace).maintain(urgent=True)
            return True

    def test_a_standby_is_silent_and_then_takes_over(self):
        hosts = (self.client, self.outside, *self.appliances)
        captures = [Capture(host) for host in hosts]
        self.build(self.router)
        convergence.assert_converged(self.router)
        # As if a switch had flooded a packet that was meant for the active node.
        mac = self.router["_interfaces"][0]["mac_address"]
        self.client.run("ip", "neigh", "add", "10.1.0.1", "lladdr", mac, "dev", "eth0")
        self.assertIsNone(
            probes.source_seen(self.client, self.appliances[0], FAR, timeout=3)
        )
        macs = {
            p["mac_address"]
            for p in (*self.router["_interfaces"], self.router["gw_port"])
        }
        for capture in captures:
            with capture:
                self.assertEqual(
                    [], [p for p in capture.packets() if p.source_mac in macs]
                )
        self.assertEqual({}, self.server.statuses)
        self.assertEqual(
            ("ha", "standby"), (self.listed()["Kind"], self.listed()["Role"])
        )
        _, routes = command.table("routes", self.router["id"])
        self.assertEqual({"standby"}, {row["State"] for row in routes})
        status, steps = command.table("trace", self.router["id"], "10.1.0.10", FAR)
        self.assertEqual(1, status)
        self.assertIn("standby", steps[0]["Result"])

        self.activate()
        self.assertStatus(self.floating_ip, "ACTIVE")
        self.assertReaches(self.client, self.appliances[0], version=6)
        wait_until(lambda: self.listed()["Role"] == "active", "the role to be listed")
        self.assertEqual((0, []), command.table("check"))
        self.assertEqual([], self.log_lines("drift"))

    def test_the_monitors_word_alone_turns_ipv6_forwarding_on(self):
        self.patch(watcher, "_POLL_SECONDS", 3600)
        self.restart()
        self.patch(self.agent, "_enqueue_state_change", lambda *_: None)
        self.router["_ha_interface"]["status"] = "ACTIVE"
        self.build(self.router)
        self.assertReaches(self.outside, self.client, at=FLOATING_IP)
        self.agent.enqueue_state_change(self.router["id"], "primary")
        self.assertReaches(self.client, self.appliances[0], version=6)

    def test_a_paused_standby_takes_over_and_stays_paused(self):
        self.build(self.router)
        command.run("pause", self.router["id"])
        self.router["_ha_interface"]["status"] = "ACTIVE"
        self.build(self.router)
        self.assertReaches(self.outside, self.client, at=FLOATING_IP)
        self.agent.enqueue_state_change(self.router["id"], "primary")
        wait_until(
            lambda: "radvd" in {each.name() for each in daemons_of(self.router)},
            "radvd",
        )
        self.assertReaches(self.client, self.appliances[0], version=6)
        wait_until(lambda: self.listed()["Role"] == "active", "the role to be listed")

        self.namespace.run("ip", "route", "delete", f"{FAR}/32")
        self.agent.enqueue_state_change(self.router["id"], "primary")
        wait_until(self.visited, "a visit of the watcher")
        self.assertNotEqual([], convergence.differences(self.router))
        command.run("resume", self.router["id"])

    def test_an_active_router_has_what_a_legacy_one_has(self):
        self.activate()
        # ECMP and health.
        flows = Flows(self.client, self.appliances, FAR)
        self.addCleanup(flows.close)
        wait_until(lambda: set(flows.survey()) == set(self.appliances), "both legs")
        crashes.kill(self.appliances[0])
        self.addCleanup(crashes.revive, self.appliances[0])
        wait_until(lambda: set(flows.survey()) == {self.appliances[1]}, "one leg")

        # Drift, also of what is keepalived's.
        gateway = base.device_of(self.router["gw_port"], "qg-")
        for edit in (
            f"address delete {FLOATING_IP}/32 dev {gateway}",
            "route delete default",
            f"route delete {FAR}/32",
        ):
            with namespace_lock(self.namespace.namespace):
                self.namespace.run("ip", *edit.split())
                self.assertNotEqual([], convergence.differences(self.router))
            convergence.assert_converged(self.router)
        self.assertTrue(self.log_lines("repaired drift", FLOATING_IP))

        # An extra default route, and its removal.
        beyond = "198.19.0.1"
        for host in (self.outside, self.appliances[1]):
            host.add_address(beyond, "lo")
        override = payloads.route("0.0.0.0/0", self.appliances[1].address())
        self.build(self.router | {"routes": [override]})
        self.assertReaches(self.client, self.appliances[1], at=beyond)
        convergence.assert_converged(self.server.routers[self.router["id"]])
        self.build(self.router | {"routes": []})
        self.assertReaches(self.client, self.outside, at=beyond, timeout=0)

    def test_release_keeps_a_route_that_keepalived_does_not_know(self):
        plugin = RoutePlugin(self.server)
        self.addCleanup(plugin.stop)
        only = self.appliances[0]
        resource = payloads.resource(f"{FAR}/32", only.address())
        self.router |= {"routes": [], "router_routes": [resource]}
        self.activate()
        self.restart(agent.STOCK)

        status, said = self.release(self.router)
        self.assertEqual(1, status)
        self.assertIn(f"knows nothing of the route {resource['id']}", said)
        self.assertReaches(self.client, only, at=FAR)

        moved = [payloads.route(f"{FAR}/32", only.address())]
        self.build(self.router | {"routes": moved, "router_routes": []})
        wait_until(
            lambda: self.release(self.server.fetch(self.router["id"]))[0] == 0,
            "keepalived to add the route",
        )
        self.assertEqual([], self.namespace.ip("nexthop"))
        self.assertReaches(self.client, only, at=FAR)

    def test_a_leftover_that_resists_removal_does_not_stop_keepalived(self):
        leftover = hosts.Namespace("snat-" + self.router["id"])
        run("ip", "netns", "add", leftover.namespace)
        failing = fixtures.MockPatchObject(
            plumbing, "remove_namespace", side_effect=OSError
        )
        with failing:
            self.activate()
            keepalived = self.agent.router_info[self.router["id"]].keepalived_manager
            pid = keepalived.get_process().pid
        self.build(self.router)
        self.assertFalse(leftover.exists())
        self.assertEqual(pid, keepalived.get_process().pid)

    def test_a_port_that_cannot_be_plugged_does_not_stop_keepalived(self):
        self.activate()
        port = payloads.port(3, "10.3.0.1/24")
        refusal = BridgeError("OVSDB has timed out")
        with fixtures.MockPatchObject(
            self.agent.node.bridge, "write", side_effect=refusal
        ):
            self.router["_interfaces"].append(port)
            self.router["_floatingips"].append(
                payloads.floating_ip("198.18.0.60", "10.2.0.11")
            )
            self.build(self.router)
            self.assertReaches(self.outside, self.appliances[0], at="198.18.0.60")
        self.build(self.router)
        self.assertReaches(self.host(3, "10.3.0.10/24"), self.client)

    def test_a_restart_writes_nothing_and_deletion_leaves_nothing(self):
        self.configure(ha_conntrackd_enabled=True)
        self.activate()
        before = {each.name(): each.pid for each in daemons_of(self.router)}
        self.assertLessEqual({"keepalived", "conntrackd"}, before.keys())
        with self.assertWritesNothing(self.router):
            self.restart()
        self.agent.remove(self.router["id"])
        wait_until(
            lambda: not daemons_of(self.router),
            lambda: f"{daemons_of(self.router)} to end",
        )
        self.assertFalse(
            (config.NEUTRON_STATE / "ha_confs" / self.router["id"]).exists()
        )
        self.assertEqual(
            [], [p for p in self.ovs.ports("br-int") if not p.startswith("host")]
        )

    def test_a_conversion_while_the_agent_is_stopped_leaves_nothing(self):
        self.activate()
        legacy = self.router | {"ha": False}
        del legacy["_ha_interface"]
        self.server.routers[legacy["id"]] = legacy
        self.restart()
        self.agent.wire(legacy)
        self.assertReaches(self.client, self.outside, version=6)
        self.assertEqual([], [d for d in daemons_of(legacy) if d.name() != "radvd"])
        converted = kernel_state.snapshot(self.namespace, self.ovs)
        self.agent.remove(legacy["id"])
        self.build(legacy)
        self.assertReaches(self.client, self.host(OUTSIDE, "198.18.0.9/24"))
        self.assertEqual(kernel_state.snapshot(self.namespace, self.ovs), converted)
