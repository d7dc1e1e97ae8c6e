"""Conntrack entries go for exactly the translations that changed."""

import socket

from functional.node import base, kernel_state
from functional.node.base import FLOATING_IP, GATEWAY_IP, A, B
from functional.sandbox import probes, tracked
from functional.sandbox.probes import TcpSession
from functional.sandbox.stream import Stream
from tests import payloads

OTHER_FLOATING_IP = "198.18.0.51"


class ConnectionsTest(base.NodeTest):
    def setUp(self):
        super().setUp()
        self.router = base.usual_router()
        self.router["_floatingips"].append(
            payloads.floating_ip(OTHER_FLOATING_IP, "10.1.0.11")
        )
        self.build(self.router)
        self.first, self.second, self.plain = self.vm(A), self.vm(A, 11), self.vm(B)
        self.outside = self.upstream()
        self.assertReaches(self.plain, self.outside)

    def change(self):
        self.agent.update(self.router)

    def session(self, client, server, address):
        session = TcpSession(client, server, address)
        self.addCleanup(session.close)
        return session

    def tcp_connections(self):
        lines = kernel_state.connections(base.namespace_of(self.router))
        return {
            line.partition("ESTABLISHED")[2] for line in lines if "ESTABLISHED" in line
        }

    def test_only_the_removed_floating_ips_entries_go(self):
        upstream = self.outside.address()
        kept = [
            self.session(self.outside, self.second, OTHER_FLOATING_IP),
            self.session(self.plain, self.outside, upstream),
            self.session(self.first, self.plain, self.plain.address()),
        ]
        before = self.tcp_connections()
        self.session(self.outside, self.first, FLOATING_IP)
        self.session(self.first, self.outside, upstream)
        self.session(self.plain, self.first, FLOATING_IP)
        self.assertEqual(6, len(self.tcp_connections()))

        del self.router["_floatingips"][0]
        self.change()
        self.assertEqual(before, self.tcp_connections())
        self.assertEqual([True] * 3, [session.alive() for session in kept])

    def test_a_flow_follows_a_floating_ip_to_another_vm(self):
        with Stream(self.outside, self.first, FLOATING_IP, also=[self.plain]) as stream:
            stream.wait_for_echoes()
            self.router["_floatingips"][0]["fixed_ip_address"] = self.plain.address()
            self.change()
            changed_at = stream.sent
            stream.wait_for_echoes()
        later = {
            arrival.host for arrival in stream.arrivals if arrival.number >= changed_at
        }
        self.assertEqual({self.plain}, later)

    def test_a_vm_that_gains_a_floating_ip_keeps_its_sessions(self):
        session = self.session(self.plain, self.outside, self.outside.address())
        self.router["_floatingips"].append(
            payloads.floating_ip("198.18.0.52", "10.2.0.10")
        )
        self.change()
        self.assertTrue(session.alive())
        self.assertReaches(self.plain, self.outside, as_source="198.18.0.52")

    def test_a_running_flow_follows_snat_going_off_and_on(self):
        # In lockstep: a reply in flight would start the flow anew, from outside.
        with (
            probes.udp_server(self.outside, socket.AF_INET) as server,
            self.plain.socket(kind=socket.SOCK_DGRAM) as client,
        ):
            for end in (server, client):
                end.settimeout(10)
            client.connect((self.outside.address(), server.getsockname()[1]))
            for snat in (True, False, True):
                self.router["enable_snat"] = snat
                self.change()
                client.send(b"hello")
                _, (source, _) = probes.echo(server)
                self.assertEqual(GATEWAY_IP if snat else self.plain.address(), source)
                self.assertEqual(b"hello", client.recv(16))


class ChangedWhileStoppedTest(ConnectionsTest):
    def change(self):
        self.server.routers[self.router["id"]] = self.router
        self.restart()


class BusyRouterTest(ConnectionsTest):
    """With this many, the kernel picks out the entries to judge."""

    def setUp(self):
        super().setUp()
        tracked.fill(base.namespace_of(self.router), "10.1.0.1", 10_000)
