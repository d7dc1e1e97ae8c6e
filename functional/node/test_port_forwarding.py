"""Neutron's port forwarding extension, beside ours."""

import threading
import uuid

from neutron.agent.l3.extensions import port_forwarding
from neutron.api.rpc.callbacks import events
from neutron.objects.port_forwarding import PortForwarding

from functional.node import agent, base
from functional.node.base import FLOATING_IP, A
from functional.sandbox import command, hosts, seal
from functional.sandbox.stream import Stream
from functional.sandbox.waiting import wait_until
from functional.stack.traffic import Path, wait_for_paths
from tests import payloads

PORT = 7000


class ForwardingTest(base.NodeTest):
    extensions = (*agent.OURS, "port_forwarding")

    def setUp(self):
        self.patch(
            port_forwarding.PortForwardingAgentExtension,
            "_register_rpc_consumers",
            lambda _: None,
        )
        self.forwards = []
        self.patch(
            port_forwarding.resources_rpc.ResourcesPullRpcApi,
            "bulk_pull",
            lambda *_, filter_kwargs: [
                each
                for each in self.forwards
                if each.floatingip_id in filter_kwargs["floatingip_id"]
            ],
        )
        super().setUp()
        self.server_vm, self.outside = self.vm(A), self.upstream()


class LegacyTest(ForwardingTest):
    def forward(self, router, address, port, event=events.CREATED, inside_port=PORT):
        forward = PortForwarding(
            id=router["id"],
            floatingip_id=router["id"],
            floating_ip_address=address,
            router_id=router["id"],
            protocol="udp",
            external_port=port,
            external_port_range=f"{port}:{port}",
            internal_port_range=f"{inside_port}:{inside_port}",
            internal_ip_address=self.server_vm.address(),
        )
        self.forwards[:] = [*(f for f in self.forwards if f.id != forward.id), forward]
        router |= {
            "port_forwardings_fip_set": [f"{address}/32"],
            "fip_managed_by_port_forwardings": [forward.floatingip_id],
        }
        self.server.routers[router["id"]] = router
        extension = self.agent.l3_ext_manager["port_forwarding"].obj
        extension._handle_notification(self.agent.context, None, [forward], event)

    def test_an_update_of_another_router_does_not_break_the_next_edit(self):
        router = self.build(base.usual_router(floating_ips=[]))
        other = payloads.router(gateway=payloads.port(base.OUTSIDE, "198.18.0.9/24"))
        self.build(other)
        self.forward(router, FLOATING_IP, 7001)
        self.forward(other, "198.18.0.51", PORT)
        self.build(other)
        self.forward(router, FLOATING_IP, PORT, events.UPDATED)
        self.build(router)
        source = self.outside.address()
        wait_for_paths(
            [Path("in", self.outside, self.server_vm, FLOATING_IP, source, PORT)]
        )
        self.assertNotIn("7001", base.namespace_of(router).run("iptables-save"))

    def test_a_client_that_was_already_sending_gets_through_a_new_forward(self):
        router = self.build(base.usual_router(floating_ips=[]))
        namespace = base.namespace_of(router)
        mac = router["gw_port"]["mac_address"]
        self.outside.run(*f"ip neigh add {FLOATING_IP} lladdr {mac} dev eth0".split())
        with Stream(self.outside, self.server_vm, FLOATING_IP) as stream:
            wait_until(
                lambda: FLOATING_IP in namespace.run("conntrack", "--dump"), "an entry"
            )
            self.forward(router, FLOATING_IP, stream.port, inside_port=stream.port)
            stream.wait_for_echoes()
        self.build(router)


class HaTest(ForwardingTest):
    prefix = "qrouter-"

    def setUp(self):
        super().setUp()
        self.router = payloads.with_vrrp(self.make_router(), "DOWN")
        self.namespace = hosts.Namespace(self.prefix + self.router["id"])
        self.floating_ip = {"id": str(uuid.uuid4())}
        # For each report of ACTIVE, whether the address was there.
        self.held = []
        tell = self.server.update_floatingip_statuses

        def watch(context, router_id, statuses):
            if statuses.get(self.floating_ip["id"]) == "ACTIVE":
                self.held.append(f" {FLOATING_IP}/32" in self.namespace.run("ip", "a"))
            tell(context, router_id, statuses)

        self.server.update_floatingip_statuses = watch

    def make_router(self):
        return base.usual_router(floating_ips=[])

    def notify(self, event):
        """As the server does it: with no update of the router."""
        forward = PortForwarding(
            id=str(uuid.uuid5(uuid.NAMESPACE_OID, self.floating_ip["id"])),
            floatingip_id=self.floating_ip["id"],
            floating_ip_address=FLOATING_IP,
            router_id=self.router["id"],
            protocol="udp",
            external_port=PORT,
            external_port_range=f"{PORT}:{PORT}",
            internal_port_range=f"{PORT}:{PORT}",
            internal_ip_address=self.server_vm.address(),
        )
        self.forwards[:] = [forward] if event == events.CREATED else []
        self.router |= {
            "port_forwardings_fip_set": [f"{FLOATING_IP}/32" for _ in self.forwards],
            "fip_managed_by_port_forwardings": [f.floatingip_id for f in self.forwards],
        }
        self.server.routers[self.router["id"]] = self.router
        extension = self.agent.l3_ext_manager["port_forwarding"].obj
        extension._handle_notification(self.agent.context, None, [forward], event)

    def assertServed(self):
        self.assertStatus(self.floating_ip, "ACTIVE")
        self.assertEqual({True}, set(self.held))
        outside = self.outside
        wait_for_paths(
            [Path("in", outside, self.server_vm, FLOATING_IP, outside.address(), PORT)]
        )

    def test_it_is_active_only_while_this_node_serves_it(self):
        self.build(self.router)
        self.notify(events.CREATED)
        self.build(self.router)
        self.agent.services.sender.wait_until_sent(10)
        self.assertEqual({}, self.server.statuses)

        self.router["_ha_interface"]["status"] = "ACTIVE"
        self.build(self.router)
        self.assertServed()

        # The second comes while keepalived may not be reloaded.
        for _ in range(2):
            self.notify(events.DELETED)
            self.assertStatus(self.floating_ip, "DOWN")
            wait_until(
                lambda: FLOATING_IP not in self.namespace.run("ip", "a"), "its removal"
            )
            self.notify(events.CREATED)
            self.assertServed()

        # With no pass in between.
        self.notify(events.DELETED)
        self.notify(events.CREATED)
        self.assertStatus(self.floating_ip, "ACTIVE")
        self.assertServed()

        gateway = base.device_of(self.router["gw_port"], "qg-")
        self.build(self.router)
        self.namespace.run(
            "ip", "address", "delete", f"{FLOATING_IP}/32", "dev", gateway
        )
        wait_until(lambda: self.log_lines("repaired drift", FLOATING_IP), "a repair")
        self.assertServed()

        inside = self.router.get("_snat_router_interfaces")
        port, prefix = (
            (inside[0], "sg-") if inside else (self.router["_interfaces"][0], "qr-")
        )
        self.ovs.vsctl("set", "Port", base.device_of(port, prefix), "tag=4095")
        self.assertStatus(self.floating_ip, "DOWN")
        self.agent.wire(self.router)
        self.assertServed()

        # A payload from before the deletion comes after it.
        stale = dict(self.router)
        self.notify(events.DELETED)
        self.build(self.router)
        self.build(stale)
        wait_until(lambda: FLOATING_IP in self.namespace.run("ip", "a"), "its return")
        self.build(stale)
        self.agent.services.sender.wait_until_sent(10)
        self.assertEqual("DOWN", self.server.statuses[self.floating_ip["id"]])
        self.notify(events.CREATED)
        self.assertServed()

        self.server.statuses.clear()
        self.restart(self.extensions)
        self.assertServed()

    def test_a_standby_reports_one_that_is_given_up(self):
        """The active node's agent may be stopped, and would never hear of it."""
        self.build(self.router)
        self.notify(events.CREATED)
        self.notify(events.DELETED)
        self.assertStatus(self.floating_ip, "DOWN")

    def test_a_slow_report_does_not_outlive_the_last_forward(self):
        self.router["_ha_interface"]["status"] = "ACTIVE"
        self.build(self.router)
        under_way, let_through = threading.Event(), threading.Event()
        self.addCleanup(let_through.set)
        tell = self.server.update_floatingip_statuses

        def delay_active(context, router_id, statuses):
            if statuses.get(self.floating_ip["id"]) == "ACTIVE":
                under_way.set()
                let_through.wait(60)
            tell(context, router_id, statuses)

        self.server.update_floatingip_statuses = delay_active
        self.notify(events.CREATED)
        wait_until(under_way.is_set, "a report of ACTIVE")
        self.notify(events.DELETED)
        self.build(self.router)
        let_through.set()
        self.assertTrue(self.agent.services.sender.wait_until_sent(10))
        self.assertEqual("DOWN", self.server.statuses[self.floating_ip["id"]])

    def test_an_update_of_another_router_changes_nothing(self):
        self.router["_ha_interface"]["status"] = "ACTIVE"
        self.build(self.router)
        self.notify(events.CREATED)
        self.assertServed()
        wait_until(lambda: command.table("check") == (0, []), "check to pass")
        self.build(self.router)

        self.build(
            payloads.router(
                gateway=payloads.port(base.OUTSIDE, "198.18.0.9/24"),
                fip_managed_by_port_forwardings=[payloads.new_id()],
            )
        )
        gateway = base.device_of(self.router["gw_port"], "qg-")
        self.ovs.vsctl("set", "Port", gateway, "tag=4095")
        self.assertStatus(self.floating_ip, "DOWN")
        self.agent.wire(self.router)
        self.assertServed()


class DistributedHaTest(HaTest):
    prefix = "snat-"

    def setUp(self):
        agent.open_vswitch()
        self.configure(agent_mode="dvr_snat")
        super().setUp()

    def make_router(self):
        return payloads.distributed(super().make_router(), seal.HOSTNAME)
