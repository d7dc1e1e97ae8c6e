"""Floating IPs as they come, go and move under traffic."""

from functional.sandbox import hosts, probes
from functional.sandbox.capture import Capture
from functional.sandbox.stream import Stream
from functional.sandbox.waiting import wait_until
from functional.stack import base


class FloatingIpTest(base.SharedSiteTestCase):
    def working_floating_ip(self, vm):
        floating_ip = self.floating_ip(vm)
        address = floating_ip.floating_ip_address
        self.assertReaches(self.upstream, vm, at=address)
        return floating_ip, address

    def session(self, client, server, at):
        session = probes.TcpSession(client, server, at)
        self.addCleanup(session.close)
        self.assertTrue(session.alive())
        return session

    def gateway_mac(self, router):
        return self.cloud.router_port(router, self.public).mac_address

    def set_upstream_neighbour(self, address, mac, state):
        entry = ("to", address, "dev", hosts.DEVICE)
        self.upstream.run(
            "ip", "neighbour", "replace", *entry, "lladdr", mac, "nud", state
        )
        self.addCleanup(
            self.upstream.run, "ip", "neighbour", "flush", *entry, "nud", "all"
        )

    def set_snat(self, enabled):
        gateway = {"network_id": self.public.id, "enable_snat": enabled}
        self.api.update_router(self.router.id, external_gateway_info=gateway)

    def test_status_is_active_and_then_down(self):
        vm = self.site.a1
        floating_ip = self.floating_ip(vm)
        address = floating_ip.floating_ip_address
        self.cloud.wait_for_status(floating_ip, "ACTIVE")
        self.assertReaches(self.upstream, vm, at=address)
        self.assertReaches(vm, self.upstream, as_source=address)

        self.cloud.point(floating_ip, None)
        self.cloud.wait_for_status(floating_ip, "DOWN")
        self.assertNothingArrives(self.upstream, vm, at=address)
        self.assertReaches(vm, self.upstream, as_source=self.site.gateway_address)

    def test_disassociation_stops_its_sessions_and_no_others(self):
        vm, neighbour, outside = self.site.a1, self.site.b1, self.upstream
        floating_ip, address = self.working_floating_ip(vm)
        _, neighbours_address = self.working_floating_ip(neighbour)
        self.assertReaches(self.site.a2, outside)
        doomed = [
            self.session(outside, vm, address),
            self.session(vm, outside, outside.address()),
        ]
        others = [
            self.session(outside, neighbour, neighbours_address),
            self.session(self.site.a2, outside, outside.address()),
            self.session(vm, neighbour, neighbour.address()),
        ]

        self.cloud.point(floating_ip, None)
        self.cloud.wait_for_status(floating_ip, "DOWN")
        self.settle(self.router)
        wait_until(lambda: not doomed[0].alive(1), "the session to stop", timeout=2)
        self.assertFalse(doomed[1].alive(1))
        self.assertEqual([True] * len(others), [each.alive() for each in others])

    def test_udp_flow_follows_it_to_another_vm(self):
        old, new = self.site.a1, self.site.b1
        floating_ip, address = self.working_floating_ip(old)
        self.assertReaches(new, self.upstream)

        with Stream(self.upstream, old, address, also=[new]) as flow:
            flow.wait_for_echoes()
            self.cloud.point(floating_ip, new)
            wait_until(lambda: flow.arrivals[-1].host is new, "the flow to move")
            flow.wait_for_echoes(50)

        receivers = [
            each.host for each in sorted(flow.arrivals, key=lambda a: a.number)
        ]
        self.assertEqual({new}, set(receivers[receivers.index(new) :]))

    def test_move_to_another_router_is_announced(self):
        other_router, _, other_vm = self.own_router_with_vm(self.public)
        floating_ip, address = self.working_floating_ip(self.site.a1)
        self.assertReaches(other_vm, self.upstream)
        # A stale entry that carries no traffic changes only when it is told to.
        self.set_upstream_neighbour(address, self.gateway_mac(self.router), "stale")
        new_mac = self.gateway_mac(other_router)

        def upstream_has_learned():
            (entry,) = self.upstream.ip("neighbour", "show", address)
            return entry.get("lladdr") == new_mac

        self.cloud.point(floating_ip, other_vm)
        wait_until(upstream_has_learned, "the upstream's ARP entry to change", 10)
        self.assertReaches(self.upstream, other_vm, at=address)

    def test_vm_calls_a_floating_ip_on_its_own_subnet(self):
        caller, callee = self.site.a2, self.site.a1
        _, address = self.working_floating_ip(callee)
        self.assertReaches(caller, callee, at=address)
        self.assertReaches(callee, callee, at=address)
        self.assertReaches(
            self.upstream, callee, at=address, as_source=self.upstream.address()
        )

    def test_first_reply_to_a_retrying_client_comes_from_the_vm(self):
        vm = self.site.a1
        self.assertReaches(vm, self.upstream)
        floating_ip = self.floating_ip()
        address = floating_ip.floating_ip_address
        # So that the retries hit the router throughout, without waiting for ARP.
        self.set_upstream_neighbour(address, self.gateway_mac(self.router), "permanent")

        with (
            Capture(self.upstream) as capture,
            Stream(self.upstream, vm, address, interval=0.001) as retries,
        ):
            wait_until(lambda: retries.sent > 10, "the client to be retrying")
            self.cloud.point(floating_ip, vm)
            retries.wait_for_echoes()
            replies = {packet.protocol for packet in capture.packets(source=address)}
        # The router's own answer would be an ICMP error.
        self.assertEqual({"udp"}, replies - {"arp"})

    def test_fixed_addresses_are_never_translated_between_vms(self):
        one, other, plain = self.site.a1, self.site.b1, self.site.a2
        _, address = self.working_floating_ip(one)
        self.working_floating_ip(other)

        def assert_untranslated():
            self.assertReaches(one, other, as_source=one.address(), timeout=0)
            self.assertReaches(other, one, as_source=other.address(), timeout=0)
            self.assertReaches(one, self.upstream, as_source=address)

        def plain_vm_leaves_untranslated():
            peer, _ = probes.udp_exchange(plain, self.upstream, self.upstream.address())
            return peer and peer[0] == plain.address()

        assert_untranslated()
        self.addCleanup(self.set_snat, True)
        self.set_snat(False)
        wait_until(plain_vm_leaves_untranslated, "SNAT to be off")
        assert_untranslated()
