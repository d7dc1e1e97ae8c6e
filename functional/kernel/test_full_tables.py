"""All namespaces share these tables, so only a guest's own kernel may be filled."""

import socket

from functional.node import base
from functional.node.commands_base import CommandsTestCase
from functional.sandbox import command, machine, metrics
from functional.sandbox.processes import run
from functional.sandbox.waiting import wait_until
from tests import payloads


class FullTablesTest(CommandsTestCase):
    def setUp(self):
        self.assertTrue(machine.IS_GUEST)
        super().setUp()
        self.router["_interfaces"].append(payloads.port(3, "10.3.0.1/16"))
        self.agent.update(self.router)
        self.reconfigure(metrics_port=metrics.PORT)
        self.node = self.agent.services.node
        wait_until(lambda: self.node.usage.neighbours, "a first reading")
        self.assertEqual({}, self.node.conditions())

    def assertTold(self, condition, words):
        wait_until(
            lambda: metrics.value("node_condition", condition=condition), condition
        )
        status, (first, *_) = command.table("health")
        self.assertEqual((1, condition), (status, first["Cause"]))
        self.assertIn(words, first["Reason"])

    def test_neighbours(self):
        device = base.device_of(self.router["_interfaces"][-1])
        self.addCleanup(
            self.namespace.run, "ip", "neighbour", "flush", "dev", device, "nud", "all"
        )
        # Loopback needs an entry too, and the scrape comes by it.
        entry = "0.0.0.0", "dev", "lo"
        run(
            "ip",
            "neighbour",
            "replace",
            *entry,
            "lladdr",
            "0:0:0:0:0:0",
            "nud",
            "permanent",
        )
        self.addCleanup(run, "ip", "neighbour", "delete", *entry)
        limit = self.node.usage.neighbours[4].limit
        lines = (
            f"neighbour add 10.3.{1 + n // 250}.{1 + n % 250} dev {device} "
            "lladdr 02:00:00:00:00:01 nud reachable\n"
            for n in range(limit + 10)
        )
        self.namespace.run(
            "sh", "-c", "ip -force -batch - || true", stdin="".join(lines)
        )
        self.assertTold(
            "neighbours_full", f"IPv4 neighbour table is at its limit of {limit:,}"
        )

    def test_connections(self):
        limit = self.node.usage.conntrack_limit
        self.namespace.set_sysctls({"net/netfilter/nf_conntrack_udp_timeout": 3600})
        self.namespace.run("iptables", "-I", "INPUT", "-i", "lo", "-j", "DROP")
        with self.namespace.socket(kind=socket.SOCK_DGRAM) as sender:
            for n in range(int(0.96 * limit)):
                sender.sendto(b"", (f"127.0.0.{1 + n // 60_000}", 1 + n % 60_000))
        self.assertTold("conntrack_full", f"{self.router_id} tracks")
