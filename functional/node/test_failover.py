"""Dead nexthops, with real flows, in both families."""

import os
import signal
import time

from functional.node import (
    appliances,
    base,
    kernel_state,
)
from functional.sandbox import command
from functional.sandbox.capture import Capture
from functional.sandbox.crashes import kill, revive
from functional.sandbox.privsep import privileged_daemon
from functional.sandbox.processes import run
from functional.sandbox.waiting import wait_until


class FailoverTest(appliances.AppliancesTest):
    def spread(self):
        self.set_routes(self.via(*self.appliances))
        for host in self.appliances:
            self.assertState(host, "active", "the nexthop answers")
        flows = self.flows()
        return flows, self.spread_over(flows, *self.appliances)

    def test_a_dead_leg_leaves_and_returns_without_moving_other_flows(self):
        first, second, third = self.appliances
        flows, before = self.spread()
        kill(second)
        during = self.spread_over(flows, first, third)
        self.assertStay(before, during, but_for=second)
        self.assertEqual(
            0, self.assertState(second, "nexthop down", "no answer")["Share"]
        )
        self.assertEqual(0.5, self.assertState(first, "active")["Share"])

        revive(second)
        self.assertState(second, "active")
        self.assertIn("is recovering", self.logs.output)
        self.assertEqual(during, flows.survey())
        self.spread_over(self.flows(count=128), first, second, third)
        self.assertEqual(0, self.agent.services.repairs)

    def test_a_responder_cannot_keep_a_dead_leg_alive(self):
        first, second, third = self.appliances
        flows, _ = self.spread()
        # Like OVS's ARP responder: it gets the broadcasts, and never a unicast frame.
        responder = self.host(base.B, gateways=[])
        responder.run("ip", "link", "set", "eth0", "address", second.mac)
        run(
            *("ovs-ofctl", "add-flow", "br-int"),
            f"priority=200,dl_dst={second.mac},actions=drop",
        )
        kill(second)
        heard = Capture(self.namespace, base.device_of(self.router["_interfaces"][1]))
        self.addCleanup(heard.close)
        for address in ("10.2.0.12/24", "2001:db8:2::12/64"):
            responder.add_address(address)
        self.spread_over(flows, first, third)
        answers = len(heard.packets(source=self.address_of(second)))
        wait_until(
            lambda: len(heard.packets(source=self.address_of(second))) > answers + 1,
            "the responder to answer more broadcasts",
        )
        self.assertState(second, "nexthop down")
        self.assertNotIn("is recovering", self.logs.output)

    def test_a_dead_last_leg_does_not_leak_through_the_default_route(self):
        outside = self.upstream()
        outside.add_address(self.service, "lo")
        self.assertReaches(self.client, outside, at=self.service, protocols=["udp"])
        first, second, _ = self.appliances
        self.set_routes(self.via(first, second))
        flows = self.flows(outside)
        self.spread_over(flows, first, second)
        for host in (first, second):
            kill(host)
            self.assertState(host, "nexthop down")
        self.assertState(second, "nexthop down", "kept")
        self.assertEqual({None}, set(flows.survey()))

        revive(first)
        self.spread_over(flows, first)

    def test_a_virtual_ip_that_moves_stays_healthy(self):
        # The move costs one miss, and a busy machine must not add the other two.
        self.configure("l3_route_agent", nexthop_dead_after=6)
        self.restart()
        first, second, third = self.appliances
        virtual = {4: "10.2.0.99/24", 6: "2001:db8:2::99/64"}[self.version]
        address = virtual.partition("/")[0]
        first.add_address(virtual)
        self.set_routes(self.via(address, third))
        flows = self.flows()
        self.spread_over(flows, first, third)
        self.assertState(address, "active", "the nexthop answers")
        second.add_address(virtual)
        first.remove_address(virtual)
        self.spread_over(flows, second, third)
        self.assertEqual([], self.log_lines("is down"))

    def test_a_restart_changes_nothing_and_a_stopped_agent_forwards(self):
        first, second, third = self.appliances
        flows, _ = self.spread()
        kill(second)
        before = self.spread_over(flows, first, third)
        self.assertState(second, "nexthop down")
        with self.assertWritesNothing(self.router):
            self.agent.halt()
            self.assertEqual(before, flows.survey())
            self.restart()
            wait_until(
                lambda: len(self.log_lines("is down")) == 2,
                "the death to be seen again",
            )
        self.assertEqual(before, flows.survey())

    def test_a_starved_agent_declares_nothing_dead(self):
        flows, before = self.spread()
        probes = Capture(self.appliances[0])
        self.addCleanup(probes.close)
        daemon = privileged_daemon().pid
        for _ in range(2):
            os.kill(daemon, signal.SIGSTOP)
            try:
                # The fault itself: longer than a death takes to be found.
                time.sleep(2.5)
                self.assertEqual(before, flows.survey())
            finally:
                os.kill(daemon, signal.SIGCONT)
        asked = {"destination": self.address_of(self.appliances[0])}
        sent = len(probes.packets(**asked))
        wait_until(lambda: len(probes.packets(**asked)) > sent + 1, "more probes")
        self.assertEqual([], self.log_lines("is down"))

    def test_probes_go_only_to_nexthops(self):
        bystander = Capture(self.appliances[2])
        self.addCleanup(bystander.close)
        probed = Capture(self.appliances[0])
        self.addCleanup(probed.close)
        self.set_routes(self.via(self.appliances[0]))
        asked = {"destination": self.address_of(self.appliances[0])}
        wait_until(lambda: len(probed.packets(**asked)) > 3, "probes")
        # Only the first probe is a broadcast, and one that follows a late answer.
        wait_until(
            lambda: (
                len(probed.packets(**asked)) > 2 * len(bystander.packets(**asked)) + 1
            ),
            "most probes to be unicast",
        )
        self.assertEqual(
            [], bystander.packets(destination=self.address_of(self.appliances[2]))
        )

    def test_hand_edits_of_groups_are_repaired_and_leak_nothing_meanwhile(self):
        flows, _ = self.spread()
        for edit in (
            "delete id {member}",
            "replace id {group} group {member} type resilient",
            "flush",
        ):
            objects = self.namespace.ip("nexthop")
            (group,) = (each for each in objects if "group" in each)
            repairs = self.agent.services.repairs
            command.run("pause", self.router["id"])
            words = edit.format(
                group=group["id"], member=group["group"][0]["id"]
            ).split()
            self.namespace.run("ip", "nexthop", *words)
            self.assertIn(
                f"unreachable {self.prefix}",
                "\n".join(kernel_state.routes(self.namespace)),
            )
            command.run("resume", self.router["id"])
            wait_until(
                lambda r=repairs: self.agent.services.repairs > r, f"a repair of {edit}"
            )
            (group,) = (
                each for each in self.namespace.ip("nexthop") if "group" in each
            )
            self.assertEqual(3, len(group["group"]))
        self.spread_over(flows, *self.appliances)


class FailoverV6Test(FailoverTest):
    version = 6


class WithoutGroupsTest(appliances.AppliancesTest):
    """What a kernel older than 5.13 gets."""

    options = (("resilient_ecmp", False),)

    def test_a_dead_leg_leaves_the_multipath_route(self):
        self.settings["use_groups"] = False
        first, second, third = self.appliances
        self.set_routes(self.via(*self.appliances))
        flows = self.flows()
        self.spread_over(flows, *self.appliances)
        kill(second)
        self.spread_over(flows, first, third)
        self.assertState(first, "active", "plain multipath")
        revive(second)
        self.assertState(second, "active", "plain multipath")
        self.spread_over(self.flows(), *self.appliances)
        self.spread_over(flows, first, third)
        self.assertEqual(
            ([], 0), (self.namespace.ip("nexthop"), self.agent.services.repairs)
        )


class WithoutGroupsV6Test(WithoutGroupsTest):
    version = 6


class WithoutProbesTest(appliances.AppliancesTest):
    options = (("nexthop_dead_after", 0),)

    def test_every_leg_is_used(self):
        kill(self.appliances[1])
        self.set_routes(self.via(*self.appliances))
        self.assertState(self.appliances[1], "active", "not probed")
        self.spread_over(self.flows(), self.appliances[0], self.appliances[2], None)
