"""FWaaS's extension, beside ours."""

import copy

import fixtures
from neutron_fwaas.services.firewall.service_drivers.agents.l3reference import (
    firewall_l3_agent_v2 as fwaas,
)

from functional.node import agent, base
from functional.node.base import A
from functional.sandbox.probes import TcpSession
from tests import payloads


class FirewallTest(base.NodeTest):
    extensions = (*agent.OURS, "fwaas_v2")

    def setUp(self):
        agent.open_vswitch()
        self.configure("fwaas", enabled=True, driver="iptables_v2")
        self.router = base.usual_router(floating_ips=[])
        self.rule = {"id": payloads.new_id(), "enabled": True, "ip_version": 4}
        self.rule |= {"action": "allow", "protocol": "tcp"}
        # iptables-save prints it before the protocol, and FWaaS after.
        self.rule["source_ip_address"] = "10.1.0.0/24"
        group = {
            "id": payloads.new_id(),
            "project_id": self.router["project_id"],
            "status": "ACTIVE",
            "admin_state_up": True,
            "add-port-ids": [each["id"] for each in self.router["_interfaces"]],
            "del-port-ids": [],
            "ingress_rule_list": [],
            "egress_rule_list": [self.rule],
        }
        self.useFixture(fixtures.MockPatchObject(fwaas, "n_rpc"))
        self.patch(
            fwaas.FWaaSL3PluginApi,
            "get_firewall_groups_for_project",
            lambda *_: [copy.deepcopy(group)],
        )
        super().setUp()

    def session(self):
        vm, outside = self.vm(A), self.upstream()
        self.build(self.router)
        self.assertReaches(vm, outside, protocols=["tcp"])
        self.assertNothingArrives(vm, outside)
        return TcpSession(vm, outside, outside.address())

    def test_a_restart_ends_a_session_only_if_the_firewall_has_changed(self):
        with self.session() as session:
            self.restart(self.extensions)
            self.assertTrue(session.alive())
            self.rule["action"] = "deny"
            self.restart(self.extensions)
            self.assertFalse(session.alive())

    def test_a_change_under_a_running_agent_ends_what_it_forbids(self):
        with self.session() as session:
            self.rule["action"] = "deny"
            self.build(self.router)
            self.assertFalse(session.alive())
