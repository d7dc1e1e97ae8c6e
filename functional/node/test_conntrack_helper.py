"""Neutron's conntrack helper extension, beside ours."""

import re
import socket

from neutron.agent.l3.extensions import conntrack_helper
from neutron.api.rpc.callbacks import events
from neutron.objects.conntrack_helper import ConntrackHelper

from functional.node import agent, base
from functional.sandbox import probes
from functional.sandbox.waiting import wait_until
from l3_route_agent.agent.reconcile import drift
from tests import payloads


class ConntrackHelperTest(base.NodeTest):
    extensions = (*agent.OURS, "conntrack_helper")

    def setUp(self):
        self.helpers = []
        self.patch(
            conntrack_helper.ConntrackHelperAgentExtension,
            "_register_rpc_consumers",
            lambda _: None,
        )
        self.patch(
            conntrack_helper.resources_rpc.ResourcesPullRpcApi,
            "bulk_pull",
            lambda *_, filter_kwargs: [
                h for h in self.helpers if h.router_id == filter_kwargs["router_id"]
            ],
        )
        super().setUp()

    def add_tftp_helper(self, router):
        self.helpers.append(
            ConntrackHelper(
                id=payloads.new_id(),
                router_id=router["id"],
                helper="tftp",
                protocol="udp",
                port=69,
            )
        )
        extension = self.agent.l3_ext_manager["conntrack_helper"].obj
        extension._handle_notification(None, None, self.helpers, events.CREATED)

    def test_a_rule_that_iptables_spells_differently_is_no_drift(self):
        self.patch(drift, "_ROUTINE_SECONDS", (0.2, 0.2))
        self.restart(self.extensions)
        router = self.build(base.usual_router())
        self.add_tftp_helper(router)
        manager = self.agent.router_info[router["id"]].iptables_manager
        wait_until(lambda: manager.verified_digest, "the rules to be found right")
        self.assertEqual([], self.log_lines("drift"))

        namespace = base.namespace_of(router)
        found = re.search(r"-A (\S+) .*--helper tftp", namespace.run("iptables-save"))
        namespace.run("iptables", "-t", "raw", "-R", found[1], 1, "-j", "RETURN")
        wait_until(lambda: self.log_lines("drift", "the iptables rules"), "a repair")
        self.assertIn("--helper tftp", namespace.run("iptables-save"))

    def test_data_reaches_a_client_whose_port_the_kernel_has_changed(self):
        """It calls two floating IPs of one VM, from one port."""
        floating = [payloads.floating_ip(f"198.18.0.{n}", "10.1.0.10") for n in (5, 6)]
        router = self.build(base.usual_router(floating_ips=floating))
        self.add_tftp_helper(router)
        vm, outside = self.vm(base.A), self.upstream()
        self.assertReaches(vm, outside)
        with (
            probes.udp_server(vm, socket.AF_INET, 69) as server,
            probes.udp_server(outside, socket.AF_INET) as client,
        ):
            for each in (server, client):
                each.settimeout(self.connectivity_timeout)
            for address in (each["floating_ip_address"] for each in floating):
                client.sendto(b"\0\1file\0octet\0", (address, 69))
                _, peer = server.recvfrom(100)
                with vm.socket(kind=socket.SOCK_DGRAM) as data:
                    data.sendto(b"\0\3\0\1", peer)
                self.assertEqual(address, client.recvfrom(100)[1][0])
            self.assertNotEqual(client.getsockname()[1], peer[1])

    def test_a_deletion_that_was_missed_is_made_up_after_another_routers_update(self):
        router, other = self.build(payloads.router()), self.build(payloads.router())
        namespace = base.namespace_of(router)
        self.add_tftp_helper(router)
        self.build(other)
        self.assertIn("--helper tftp", namespace.run("iptables-save"))
        self.helpers.clear()
        self.build(router)
        self.assertNotIn("--helper tftp", namespace.run("iptables-save"))
