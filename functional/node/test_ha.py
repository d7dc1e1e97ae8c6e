"""An HA router's active node, and its keepalived."""

import collections
from unittest import mock

import fixtures

from functional import convergence
from functional.node import agent, base, kernel_state
from functional.node.base import FLOATING_IP, OUTSIDE
from functional.node.ha_base import FAR, HaNodeTest, daemons_of
from functional.node.route_plugin import RoutePlugin
from functional.sandbox import config, crashes, hosts
from functional.sandbox.advertisements import ROUTER_ADVERTISEMENT
from functional.sandbox.capture import Capture
from functional.sandbox.flows import Flows
from functional.sandbox.processes import run
from functional.sandbox.waiting import wait_until
from l3_route_agent.agent.locks import namespace_lock
from l3_route_agent.agent.neutron.radvd import Radvd
from l3_route_agent.agent.neutron.routers import ha
from l3_route_agent.agent.reconcile import plugging
from l3_route_agent.dataplane import entrypoints
from l3_route_agent.dataplane.programs import ProgramError
from l3_route_agent.ovs.database import BridgeError
from l3_route_agent.plan.result import PassResult
from tests import payloads


class HaTest(HaNodeTest):
    def radvd(self):
        found = daemons_of(self.router)
        return {each.pid for each in found if each.info["name"] == "radvd"}

    def test_both_families_fail_over_with_no_pass(self):
        self.activate_with_no_pass()
        for version in (4, 6):
            self.assertReaches(self.client, self.outside, version=version)
        self.assertEqual("standby", self.listed()["Role"])
        wait_until(self.visited, "a visit of the watcher")

    def test_radvd_starts_with_no_pass_and_the_agent_then_keeps_it(self):
        # As a loss of power leaves it.
        stale = config.NEUTRON_STATE / f"external/pids/{self.router['id']}.pid.radvd"
        stale.parent.mkdir(parents=True, exist_ok=True)
        stale.write_text("4194303\n")
        with Capture(self.client) as capture:
            self.activate_with_no_pass()
            wait_until(
                lambda: any(
                    each.payload[0] == ROUTER_ADVERTISEMENT
                    for each in capture.packets(protocol="icmpv6")
                ),
                "a router advertisement",
            )
        self.assertEqual("standby", self.listed()["Role"])
        started = self.radvd()
        self.assertIn(int(stale.read_text()), started)
        # As a pass would that had read the role just before it came.
        loop = self.agent.services.watcher.find(self.namespace.namespace)
        with namespace_lock(loop.ns_name):
            self.agent.router_info[self.router["id"]]._advertising.update(
                loop.desired, PassResult(standby=True), paused=False
            )
        monitored = self.agent.process_monitor._monitored_processes
        wait_until(
            lambda: self.visited() and (self.router["id"], "radvd") in monitored,
            "the agent to watch radvd",
        )
        self.assertEqual(started, self.radvd())

    def test_the_agent_starts_radvd_if_keepaliveds_script_does_not(self):
        self.patch(Radvd, "start_line", lambda _: "false")
        self.activate()
        wait_until(self.radvd, "radvd")
        self.assertTrue(self.log_lines("keepalived has not started radvd"))

    def test_a_failover_with_authenticated_advertisements_needs_no_pass(self):
        self.configure(ha_vrrp_auth_type="AH", ha_vrrp_auth_password="secret")
        self.activate_with_no_pass()
        self.assertEqual("standby", self.listed()["Role"])
        wait_until(self.visited, "a visit of the watcher")

    def test_many_addresses_are_announced_in_short_bursts(self):
        self.router["_floatingips"] += [
            payloads.floating_ip(f"198.18.0.{n}", f"10.1.0.{n}") for n in range(60, 250)
        ]

        def announced():
            asked = capture.packets(protocol="arp", source=FLOATING_IP)
            # keepalived sends only requests, and we follow each with a reply.
            return collections.Counter(
                each.payload[7] for each in asked if each.destination == FLOATING_IP
            )

        with Capture(self.outside) as capture:
            self.activate()
            wait_until(lambda: announced()[2] >= 3, "our three announcements")
            wait_until(
                lambda: announced()[1] - announced()[2] == 1,
                lambda: f"one announcement by keepalived: {announced()}",
            )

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
            "route delete 10.1.0.0/24",
            f"route delete {FAR}/32",
        ):
            with namespace_lock(self.namespace.namespace):
                self.namespace.run("ip", *edit.split())
                self.assertNotEqual([], convergence.differences(self.router))
            convergence.assert_converged(self.router)
        for each in (FLOATING_IP, "route 0.0.0.0/0", "route 10.1.0.0/24"):
            wait_until(lambda each=each: self.log_lines("repaired drift", each), each)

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

    def test_a_bad_route_and_a_slow_pass_do_not_delay_putting_the_default_back(self):
        self.activate()
        self.unconverged.add(self.router["id"])
        self.build(self.router | {"routes": [payloads.route("bad", "10.1.0.9")]})
        loop = self.agent.services.watcher.find(self.namespace.namespace)
        reconcile, clock = loop.reconciler.reconcile, mock.Mock(return_value=0)
        self.patch(ha, "time", mock.Mock(monotonic=clock))

        def slowly(*arguments):
            found = reconcile(*arguments)
            clock.return_value += 1
            return found

        self.patch(loop.reconciler, "reconcile", slowly)
        self.namespace.run("ip", "route", "delete", "default")
        wait_until(lambda: self.namespace.ip("route", "show", "default"), "the route")

    def test_keepalived_gets_no_floating_ip_before_its_nat(self):
        self.activate()
        added = payloads.floating_ip("198.18.0.51", "10.2.0.11")
        self.router["_floatingips"].append(added)
        file = config.NEUTRON_STATE / "ha_confs" / self.router["id"] / "keepalived.conf"
        refusal = ProgramError("nft failed")
        with mock.patch.object(entrypoints, "change_table", side_effect=refusal):
            self.agent.update(self.router, wire=False)
            self.assertNotIn("198.18.0.51/32", file.read_text())
            self.assertIn(f"{FLOATING_IP}/32", file.read_text())
        self.assertReaches(self.outside, self.appliances[0], at="198.18.0.51")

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
        self.assertIn(f"--route=destination={FAR}/32,gateway={only.address()}", said)
        self.assertIn(f"static route delete {resource['id']}", said)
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
            plugging, "remove_namespace", side_effect=OSError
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
            self.agent.services.bridge, "write", side_effect=refusal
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
        before = {each.info["name"]: each.pid for each in daemons_of(self.router)}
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
        self.assertEqual(
            [], [d for d in daemons_of(legacy) if d.info["name"] != "radvd"]
        )
        converted = kernel_state.snapshot(self.namespace, self.ovs)
        self.agent.remove(legacy["id"])
        self.build(legacy)
        self.assertReaches(self.client, self.host(OUTSIDE, "198.18.0.9/24"))
        self.assertEqual(kernel_state.snapshot(self.namespace, self.ovs), converted)
