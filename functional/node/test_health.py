"""Outages in which the kernel matches the payload. Each must be named."""

import json
import os

from functional.node import base
from functional.node.base import FLOATING_IP, GATEWAY_IP, OUTSIDE, A
from functional.node.commands_base import STATE, CommandsTestCase
from functional.sandbox import command, metrics
from functional.sandbox.capture import Capture
from functional.sandbox.processes import run
from functional.sandbox.waiting import wait_until
from tests import payloads

INBOUND = "192.0.2.1", FLOATING_IP


class HealthTestCase(CommandsTestCase):
    def setUp(self):
        super().setUp()
        self.exposed, self.outside = self.vm(A), self.upstream()
        self.reconfigure(metrics_port=metrics.PORT)
        self.assertReaches(self.outside, self.exposed, at=FLOATING_IP)

    def listed(self):
        return next(r for r in command.table("list")[1] if r["ID"] == self.router_id)

    def await_causes(self, *causes, router_id=None):
        self.wait_for_record(
            lambda record: {f["cause"] for f in record["faults"]} == set(causes),
            router_id,
        )

    def assertNamed(self, cause, owner, words, health="degraded", also=()):
        """In `list`, `show`, `health` and the metrics."""
        self.await_causes(cause, *also)
        row = self.listed()
        self.assertEqual(("in sync", health), (row["State"], row["Health"]))
        self.assertRegex(row["Reason"], f"^{owner}: .*{words}")
        status, (first, *_) = command.table("health")
        self.assertEqual(
            (int(owner == "operator"), cause, owner, "project"),
            (status, first["Cause"], first["Owner"], first["Project"]),
        )
        shown = command.table("show", "edge")[1]
        self.assertEqual((health, cause), (shown["health"], shown["causes"][0]))
        name = "router_degraded" if health == "degraded" else "router_notices"
        self.assertEqual(1, metrics.value(name, cause=cause, owner=owner))
        self.assertEqual(
            owner == "operator", metrics.value("router_degraded", owner="operator") > 0
        )

    def assertDropped(self, words, path=INBOUND):
        status, rows = command.table("trace", *path)
        self.assertEqual((1, "dropped"), (status, rows[0]["Verdict"]), rows)
        self.assertRegex(rows[-1]["Result"], words)

    def assertWell(self):
        self.await_causes()
        self.assertEqual(
            ("ok", None), (self.listed()["Health"], self.listed()["Reason"])
        )
        self.assertEqual((0, []), command.table("health"))
        self.assertEqual(0, self.trace(*INBOUND)[0])


class OutageTest(HealthTestCase):
    def test_a_stopped_vm_and_a_pending_route_page_nobody(self):
        self.exposed.remove_address("10.1.0.10/24")
        self.assertNamed("vm_silent", "tenant", "VM at 10.1.0.10 does not answer", "ok")
        self.assertDropped("10.1.0.10 does not answer ARP")
        self.exposed.add_address("10.1.0.10/24")
        self.assertWell()
        self.router["routes"].append(payloads.route("172.17.0.0/16", "10.3.0.10"))
        self.agent.update(self.router)
        self.assertNamed("route_pending", "tenant", "172.17.0.0/16 is pending", "ok")

    def test_a_prefix_with_no_live_nexthop(self):
        self.appliance.remove_address("10.2.0.10/24")
        self.assertNamed("no_live_nexthop", "tenant", "no nexthop for 172.16.0.0/16")
        self.appliance.add_address("10.2.0.10/24")
        self.assertWell()

    def test_a_silent_upstream(self):
        self.outside.remove_address("198.18.0.1/24")
        self.assertNamed(
            "upstream_silent", "operator", "198.18.0.1 does not answer ARP"
        )
        self.assertDropped("the reply: the upstream 198.18.0.1 does not answer")
        self.assertDropped("the upstream 198.18.0.1", ("10.1.0.10", "192.0.2.1"))
        checked = command.attempt("check")
        self.assertEqual(0, checked.returncode)
        self.assertRegex(
            checked.stderr, "match.*3 ports.*\n.*198.18.0.1 does not answer"
        )
        self.outside.add_address("198.18.0.1/24")
        self.outside.remove_address("2001:db8:100::1/64")
        self.wait_for_record(
            lambda r: [f["reason"][-2:] for f in r["faults"]] == ["ND"]
        )
        self.outside.add_address("2001:db8:100::1/64")
        self.assertWell()

    def test_another_host_claims_the_floating_ip(self):
        rival = self.host(OUTSIDE, f"{FLOATING_IP}/24", gateways=())
        rival.run("arping", "-U", "-c", "1", "-I", "eth0", FLOATING_IP)
        words = f"{rival.mac} also answers for {FLOATING_IP}"
        self.assertNamed("address_claimed", "operator", words)
        self.assertDropped(words)
        rival.remove_address(f"{FLOATING_IP}/24")
        self.assertWell()

    def test_another_host_has_the_gateways_addresses_and_says_nothing(self):
        rival = self.host(
            OUTSIDE, f"{GATEWAY_IP}/24", "2001:db8:100::2/64", gateways=()
        )
        self.wait_for_record(lambda record: len(record["faults"]) == 2)
        self.assertRegex(
            self.listed()["Reason"],
            f"{rival.mac} also answers for {GATEWAY_IP}.*for 2001:db8:100::2",
        )
        self.assertDropped(
            f"the reply: .* for {GATEWAY_IP}", ("10.2.0.10", "192.0.2.1")
        )

    def test_a_port_on_the_wrong_vlan_or_on_none(self):
        inner = base.device_of(self.router["_interfaces"][0])
        self.ovs.vsctl("set", "Port", inner, "tag=77")
        words = f"{inner} is on VLAN 77, and its network on 1"
        self.assertNamed("wrong_vlan", "operator", words, also=["vm_silent"])
        self.assertDropped(words)
        status, (row,) = command.table("check")
        self.assertEqual((1, True), (status, "VLAN 77" in row["Difference"]))
        self.ovs.vsctl("set", "Port", inner, "tag=4095")
        self.assertNamed("port_unwired", "operator", f"{inner} is not wired")
        self.agent.wire(self.router)
        self.assertWell()

    def test_a_rival_that_answers_by_proxy_as_a_stale_fip_namespace_would(self):
        rival = self.host(OUTSIDE, "198.18.0.9/24", gateways=())
        rival.set_sysctls(
            {
                "net/ipv4/ip_forward": 1,
                "net/ipv4/conf/eth0/proxy_arp": 1,
                "net/ipv4/neigh/eth0/proxy_delay": 0,
            }
        )
        steps = (
            f"link add in type veth\nlink set in up\nroute add {FLOATING_IP} dev in\n"
        )
        rival.run("ip", "-batch", "-", stdin=steps)
        self.outside.run("arping", "-f", "-w", "5", "-I", "eth0", FLOATING_IP)
        self.assertNamed("address_claimed", "operator", rival.mac)

    def test_a_port_that_is_down_while_repair_is_paused(self):
        STATE.paused.add(self.router_id)
        self.addCleanup(STATE.paused.discard, self.router_id)
        outer = base.device_of(self.router["gw_port"], "qg-")
        self.namespace.run("ip", "link", "set", outer, "down")
        self.await_causes("port_lost")
        self.assertEqual("degraded", self.listed()["Health"])
        self.agent.update(self.router)
        self.await_causes()

    def test_routers_share_the_probes_of_their_upstream(self):
        others = [
            self.build(
                payloads.router(gateway=payloads.port(OUTSIDE, f"198.18.0.{n}/24"))
            )
            for n in range(3, 8)
        ]

        def requests():
            found = capture.packets(destination="198.18.0.1")
            return [each.source for each in found if each.protocol == "arp"]

        # Or the kernel would ask too.
        self.namespace.run("ip", "neighbour", "flush", "all")
        self.outside.run("ip", "neighbour", "flush", "all")
        with Capture(self.outside) as capture, Capture(self.exposed) as clock:
            # A VM is asked as often as an upstream is.
            wait_until(
                lambda: len(clock.packets(destination="10.1.0.10")) >= 4, "rounds"
            )
            self.assertTrue(
                2 <= len(set(requests())) <= len(requests()) <= 7, requests()
            )
        # OVSDB shows nothing of this.
        cut = others[0]
        device = base.device_of(cut["gw_port"], "qg-")
        run("ovs-ofctl", "mod-port", "br-int", device, "no-forward")
        self.await_causes("upstream_silent", router_id=cut["id"])
        self.await_causes()
        run("ovs-ofctl", "mod-port", "br-int", device, "forward")

        self.outside.remove_address("198.18.0.1/24")
        for each in others:
            self.await_causes("upstream_silent", router_id=each["id"])


class NodeTroubleTest(HealthTestCase):
    def assertCondition(self, condition):
        wait_until(lambda: condition in self.listed()["Node"], condition)
        status, rows = command.table("health")
        self.assertEqual(1, status)
        self.assertIn(condition, [row["Cause"] for row in rows])

    def test_a_stopped_agent_vouches_for_nothing(self):
        self.agent.halt()
        self.assertCondition("agent_stopped")
        self.assertEqual("unknown", self.listed()["Health"])
        self.restart()

    def test_a_forgotten_pause(self):
        command.run("pause", "edge")
        self.addCleanup(STATE.paused.discard, self.router_id)
        self.assertEqual(0, command.table("health")[0])
        marker = STATE.paused.folder / self.router_id
        os.utime(marker, (0, marker.stat().st_mtime - 3 * 3600))
        status, (row,) = command.table("health")
        self.assertEqual((1, "paused"), (status, row["Cause"]))
        self.assertIn("paused for 3 h", self.listed()["Reason"])
        self.assertGreater(metrics.value("router_paused_seconds"), 3 * 3600)
        self.assertIn("paused for 3 h", command.run("doctor"))

    def test_a_full_state_folder_costs_no_truth(self):
        self.agent.halt()
        run("mount", "-t", "tmpfs", "-o", "size=256k,mode=700", "tmpfs", STATE.folder)
        self.addCleanup(run, "umount", "--lazy", STATE.folder)
        filler = STATE.folder / "filler"
        filler.write_bytes(bytes(256 * 1024))
        self.restart()
        self.router["routes"].append(payloads.route("172.17.0.0/16", "10.2.0.10"))
        self.agent.update(self.router)
        wait_until(lambda: self.listed()["Routes"] == 2, "the agent's own word")
        self.assertCondition("state_folder_full")
        row = self.listed()
        self.assertEqual(
            ("in sync", "ok", ["state_folder_full"]),
            (row["State"], row["Health"], row["Node"]),
        )
        self.assertEqual((0, []), command.table("check"))
        self.assertEqual(
            1, metrics.value("node_condition", condition="state_folder_full")
        )
        self.assertEqual(1, command.table("doctor")[0])

        filler.unlink()
        self.wait_for_record(lambda record: len(record["routes"]) == 2)
        wait_until(lambda: not self.listed()["Node"], "the condition to end")
        self.assertIn("172.17.0.0/16", json.dumps(command.table("history", "edge")))
