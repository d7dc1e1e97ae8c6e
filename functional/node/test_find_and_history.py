"""From an address to its router, and from a router to its past."""

import re

from neutron_lib import context

from functional.node import agent, base
from functional.node.base import FLOATING_IP, GATEWAY_IP, A, B
from functional.node.commands_base import CommandsTestCase
from functional.sandbox import command
from functional.sandbox.waiting import wait_until
from tests import payloads


class FindTest(CommandsTestCase):
    def find(self, address):
        status, rows = command.table("find", address)
        self.assertEqual(int(not rows), status)
        self.assertLessEqual({row["Router ID"] for row in rows}, {self.router_id})
        return [(row["Role"], row["Port"], row["Project"]) for row in rows]

    def test_each_role(self):
        self.name_vm(A, "web")
        self.name_vm(B, "firewall", project_id="guest")
        twin = self.build(payloads.router(payloads.port(3, "10.1.0.254/24")))
        self.wait_for_record(bool, twin["id"])
        gateway = base.device_of(self.router["gw_port"], "qg-")
        inner = base.device_of(self.router["_interfaces"][1])
        for address, expected in (
            (FLOATING_IP, [("floating IP", "web", "project")]),
            ("10.1.0.10", [("fixed IP", "web", "project")]),
            (GATEWAY_IP, [("gateway", gateway, "project")]),
            ("2001:DB8:2:0::1", [("interface", inner, "project")]),
            ("198.18.0.1", [("upstream", None, "project")]),
            ("10.2.0.10", [(r, "firewall", "guest") for r in ("fixed IP", "nexthop")]),
            ("10.2.0.99", [("fixed IP", None, "project")]),
            ("192.0.2.1", []),
        ):
            self.assertEqual(expected, self.find(address), address)
        self.agent.halt()
        self.assertEqual([("floating IP", None, "project")], self.find(FLOATING_IP))
        self.restart()

    def test_every_table_fits_80_columns(self):
        long_address = "2001:db8:1111:2222:3333:4444:5555:6666"
        self.router["name"] = "界" * 30 + "x" * 200
        self.router["routes"].append(
            payloads.route(f"{long_address}/128", "2001:db8:2::10")
        )
        self.agent.update(self.router)
        self.wait_for_record(
            lambda record: len(record["routes"]) == 2 and record["faults"]
        )
        own = self.router_id
        for words, whole in (
            (["list"], own),
            (["list", "--long"], own),
            (["show", own], "2001:db8:100::2/64"),
            (["routes", own, "--long"], long_address),
            (["health", "--long"], own),
            (["find", FLOATING_IP, "--long"], "10.1.0.10"),
            (["history", own], long_address),
            (["trace", "2001:db8:1::10", long_address], long_address),
            (["top", "--long", "--seconds=0.1"], own),
            (["doctor"], "nftables"),
        ):
            output = command.attempt(*words).stdout
            self.assertLessEqual(max(map(len, output.splitlines())), 80, output)
            self.assertIn(whole, output)
            self.assertNotIn("None", output)


class HistoryTest(CommandsTestCase):
    def assertTold(self, event, pattern, requests=()):
        def rows():
            return command.table("history", self.router_id)[1]

        wait_until(
            lambda: any(
                (row["Event"], row["Requests"]) == (event, list(requests))
                and re.search(pattern, row["Detail"])
                for row in rows()
            ),
            lambda: f"{event} {pattern} in {rows()}",
        )

    def test_it_tells_what_changed_and_why_and_outlives_the_agent_and_the_router(self):
        self.router["routes"].append(payloads.route("172.17.0.0/16", "10.2.0.10"))
        self.router["_floatingips"][0]["fixed_ip_address"] = "10.1.0.11"
        self.server.routers[self.router_id] = self.router
        request = context.get_admin_context_without_session()
        self.agent.routers_updated(request, [self.router_id])
        ids = [request.request_id]
        self.assertTold("update", "^adds route 172.17.0.0/16 via 10.2.0.10$", ids)
        self.assertTold("association", "leads to 10.1.0.11, and not to 10.1.0.10", ids)
        self.namespace.run("ip", "route", "delete", "default")
        self.assertTold("repair", "route 0.0.0.0/0 via 198.18.0.1")
        self.appliance.remove_address("10.2.0.10/24")
        self.assertTold("failover", "nexthop 10.2.0.10 is down")
        self.assertTold("health", "no nexthop for 172.16.0.0/16")

        self.agent.halt()
        self.router["routes"] = []
        self.restart()
        self.assertTold("start", "the agent has started")
        self.assertTold("update", "^removes route 172.16.0.0/16 via 10.2.0.10; removes")
        self.agent.remove(self.router_id)
        self.assertTold("departure", "leaves this node")
        self.assertTold("repair", "route 0.0.0.0/0")

    def test_a_takeover_tells_what_it_removes(self):
        self.restart(agent.STOCK)
        stock = self.build(payloads.router(payloads.port(3, "10.3.0.1/24")))
        by_hand = "ip route add 192.0.2.0/24 via 10.3.0.9 proto static"
        base.namespace_of(stock).run(*by_hand.split())
        self.restart()
        self.router_id = stock["id"]
        self.assertTold("removal", "^route 192.0.2.0/24 via 10.3.0.9$")
        self.assertEqual(1, len(self.log_lines(stock["id"], "removed", "192.0.2.0/24")))
