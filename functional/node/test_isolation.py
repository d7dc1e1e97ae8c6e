"""One router, or one object, that is slow or failing harms no other."""

import threading
from unittest import mock

import fixtures
from neutron.agent.linux import iptables_manager

from functional import convergence
from functional.node import agent, base
from functional.node.base import FLOATING_IP, A, B
from functional.node.ha_base import daemons_of, stop_keepalived, wait_for_promotion
from functional.sandbox import config, crashes, hosts, seal
from functional.sandbox.processes import run
from functional.sandbox.waiting import wait_until
from l3_route_agent.agent.locks import namespace_lock
from l3_route_agent.agent.neutron import cleanup, daemons
from l3_route_agent.dataplane import entrypoints
from l3_route_agent.dataplane.context import privileged
from tests import payloads

FAR = "172.16.0.1"


class IsolationTest(base.NodeTest):
    def setUp(self):
        super().setUp()
        self.client, self.outside = self.vm(A), self.upstream()
        self.appliances = [self.vm(B, 11), self.vm(B, 12)]
        for each in self.appliances:
            each.add_address(FAR, "lo")
        self.ecmp = [payloads.route(f"{FAR}/32", a.address()) for a in self.appliances]

    def stall_other_routers(self):
        """Their repairs take every worker, and their calls all that the daemon runs."""
        others = [base.namespace_of(self.build(payloads.router())) for _ in range(9)]
        stalled, go_on = threading.Semaphore(0), threading.Event()
        self.addCleanup(go_on.set)
        names = {each.namespace for each in others}
        channel = privileged.channel
        remote_call = channel.remote_call

        def stalling(name, arguments, *rest):
            if arguments and isinstance(arguments[0], str) and arguments[0] in names:
                stalled.release()
                go_on.wait()
            return remote_call(name, arguments, *rest)

        self.useFixture(fixtures.MockPatchObject(channel, "remote_call", stalling))
        self.addCleanup(go_on.set)
        for name in names:
            self.agent.services.watcher.revisit(name)
        for _ in range(4):
            self.assertTrue(stalled.acquire(timeout=30))
        for name in names:
            threading.Thread(target=entrypoints.sysctls_hold, args=(name, {})).start()
        for _ in range(4):
            self.assertTrue(stalled.acquire(timeout=30))
        return go_on

    def test_a_plain_multipath_route_fails_over_while_other_routers_stall(self):
        self.configure("l3_route_agent", resilient_ecmp=False)
        self.settings = {"use_groups": False}
        self.restart()
        namespace = base.namespace_of(self.build(base.usual_router(routes=self.ecmp)))
        prober = self.agent.services.prober
        wait_until(
            lambda: list(prober.health(namespace.namespace).values()) == ["up"] * 2,
            "both nexthops to answer",
        )
        go_on = self.stall_other_routers()
        crashes.kill(self.appliances[0])
        dead = self.appliances[0].address()
        wait_until(lambda: dead not in namespace.run("ip", "route"), "the failover")
        go_on.set()

    def test_an_ha_role_changes_while_other_routers_stall(self):
        router = self.build(payloads.with_vrrp(base.usual_router()))
        wait_until(
            lambda: "radvd" in str(daemons_of(router)), "the active role's radvd"
        )
        wait_for_promotion(self.agent, router)
        go_on = self.stall_other_routers()
        stop_keepalived(router)
        namespace = base.namespace_of(router)
        wait_until(lambda: "10.1.0.1" not in namespace.run("ip", "a"), "the demotion")
        self.agent.enqueue_state_change(router["id"], "backup")
        wait_until(lambda: "radvd" not in str(daemons_of(router)), "radvd to stop")
        go_on.set()

    def test_many_silent_nexthops_do_not_flood_the_log(self):
        routes = [
            payloads.route(f"172.17.{n}.0/24", f"10.2.0.{n}") for n in range(20, 220)
        ]
        namespace = base.namespace_of(self.build(base.usual_router(routes=routes)))
        health = self.agent.services.prober.health
        wait_until(
            lambda: list(health(namespace.namespace).values()) == ["down"] * 200,
            "all to be found dead",
        )
        wait_until(lambda: self.log_lines("too many lines"), "the log to say so")
        self.assertEqual(50, len(self.log_lines("nexthop", "is down")))

    def test_a_refused_group_costs_neither_its_route_nor_a_floating_ip(self):
        def refuse(namespace, settings):
            return {each.number: "no memory" for each in settings}

        router = base.usual_router(routes=self.ecmp)
        with mock.patch.object(entrypoints, "write_groups", refuse):
            self.build(router)
            self.assertReaches(self.outside, self.client, at=FLOATING_IP)
            self.assertIn(FAR, base.namespace_of(router).run("ip", "route"))
            self.assertTrue(self.log_lines("nexthop group for", FAR, "no memory"))
        wait_until(lambda: base.namespace_of(router).ip("nexthop"), "the group")
        convergence.assert_converged(router)

        router["routes"].append(payloads.route(f"{FAR}/32", "10.2.0.13"))
        del router["routes"][0]
        router["_floatingips"].append(payloads.floating_ip("198.18.0.51", "10.2.0.11"))
        with mock.patch.object(entrypoints, "write_groups", refuse):
            self.build(router)
            self.assertReaches(self.outside, self.appliances[0], at="198.18.0.51")

    def test_a_rebuild_that_fails_does_not_fail_the_update_and_is_tried_again(self):
        router = self.build(base.usual_router())
        with mock.patch.object(self.agent, "_router_added", side_effect=OSError):
            with self.agent._locks[router["id"]]:
                run("ip", "netns", "delete", base.namespace_of(router).namespace)
                self.agent.router_info[router["id"]].process()
            self.assertTrue(self.log_lines("cannot apply its update"))
        wait_until(lambda: self.agent.processed[router["id"]] > 1, "the retry")
        self.agent.wire(router)
        self.assertReaches(self.outside, self.client, at=FLOATING_IP)

    def test_a_leftover_that_cannot_be_removed_holds_up_no_other(self):
        self.patch(cleanup, "_ROUND_SECONDS", 0.1)
        tried = set()

        def fail(conf, router_id, monitor):
            tried.add(router_id)
            raise OSError("it resists")

        gone = {payloads.new_id() for _ in range(3)}
        for router_id in gone:
            folder = config.NEUTRON_STATE / "ha_confs" / router_id
            folder.mkdir(parents=True)
            self.addCleanup(folder.rmdir)
        self.patch(daemons, "stop_vrrp", fail)
        self.restart()
        self.agent.sync()
        wait_until(lambda: tried >= gone, "each to be tried")

    def test_after_a_reboot_nothing_is_a_leftover_until_the_server_has_spoken(self):
        self.patch(cleanup, "_ROUND_SECONDS", 0.1)
        kept, gone = (
            self.build(base.usual_router()),
            self.build(payloads.router(payloads.port(7, "10.7.0.1/24"))),
        )
        devices = [base.device_of(each["_interfaces"][0]) for each in (kept, gone)]
        self.agent.services.state.paused.add(kept["id"])
        self.agent.halt()
        for each in (kept, gone):
            run("ip", "netns", "delete", base.namespace_of(each).namespace)
        del self.server.routers[gone["id"]]

        rounds, find = [], cleanup.Cleanup._find_rows
        self.patch(cleanup.Cleanup, "_find_rows", lambda own: rounds.append(find(own)))
        self.agent = agent.Agent(self.server)
        wait_until(lambda: len(rounds) > 2, "some rounds")
        self.assertLessEqual(set(devices), set(self.ovs.ports(agent.BRIDGE)))
        self.assertIn(kept["id"], self.agent.services.state.paused)
        self.agent.services.state.paused.discard(kept["id"])
        self.agent.sync()
        wait_until(
            lambda: devices[1] not in self.ovs.ports(agent.BRIDGE), "its removal"
        )
        self.agent.wire(kept)
        self.assertReaches(self.outside, self.client, at=FLOATING_IP)

    def test_the_metering_chain_stays_ahead_of_ours_and_is_no_drift(self):
        router = self.build(base.usual_router())
        namespace = base.namespace_of(router)
        ours = self.agent.router_info[router["id"]].iptables_manager
        meter = iptables_manager.IptablesManager(
            namespace=namespace.namespace, binary_name="neutron-meter", state_less=True
        )
        with namespace_lock(namespace.namespace):
            meter.apply()
            self.assertEqual(([], []), (ours.apply(), meter.apply()))
        namespace.run("ip", "route", "delete", "default")
        wait_until(lambda: self.log_lines("repaired drift", "0.0.0.0/0"), "a repair")
        jumps = namespace.run("iptables", "-S", "FORWARD")
        self.assertIn("filter-top\n-A FORWARD -j neutron-meter-FORWARD", jumps)
        self.assertEqual([], self.log_lines("drift", "iptables"))

    def test_an_extension_may_remove_its_rules_after_snat_has_left(self):
        """As VPNaaS does, at the update of any router."""
        self.configure(agent_mode="dvr_snat")
        self.restart()
        router = payloads.distributed(base.usual_router(floating_ips=[]), seal.HOSTNAME)
        self.build(router)
        info = self.agent.router_info[router["id"]]
        rule = "POSTROUTING", "-d 192.0.2.0/24 -j ACCEPT"
        info.snat_iptables_manager.ipv4["nat"].add_rule(*rule)
        self.build(router | {"gw_port_host": "elsewhere"})
        info.snat_iptables_manager.ipv4["nat"].remove_rule(*rule)
        self.assertEqual([], info.snat_iptables_manager.apply())
        self.assertFalse(hosts.Namespace("snat-" + router["id"]).exists())
