"""No private address leaves untranslated, and no flow sticks to its former way."""

import socket
import threading

from functional.node import agent, base
from functional.node.base import FLOATING_IP, GATEWAY_IP, OUTSIDE, A, B
from functional.sandbox import command, crashes, probes
from functional.sandbox.capture import Capture
from functional.sandbox.probes import TcpSession
from functional.sandbox.stream import Stream
from functional.sandbox.waiting import wait_until
from tests import payloads

FAR, FAR_PREFIX = "203.0.113.5", "203.0.113.0/24"


class LeakTest(base.NodeTest):
    def setUp(self):
        super().setUp()
        self.router = self.make_router()
        self.namespace = base.namespace_of(self.router)
        self.exposed, self.hidden = self.vm(A), self.vm(A, 11)
        self.appliance, self.outside = self.vm(B), self.upstream()
        # As on the Internet, nothing that is sent to a private address comes back.
        self.outside.run("ip", "route", "add", "10.0.0.0/8", "via", "198.18.0.254")

    def make_router(self):
        return base.usual_router()

    def change(self, **fields):
        self.router |= fields
        self.build(self.router)

    def wait_for_source(self, stream, host, source):
        first = stream.sent
        wait_until(
            lambda: any(
                each[1:] == (host, source) and each.number >= first
                for each in stream.arrivals[-1:]
            ),
            lambda: f"{host} to see {source}: {stream.arrivals[-3:]}",
        )
        stream.wait_for_echoes()


class ReroutedTest(LeakTest):
    def setUp(self):
        super().setUp()
        for host in (self.appliance, self.outside):
            host.add_address(FAR, "lo")
        self.inward = [payloads.route(FAR_PREFIX, self.appliance.address())]
        self.build(self.router | {"routes": self.inward})
        self.assertReaches(self.hidden, self.outside)

    def stream(self, client):
        return Stream(client, self.appliance, FAR, also=[self.outside])

    def test_running_flows_follow_a_route_that_goes_and_comes(self):
        with (
            self.stream(self.hidden) as snat,
            self.stream(self.exposed) as floating,
            TcpSession(self.hidden, self.outside, self.outside.address()) as unrelated,
        ):
            for routes in (self.inward, [], self.inward):
                self.change(routes=routes)
                for stream, vm, public in (
                    (snat, self.hidden, GATEWAY_IP),
                    (floating, self.exposed, FLOATING_IP),
                ):
                    seen = (
                        (self.appliance, vm.address())
                        if routes
                        else (self.outside, public)
                    )
                    self.wait_for_source(stream, *seen)
            self.assertTrue(unrelated.alive())

    def test_replies_to_a_prefix_that_is_now_outside_are_translated(self):
        with (
            probes.udp_server(self.hidden, socket.AF_INET) as server,
            self.appliance.socket(kind=socket.SOCK_DGRAM) as caller,
            Capture(self.outside) as capture,
        ):
            caller.bind((FAR, 0))
            server.settimeout(10)
            self.assertReaches(self.appliance, self.hidden, source=FAR)
            caller.sendto(b"hello", (self.hidden.address(), server.getsockname()[1]))
            _, peer = probes.echo(server)
            self.change(routes=[])
            server.sendto(b"again", peer)
            (packet,) = wait_until(lambda: capture.packets(destination=FAR), "a packet")
        self.assertEqual(GATEWAY_IP, packet.source)


class ReroutedWhileStoppedTest(ReroutedTest):
    def change(self, **fields):
        self.router |= fields
        self.server.routers[self.router["id"]] = self.router
        self.restart()


class ReroutedHaTest(ReroutedTest):
    def make_router(self):
        return payloads.with_vrrp(super().make_router())

    def test_a_running_flow_follows_a_subnet_that_is_attached(self):
        first, second = self.router["_interfaces"]
        address = self.appliance.address()
        self.outside.add_address(address, "lo")
        self.change(_interfaces=[first], routes=[])
        with Stream(
            self.hidden, self.appliance, address, also=[self.outside]
        ) as stream:
            self.wait_for_source(stream, self.outside, GATEWAY_IP)
            self.change(_interfaces=[first, second])
            self.wait_for_source(stream, self.appliance, self.hidden.address())


class OtherLeaksTest(LeakTest):
    with_route_plugin = True

    def test_a_flow_follows_a_failover_to_a_backup_outside(self):
        for host in (self.appliance, self.outside):
            host.add_address(FAR, "lo")
        self.change(
            router_routes=[
                payloads.resource(FAR_PREFIX, self.appliance.address()),
                payloads.resource(FAR_PREFIX, self.outside.address(), distance=2),
            ]
        )
        with Stream(self.hidden, self.appliance, FAR, also=[self.outside]) as stream:
            self.wait_for_source(stream, self.appliance, self.hidden.address())
            wait_until(lambda: len(self.log_lines("is up")) == 2, "both to answer")
            command.run("pause", self.router["id"])
            crashes.kill(self.appliance)
            self.wait_for_source(stream, self.outside, GATEWAY_IP)
            command.run("resume", self.router["id"])
            crashes.revive(self.appliance)
            self.wait_for_source(stream, self.appliance, self.hidden.address())

    def test_a_late_reply_does_not_revive_a_flow_whose_route_has_gone(self):
        for host in (self.appliance, self.outside):
            host.add_address(FAR, "lo")
        self.change(routes=[payloads.route(FAR_PREFIX, self.appliance.address())])
        self.assertReaches(self.hidden, self.appliance, at=FAR)
        self.namespace.set_sysctls({"net/ipv4/conf/all/rp_filter": 0})
        go_on = threading.Event()
        self.addCleanup(go_on.set)
        self.agent.services.sweeps.call_later(0, go_on.wait)
        with (
            self.hidden.socket(kind=socket.SOCK_DGRAM) as caller,
            self.appliance.socket(kind=socket.SOCK_DGRAM) as late,
            Capture(self.outside) as capture,
        ):
            caller.bind((self.hidden.address(), 0))
            late.bind((FAR, 0))
            self.change(routes=[])
            late.sendto(b"late", caller.getsockname())
            caller.settimeout(10)
            _, far_end = caller.recvfrom(16)
            go_on.set()

            def is_translated():
                caller.sendto(b"hello", far_end)
                return capture.packets(source=GATEWAY_IP, destination=FAR)

            wait_until(is_translated, "the flow to be translated")

    def test_replies_to_an_outside_host_that_has_a_route_in_still_leave(self):
        self.change()
        self.outside.run("ip", "route", "add", "10.1.0.0/24", "via", GATEWAY_IP)
        self.assertReaches(self.outside, self.hidden)

    def test_tcp_of_which_the_router_sees_one_side_passes_between_subnets(self):
        self.change()
        shortcut = f"link add way type veth peer way netns {self.appliance.namespace}"
        self.hidden.run("ip", *shortcut.split())
        for host in (self.hidden, self.appliance):
            host.run("ip", "link", "set", "way", "up")
        # First the router sees only the caller's packets, and then only the answers.
        for host, peer in (
            (self.appliance, self.hidden),
            (self.hidden, self.appliance),
        ):
            host.run("ip", "route", "add", peer.address(), "dev", "way")
            self.assertReaches(self.hidden, self.appliance, protocols=["tcp"])
            host.run("ip", "route", "delete", peer.address())

    def test_a_start_frees_a_flow_that_was_stuck_before_it(self):
        # VPNaaS's rule for some other tunnel.
        exempt = "POSTROUTING -s 10.1.0.0/24 -d 172.30.0.0/24 -j ACCEPT"
        for host in (self.appliance, self.outside):
            host.add_address(FAR, "lo")
        self.change(routes=[payloads.route(FAR_PREFIX, self.appliance.address())])
        with Stream(self.hidden, self.appliance, FAR, also=[self.outside]) as stream:
            self.wait_for_source(stream, self.appliance, self.hidden.address())
            self.agent.halt()
            self.namespace.run("iptables", "-t", "nat", "-I", *exempt.split())
            self.namespace.run("ip", "route", "delete", FAR_PREFIX)
            self.server.routers[self.router["id"]]["routes"] = []
            self.restart()
            self.wait_for_source(stream, self.outside, GATEWAY_IP)

    def test_replies_stop_when_their_subnet_moves_to_another_scope(self):
        self.change()
        self.assertReaches(self.hidden, self.appliance)
        with (
            probes.udp_server(self.appliance, socket.AF_INET) as server,
            self.hidden.socket(kind=socket.SOCK_DGRAM) as caller,
            TcpSession(self.hidden, self.outside, self.outside.address()) as unrelated,
        ):
            for end in (server, caller):
                end.settimeout(2)
            caller.sendto(b"hello", (self.appliance.address(), server.getsockname()[1]))
            _, peer = probes.echo(server)
            caller.recv(16)
            self.router["_interfaces"][1]["address_scopes"]["4"] = "other"
            self.change()
            server.sendto(b"again", peer)
            self.assertRaises(TimeoutError, caller.recv, 16)
            self.assertTrue(unrelated.alive())

    def test_the_end_of_an_expired_connection_does_not_leave_untranslated(self):
        self.change()
        for vm in (self.hidden, self.exposed):
            self.assertReaches(vm, self.outside)
            with Capture(self.outside) as capture:
                with TcpSession(vm, self.outside, self.outside.address()):
                    self.namespace.run("conntrack", "--flush")
                # It takes the same way, so the FIN would have come first.
                self.assertReaches(vm, self.outside)
                self.assertEqual([], capture.packets(source=vm.address()))

    def test_a_floating_ip_is_down_and_dropped_until_there_is_a_way_in(self):
        first, second = self.router["_interfaces"]
        (floating_ip,) = self.router["_floatingips"]
        floating_ip["status"] = "ACTIVE"
        self.change(_interfaces=[second])
        self.assertReaches(self.appliance, self.outside)
        self.assertStatus(floating_ip, "DOWN")
        with Capture(self.outside) as capture:
            self.assertNothingArrives(self.outside, self.exposed, at=FLOATING_IP)
            self.assertEqual([], capture.packets(destination=self.exposed.address()))
        status, steps = command.table(
            "trace", self.router["id"], self.outside.address(), FLOATING_IP
        )
        self.assertEqual(1, status)
        self.assertIn("no interface or extra route", str(steps))

        self.change(_interfaces=[first, second])
        self.assertReaches(self.outside, self.exposed, at=FLOATING_IP)
        self.assertStatus(floating_ip, "ACTIVE")

    def test_an_extra_route_is_a_way_in_on_either_side(self):
        floating_ip = payloads.floating_ip(FLOATING_IP, FAR)
        beside = self.host(OUTSIDE, "198.18.0.9/24", gateways=[GATEWAY_IP])
        for holder in (self.appliance, beside):
            holder.add_address(FAR, "lo")
            self.change(_floatingips=[floating_ip], routes=[])
            self.assertStatus(floating_ip, "DOWN")
            self.change(routes=[payloads.route(FAR_PREFIX, holder.address())])
            self.assertStatus(floating_ip, "ACTIVE")
            self.assertReaches(self.outside, holder, at=FLOATING_IP)

    def test_only_an_extra_route_opens_the_gateway_to_metadata_requests(self):
        """By reading the rules: no test sends a packet to that address."""

        def listed(kind, name):
            return self.namespace.run("nft", "list", kind, "inet", *agent.OURS, name)

        for nexthop, is_open in (
            (None, False),
            (self.outside.address(), True),
            (self.appliance.address(), False),
        ):
            routes = [payloads.route("169.254.0.0/16", nexthop)] if nexthop else []
            self.change(routes=routes)
            self.assertEqual(
                is_open, "169.254.169.254" in listed("set", "routed_outside")
            )
        self.assertIn('oifname "qg-*" jump guard_exit', listed("chain", "guard_scope"))
        self.assertIn(
            "ip daddr 169.254.169.254 ip daddr != @routed_outside drop",
            listed("chain", "guard_exit"),
        )

    def test_the_address_of_a_removed_link_local_subnet_goes(self):
        def link_locals():
            found = self.namespace.ip("-6", "address", "show", device, "scope", "link")
            return {a["local"] for link in found for a in link["addr_info"] if a}

        port_id = payloads.new_id()
        both = payloads.port(A, "2001:db8:1::1/64", "fe80::1/64", port_id=port_id)
        device = base.device_of(both)
        self.change(_interfaces=[both], _floatingips=[])
        wait_until(lambda: len(link_locals()) == 2, "the kernel's own address")
        kept = link_locals() - {"fe80::1"}
        self.change(_interfaces=[payloads.port(A, "2001:db8:1::1/64", port_id=port_id)])
        self.assertEqual(kept, link_locals())
