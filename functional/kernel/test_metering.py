"""Neutron's metering driver and FWaaS's, together on one of our routers."""

import socket

from neutron.conf.services import metering_agent
from neutron.services.metering.drivers.iptables import iptables_driver
from neutron_fwaas.services.firewall.service_drivers.agents import firewall_agent_api
from neutron_fwaas.services.firewall.service_drivers.agents.drivers.linux import (
    iptables_fwaas_v2,
)

from functional import convergence
from functional.node import agent, base
from functional.node.base import FLOATING_IP, A
from functional.sandbox import probes
from tests import payloads

OPEN_PORT, CLOSED_PORT = 7000, 7001
_DATA = bytes(100)


class MeteringTest(base.NodeTest):
    def setUp(self):
        super().setUp()
        self.server_vm, self.outside = self.vm(A), self.upstream()
        self.router = self.build(base.usual_router())
        self.assertReaches(self.outside, self.server_vm, at=FLOATING_IP)
        metering_agent.register_metering_agent_opts()
        agent.cfg.CONF.register_opts(firewall_agent_api.FWaaSOpts, "fwaas")
        self.meter = iptables_driver.IptablesMeteringDriver(None, agent.cfg.CONF)
        self.labels = {each: payloads.new_id() for each in ("ingress", "egress")}
        self.metered = self.router | {
            "gw_port_id": self.router["gw_port"]["id"],
            "_metering_labels": [
                {"id": label, "rules": [{"direction": direction, "excluded": False}]}
                for direction, label in self.labels.items()
            ],
        }

    def add_firewall(self):
        allowed = {"enabled": True, "action": "allow", "ip_version": 4}
        allowed |= {"protocol": "udp", "destination_port": OPEN_PORT}
        group = {"id": payloads.new_id(), "project_id": "", "admin_state_up": True}
        iptables_fwaas_v2.IptablesFwaasDriver().create_firewall_group(
            "legacy",
            [
                (
                    self.agent.router_info[self.router["id"]],
                    [self.router["_interfaces"][0]["id"]],
                )
            ],
            group | {"ingress_rule_list": [allowed], "egress_rule_list": []},
        )

    def exchange(self, count):
        """That many datagrams are answered, and as many meet the firewall."""
        with (
            probes.udp_server(self.server_vm, socket.AF_INET, OPEN_PORT) as served,
            probes.udp_server(self.server_vm, socket.AF_INET, CLOSED_PORT) as closed,
            self.outside.socket(kind=socket.SOCK_DGRAM) as caller,
        ):
            for end in (served, caller):
                end.settimeout(10)
            for _ in range(count):
                for port in (CLOSED_PORT, OPEN_PORT):
                    caller.sendto(_DATA, (FLOATING_IP, port))
                probes.echo(served)
                self.assertEqual(_DATA, caller.recv(len(_DATA)))
            self.assertRaises(BlockingIOError, closed.recv, 1, socket.MSG_DONTWAIT)

    def test_every_packet_is_counted_through_an_update_and_a_repair(self):
        self.meter.add_metering_label(None, [self.metered])
        self.add_firewall()
        self.exchange(10)
        self.build(
            self.router | {"routes": [payloads.route("10.9.0.0/16", "10.2.0.9")]}
        )
        self.exchange(10)
        base.namespace_of(self.router).run(
            "nft", "delete", "table", "inet", *agent.OURS
        )
        convergence.assert_converged(self.server.routers[self.router["id"]])
        self.exchange(10)

        counters = self.meter.get_traffic_counters(None, [self.metered])
        size = len(_DATA) + 28
        self.assertEqual(
            {
                "ingress": {"pkts": 60, "bytes": 60 * size},
                "egress": {"pkts": 30, "bytes": 30 * size},
            },
            {direction: counters[label] for direction, label in self.labels.items()},
        )
