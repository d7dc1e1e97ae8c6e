"""Replies to a host inside, whose address the router's routes send outside."""

import contextlib
import socket

from functional.node import agent, base
from functional.node.base import FLOATING_IP, A, B
from functional.sandbox import probes, seal
from functional.sandbox.capture import Capture
from functional.sandbox.waiting import wait_until
from tests import payloads

FAR = "203.0.113.5"
# An ICMP echo request with the id 7.
PING = bytes.fromhex("0800f7f800070000")


class RepliesTest(base.NodeTest):
    def setUp(self):
        agent.open_vswitch()
        self.configure(agent_mode="dvr_snat")
        super().setUp()
        self.router = base.usual_router()
        self.exposed, self.hidden = self.vm(A), self.vm(A, 11)
        self.caller, self.outside = self.vm(B), self.upstream()
        for host in (self.caller, self.outside):
            host.add_address(FAR, "lo")

    def accept_any_source(self):
        base.namespace_of(self.router).set_sysctls({"net/ipv4/conf/all/rp_filter": 0})

    def replies_outside(self, server, address=None):
        """The replies that leave with the address that was called."""
        address = address or server.address()
        self.accept_any_source()
        self.assertReaches(self.outside, self.exposed, at=FLOATING_IP)
        with Capture(self.outside) as capture:
            wait_until(
                lambda: probes.udp_exchange(self.caller, server, address, source=FAR)[
                    0
                ],
                "a request to arrive",
            )
            probes.source_seen(self.caller, server, address, "tcp", source=FAR)
            # It takes the same way, so a reply would have come first.
            self.assertReaches(self.exposed, self.outside)
            return capture.packets(source=address)

    def ping(self, client, address):
        """From FAR. Returns once it has come to the exposed VM."""
        with (
            client.socket(kind=socket.SOCK_RAW, protocol=socket.IPPROTO_ICMP) as raw,
            Capture(self.exposed) as capture,
        ):
            raw.bind((FAR, 0))
            raw.sendto(PING, (address, 0))
            wait_until(lambda: capture.packets(protocol="icmp"), "the ping")

    @contextlib.contextmanager
    def assertNoLeakAfterAClash(self, request, port=0):
        """Yields the hidden VM's socket and the request's source, for an answer.

        The kernel changes that source's port, since the VM has called it outside.
        """
        self.accept_any_source()
        self.assertReaches(self.hidden, self.outside)
        with (
            probes.udp_server(self.hidden, socket.AF_INET, port) as server,
            self.caller.socket(kind=socket.SOCK_DGRAM) as caller,
            Capture(self.outside) as capture,
        ):
            server.settimeout(self.connectivity_timeout)
            caller.bind((FAR, 0))
            server.sendto(b"first", caller.getsockname())
            wait_until(lambda: capture.packets(destination=FAR), "the server's call")
            caller.sendto(request, (self.hidden.address(), server.getsockname()[1]))
            _, peer = server.recvfrom(100)
            self.assertNotEqual(caller.getsockname(), peer)
            yield server, peer
            self.assertReaches(self.hidden, self.outside)
            self.assertEqual([], capture.packets(source=self.hidden.address()))

    def test_those_that_snat_should_hide_are_dropped(self):
        namespace = base.namespace_of(self.build(self.router))
        self.assertEqual([], self.replies_outside(self.hidden))
        self.assertEqual([], self.replies_outside(self.exposed))
        self.assertEqual([], self.replies_outside(namespace, "10.1.0.1"))

    def test_they_are_dropped_if_the_kernel_gave_the_request_another_port(self):
        self.build(self.router)
        with self.assertNoLeakAfterAClash(b"second") as (server, peer):
            server.sendto(b"second", peer)

    def test_so_is_the_transfer_that_a_helper_expects_after_such_a_request(self):
        namespace = base.namespace_of(self.build(self.router))
        helper = "-p udp -m udp --dport 69 -j CT --helper tftp"
        namespace.run("iptables", "-t", "raw", "-A", "PREROUTING", *helper.split())
        with (
            self.hidden.socket(kind=socket.SOCK_DGRAM) as data,
            self.assertNoLeakAfterAClash(b"\0\1file\0octet\0", 69) as (_, peer),
        ):
            data.sendto(b"\0\3\0\1", peer)

    def test_they_are_dropped_if_the_kernel_gave_a_ping_another_id(self):
        """It does so when that address outside has used the id, by a floating IP."""
        self.build(self.router)
        self.accept_any_source()
        self.assertReaches(self.outside, self.exposed, at=FLOATING_IP)
        with Capture(self.outside) as capture:
            self.ping(self.outside, FLOATING_IP)
            self.ping(self.caller, self.exposed.address())
            self.assertReaches(self.exposed, self.outside)
            self.assertEqual([], capture.packets(source=self.exposed.address()))

    def test_a_floating_ip_answers_a_ping_from_inside(self):
        self.build(self.router)
        self.accept_any_source()
        self.assertReaches(self.outside, self.exposed, at=FLOATING_IP)
        with Capture(self.outside) as capture:
            self.ping(self.caller, FLOATING_IP)
            wait_until(
                lambda: capture.packets(protocol="icmp", source=FLOATING_IP), "a reply"
            )

    def test_with_no_snat_they_leave(self):
        self.build(self.router | {"enable_snat": False})
        self.assertNotEqual([], self.replies_outside(self.exposed))

    def test_in_the_external_networks_scope_they_leave(self):
        for port in (*self.router["_interfaces"], self.router["gw_port"]):
            port["address_scopes"]["4"] = "public"
        self.router["_floatingips"][0]["fixed_ip_address_scope"] = "public"
        self.build(self.router)
        self.assertNotEqual([], self.replies_outside(self.exposed))

    def test_a_distributed_router_drops_them_on_the_way_to_its_floating_ips(self):
        self.router["_floatingips"][0]["host"] = seal.HOSTNAME
        router = self.build(payloads.distributed(self.router, seal.HOSTNAME))
        self.assertEqual([], self.replies_outside(self.exposed))
        self.build(router | {"enable_snat": False})
        self.assertNotEqual([], self.replies_outside(self.exposed))
