"""Port forwards and their floating IPs' statuses, on each kind of router."""

import threading

from neutron.api.rpc.callbacks import events

from functional.node import agent, base
from functional.node.forwarding_base import FORWARDED, ForwardingTest
from functional.sandbox import seal
from functional.sandbox.waiting import wait_until
from tests import payloads


class LegacyTest(ForwardingTest):
    def setUp(self):
        super().setUp()
        # For each change to ACTIVE, whether the address was there.
        self.held = []
        self.before_active(lambda: self.held.append(self.holds_address()))

    def before_active(self, call):
        tell = self.server.update_floatingip_statuses

        def watch(context, router_id, statuses):
            now, before = (
                s.get(self.floating_ip["id"]) for s in (statuses, self.server.statuses)
            )
            if now == "ACTIVE" != before:
                call()
            tell(context, router_id, statuses)

        self.server.update_floatingip_statuses = watch

    def assertServed(self):
        self.assertStatus(self.floating_ip, "ACTIVE")
        self.assertEqual({True}, set(self.held))
        self.assertForwards()

    def test_a_range_leads_into_another_scope_from_anywhere_and_opens_no_more(self):
        for key in ("_interfaces", "_snat_router_interfaces"):
            for port in self.router.get(key, ())[:1]:
                port["address_scopes"]["4"] = "inner"
        self.router["_floatingips"] = []
        self.build(self.router)
        self.forward("7000:7009", "8000:8009")
        self.assertForwards(7005, 8005)
        third = self.vm(base.B)
        for client in (self.inside, third):
            self.assertForwards(7005, 8005, by=client, as_source=base.GATEWAY_IP)
        for client in (self.outside, third):
            self.assertNothingArrives(client, self.inside, timeout=0)

    def test_it_is_active_only_while_this_node_serves_it(self):
        self.build(self.router)
        forward = self.forward()
        self.assertServed()

        self.agent.change(forward, events.DELETED)
        self.assertStatus(self.floating_ip, "DOWN")
        wait_until(lambda: not self.holds_address(), "its removal")
        self.forward("7000:7001")
        self.assertServed()

        self.namespace.run(
            *f"ip address delete {FORWARDED}/32 dev {self.gateway}".split()
        )
        wait_until(lambda: self.log_lines("repaired drift", FORWARDED), "a repair")
        self.assertServed()

        inside = self.router.get("_snat_router_interfaces")
        port, prefix = (
            (inside[0], "sg-") if inside else (self.router["_interfaces"][0], "qr-")
        )
        # As if it were never wired. The tag alone would be put back after a failover.
        unwired = "tag=4095", "other_config={}"
        self.ovs.vsctl("set", "Port", base.device_of(port, prefix), *unwired)
        self.assertStatus(self.floating_ip, "DOWN")
        self.agent.wire(self.router)
        self.assertServed()

        self.server.statuses.clear()
        self.restart(self.extensions)
        self.assertServed()

    def test_neither_a_slow_report_nor_an_old_payload_outlives_the_last_forward(self):
        self.build(self.router)
        under_way, let_through = threading.Event(), threading.Event()
        self.addCleanup(let_through.set)
        self.before_active(lambda: (under_way.set(), let_through.wait(60)))
        forward = self.forward()
        wait_until(under_way.is_set, "a report of ACTIVE")
        old = self.server.fetch(self.router["id"])
        self.agent.change(forward, events.DELETED)
        self.agent.process(old)
        let_through.set()
        self.assertTrue(self.agent.services.sender.wait_until_sent(10))
        self.assertEqual("DOWN", self.server.statuses[self.floating_ip["id"]])
        wait_until(lambda: not self.holds_address(), "its removal")


class HaTest(LegacyTest):
    def make_router(self):
        return payloads.with_vrrp(base.usual_router())

    def test_a_standby_reports_only_one_that_is_given_up(self):
        """The active node's agent may be stopped, and would never hear of it."""
        self.router["_ha_interface"]["status"] = "DOWN"
        forward = self.new_forward()
        self.server.objects.store(forward)
        self.build(self.router)
        self.assertTrue(self.agent.services.sender.wait_until_sent(10))
        self.assertEqual({}, self.server.statuses)
        self.agent.change(forward, events.DELETED)
        self.assertStatus(self.floating_ip, "DOWN")


class DistributedTest(LegacyTest):
    prefix = "snat-"

    def setUp(self):
        agent.open_vswitch()
        self.configure(agent_mode="dvr_snat")
        super().setUp()

    def make_router(self):
        return payloads.distributed(base.usual_router(floating_ips=[]), seal.HOSTNAME)


class DistributedHaTest(DistributedTest):
    def make_router(self):
        return payloads.with_vrrp(super().make_router())
