"""Port forwards on a legacy router."""

import json
import socket

from neutron.api.rpc.callbacks import events

from functional.node import base, objects
from functional.node.base import GATEWAY_IP, A, B
from functional.node.forwarding_base import FORWARDED, PORT, STOCK, ForwardingTest
from functional.sandbox import command, probes
from functional.sandbox.capture import Capture
from functional.sandbox.stream import Stream
from functional.sandbox.waiting import wait_until
from functional.stack.traffic import Path, Traffic
from tests import payloads

OURS = "inet l3_route_agent"


class TrafficTest(ForwardingTest):
    def test_protocols_ranges_and_hairpin(self):
        self.build(self.router)
        other = self.vm(B)
        self.forward(PORT)
        self.forward(PORT, 7001, "tcp", to=other)
        self.forward("8000:8009", "9000:9009")
        self.forward("8100:8109", 9100, "tcp")
        self.forward("20000:65535")
        self.forward(1, protocol="icmp", to=other)
        self.assertForwards(PORT)
        self.assertForwards(PORT, 7001, "tcp", to=other)
        for port in (8000, 8004, 8009):
            self.assertForwards(port, port + 1000)
            self.assertForwards(port + 100, 9100, "tcp")
        for port in (20000, 20223, 20224, 40000, 65535):
            self.assertForwards(port)
        for port, inside_port in ((8010, 9010), (19999, 19999)):
            self.assertIsNone(self.source_seen(port, inside_port))
        with Capture(other) as capture:
            self.outside.run("ping", "-c1", "-w5", FORWARDED)
            self.assertNotEqual([], capture.packets(protocol="icmp"))

        for client in (self.inside, other):
            self.assertForwards(by=client, as_source=GATEWAY_IP)
        self.assertForwards(by=self.vm(A), as_source=base.FLOATING_IP)
        self.assertStatus(self.floating_ip, "ACTIVE")
        self.assertNotIn(FORWARDED, self.namespace.run("iptables-save"))

    def test_flows_follow_a_new_an_edited_and_a_deleted_forward_and_no_other(self):
        self.build(self.router)
        other = self.vm(B)
        with Stream(self.outside, self.inside, FORWARDED) as steady:
            self.forward(steady.port)
            steady.wait_for_echoes()
            (entry,) = self.entries(steady.port)
            with Stream(self.outside, self.inside, FORWARDED, also=[other]) as stream:
                wait_until(lambda: self.entries(stream.port), "an untranslated flow")
                self.forward(stream.port)
                stream.wait_for_echoes()
                edited = self.forward(stream.port, to=other, event=events.UPDATED)
                wait_until(lambda: stream.arrivals[-1].host is other, "it to move")
                self.agent.change(edited, events.DELETED)
                wait_until(
                    lambda: stream.sent - stream.arrivals[-1].number > 50, "it to end"
                )
            self.assertEqual([entry], self.entries(steady.port))

    def entries(self, port):
        """Their ids, which differ for one that was dropped and made again."""
        listed = self.namespace.run(
            *f"conntrack --dump -p udp --orig-port-dst {port} -o id".split()
        )
        return [line.split()[-1] for line in listed.splitlines()]

    def test_a_helpers_transfer_outlives_a_change_of_other_forwards(self):
        self.build(self.router)
        rule = f"PREROUTING -d {FORWARDED} -p udp --dport 69 -j CT --helper tftp"
        self.namespace.run("iptables", "-t", "raw", "-A", *rule.split())
        self.forward(69)
        self.assertForwards(69)
        with (
            probes.udp_server(self.inside, socket.AF_INET, 69) as server,
            probes.udp_server(self.inside, socket.AF_INET) as transfer,
            probes.udp_server(self.outside, socket.AF_INET) as client,
        ):
            for end in (server, transfer, client):
                end.settimeout(5)
            client.sendto(b"\0\1file\0octet\0", (FORWARDED, 69))
            transfer.sendto(b"data", server.recvfrom(512)[1])
            _, sender = client.recvfrom(512)
            self.assertEqual(FORWARDED, sender[0])
            self.forward()
            self.assertForwards()
            client.sendto(b"ack", sender)
            self.assertEqual(b"ack", transfer.recv(512))


class NewRouterTest(ForwardingTest):
    def test_a_forward_is_not_lost_behind_its_routers_first_payload(self):
        fetch = self.server.fetch_all

        def fetch_and_fall_behind(router_ids):
            self.server.fetch_all = fetch
            fetched = fetch(router_ids)
            self.forward()
            return fetched

        self.server.fetch_all = fetch_and_fall_behind
        self.server.routers[self.router["id"]] = self.router
        self.agent.notify(self.router["id"])
        self.agent.wire(self.router)
        self.assertForwards()


class OperatorTest(ForwardingTest):
    def setUp(self):
        super().setUp()
        self.build(self.router)
        self.served = self.forward(PORT, 7001)
        self.assertForwards(PORT, 7001)

    def show(self):
        return json.loads(command.run("show", self.router["id"], "-f", "json"))

    def test_check_finds_a_lost_address_or_element_and_repair_restores_it(self):
        wait_until(lambda: command.table("check") == (0, []), "check to pass")
        command.run("pause", self.router["id"])
        key = f"{FORWARDED} . udp . {PORT}"
        self.namespace.run("nft", f"delete element {OURS} forwarded_ports {{ {key} }}")
        self.namespace.run(
            *f"ip address delete {FORWARDED}/32 dev {self.gateway}".split()
        )
        status, rows = command.table("check")
        self.assertEqual(
            (
                1,
                [
                    f"nftables forwarded_ports {key}",
                    f"address {FORWARDED}/32 on {self.gateway}",
                ],
            ),
            (status, [row["Object"] for row in rows]),
        )
        command.run("resume", self.router["id"])
        self.assertForwards(PORT, 7001)
        wait_until(self.holds_address, "its address")

    def test_show_and_trace_cover_it(self):
        shown = wait_until(lambda: self.show()["port_forwards"], "the record")
        self.assertEqual(
            [[self.served.id, "udp", f"{FORWARDED}:{PORT}", "10.1.0.11:7001"]],
            [list(each.values()) for each in shown],
        )
        words = "trace", self.router["id"], "198.18.0.1", FORWARDED, f"--port={PORT}"
        status, steps = command.table(*words, "--proto=udp")
        dnat = f"{FORWARDED} becomes 10.1.0.11 port 7001, by a port forward"
        self.assertEqual(0, status)
        self.assertIn({"Step": "DNAT", "Result": dnat, "Verdict": "passes"}, steps)
        status, steps = command.table(*words, "--proto=sctp")
        self.assertEqual(1, status)
        self.assertIn("no forward for that port", steps[-1]["Result"])

    def test_a_bad_forward_fails_alone_with_its_reason(self):
        bad = objects.forward(
            self.router, "198.18.0.71", 1, "10.1.0.11", 1, "ipv6-icmp"
        )
        self.agent.change(bad)
        self.forward(7002)
        self.assertStatus({"id": bad.floatingip_id}, "ERROR")
        self.assertForwards(7002)
        self.assertStatus(self.floating_ip, "ACTIVE")
        (problem,) = wait_until(lambda: self.show()["problems"], "the record")
        self.assertIn(bad.id, problem["object"])
        self.assertIn("cannot be forwarded over IPv4", problem["cause"])
        self.agent.change(bad, events.DELETED)
        self.assertStatus({"id": bad.floatingip_id}, "DOWN")

    def test_forwards_stay_while_the_server_does_not_list_them(self):
        self.server.objects.failure = TimeoutError("the server is away")
        self.router["routes"] = [payloads.route("172.16.0.0/16", "10.2.0.10")]
        self.build(self.router)
        self.assertIn("172.16.0.0/16", self.namespace.run("ip", "route"))
        self.restart(self.extensions)
        self.assertNotEqual([], self.log_lines("has not listed its port forwards"))
        self.assertForwards(PORT, 7001)
        self.server.objects.store(self.new_forward(7002))
        self.server.objects.failure = None
        self.assertForwards(7002)


class BesideStockTest(ForwardingTest):
    extensions = STOCK

    def test_takeover_and_restart_lose_nothing_and_stock_gets_it_back(self):
        self.build(self.router)
        gone = self.forward(7002)
        self.forward("7000:7001")
        self.assertForwards()
        self.server.objects.delete(gone)
        source = self.outside.address()
        path = Path("in", self.outside, self.inside, FORWARDED, source, PORT)
        with Traffic([path], interval=0.005) as traffic:
            for extensions in (ForwardingTest.extensions, (*STOCK, "l3_route_agent")):
                self.restart(extensions)
                self.assertNotIn(FORWARDED, self.namespace.run("iptables-save"))
                traffic.wait_for_echoes()
        self.assertEqual([], traffic.faults())
        self.assertIsNone(self.source_seen(7002))

        with Stream(self.outside, self.inside, FORWARDED) as stream:
            self.forward(stream.port)
            stream.wait_for_echoes()
            first = stream.sent
            self.restart(STOCK)
            stream.wait_for_echoes()
        self.assertEqual([], [number for number in stream.lost if number >= first])
        self.assertEqual(0, self.release(self.server.fetch(self.router["id"]))[0])
        self.assertForwards()

    def test_the_stock_extension_serves_the_routers_that_are_not_ours(self):
        other, ours = (
            payloads.router(gateway=payloads.port(base.OUTSIDE, f"198.18.0.{n}/24"))
            for n in (8, 9)
        )
        self.configure("l3_route_agent", include_routers=[ours["id"]])
        self.restart(ForwardingTest.extensions)
        for router, address in ((other, "198.18.0.71"), (ours, "198.18.0.72")):
            self.server.objects.store(objects.forward(router, address, 1, "10.9.0.9"))
        self.build(self.router)
        self.forward(PORT, 7001)
        # Left alone, it would take this router's forward for deleted.
        self.build(other)
        self.build(ours)
        self.forward(PORT, 7002, event=events.UPDATED)
        self.assertForwards(PORT, 7002)
        self.assertNotIn("7001", self.namespace.run("iptables-save"))
        self.assertIn(FORWARDED, self.namespace.run("iptables-save"))
        self.assertNotIn("198.18.0.72", base.namespace_of(ours).run("iptables-save"))
        self.assertIn("198.18.0.72", base.namespace_of(ours).run("nft", "list ruleset"))
