"""Port forwards and QoS policies, from the API to the agent."""

import json

from functional.sandbox import command, probes
from functional.sandbox.cloud import PROJECT
from functional.sandbox.stack import EXTENSION
from functional.sandbox.waiting import wait_until
from functional.stack import base, plugins, tenant_base

EXTENSIONS = ("fip_qos", EXTENSION, "gateway_ip_qos", "port_forwarding")


class ApiTest(base.StackTestCase):
    customises_agent = True

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        plugins.enable(*plugins.FOR_OTHER_EXTENSIONS)
        tenant_base.restart_and_sync(EXTENSIONS)

    def setUp(self):
        super().setUp()
        self.router, self.network, self.vm = self.own_router_with_vm(self.public)
        self.outside = self.cloud.floating_ip(self.public)

    def forward(self, vm, **ports):
        return self.api.post(
            f"/floatingips/{self.outside.id}/port_forwardings",
            json={
                "port_forwarding": {
                    "protocol": "tcp",
                    "internal_port_id": vm.port.id,
                    "internal_ip_address": vm.address(),
                    **ports,
                }
            },
            raise_exc=True,
        ).json()["port_forwarding"]["id"]

    def assertLeads(self, port, vm, inside_port, works=True):
        target = self.outside.floating_ip_address, port
        wait_until(
            lambda: (
                works
                == bool(
                    probes.forwarded_source(
                        self.upstream, vm, target, inside_port, "tcp"
                    )
                )
            ),
            f"port {port} to lead to {inside_port}: {works}",
        )

    def test_forwards_come_change_and_go_with_their_port(self):
        other = self.cloud.vm("other", self.network)
        single = self.forward(self.vm, external_port=80, internal_port=8080)
        self.assertLeads(80, self.vm, 8080)
        self.cloud.wait_for_status(self.outside, "ACTIVE")
        self.forward(other, external_port_range="90:99", internal_port_range="190:199")
        self.assertLeads(95, other, 195)

        self.api.update_floating_ip_port_forwarding(
            self.outside.id, single, internal_port=8081
        )
        self.assertLeads(80, self.vm, 8081)
        self.api.delete_floating_ip_port_forwarding(self.outside.id, single)
        self.assertLeads(80, self.vm, 8081, works=False)
        self.assertLeads(99, other, 199)
        self.api.delete_port(other.port.id)
        self.cloud.wait_for_status(self.outside, "DOWN")

    def assertLimits(self, *wanted):
        """As the agent wants them. Not every kernel has tc's police action."""

        def shown():
            found = json.loads(command.run("show", self.router.id, "-f", "json"))
            return sorted(tuple(each.values())[:3] for each in found["limits"])

        wait_until(lambda: shown() == sorted(wanted), lambda: f"{wanted}: {shown()}")

    def test_limits_follow_policies_and_their_edits(self):
        self.forward(self.vm, external_port=80, internal_port=80)
        self.assertLeads(80, self.vm, 80)
        policy = self.api.create_qos_policy(name="limit", project_id=PROJECT)
        self.api.create_qos_dscp_marking_rule(policy.id, dscp_mark=8)
        rule = self.api.create_qos_bandwidth_limit_rule(policy.id, max_kbps=1000)
        gateway = self.api.get_router(self.router.id).external_gateway_info
        floating = self.floating_ip(self.cloud.vm("other", self.network))

        def attach(policy_id):
            """The server says nothing of the one with forwards, but sends it later."""
            for each in (floating, self.outside):
                self.api.update_ip(each.id, qos_policy_id=policy_id)
            self.api.update_router(
                self.router.id,
                external_gateway_info=gateway | {"qos_policy_id": policy_id},
            )

        attach(policy.id)
        addresses = (
            floating.floating_ip_address,
            self.outside.floating_ip_address,
            self.cloud.gateway_address(self.router),
        )
        self.assertLimits(
            *((each, "egress", "1000 kbit/s, burst 800 kbit") for each in addresses)
        )
        self.api.update_qos_bandwidth_limit_rule(
            rule.id, policy.id, max_kbps=2000, max_burst_kbps=100, direction="ingress"
        )
        self.assertLimits(
            *((each, "ingress", "2000 kbit/s, burst 100 kbit") for each in addresses)
        )
        attach(None)
        self.assertLimits()
