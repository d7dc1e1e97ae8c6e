"""Changes to a router's gateway and to the external network behind it."""

from functional.sandbox import hosts
from functional.sandbox.advertisements import advertise_default_route
from functional.sandbox.capture import Capture
from functional.sandbox.processes import Daemon
from functional.sandbox.waiting import wait_until
from functional.stack import base
from functional.stack.deployment import INTERNET, nth_address, nth_cidr


class ReplacementTest(base.StackTestCase):
    def setUp(self):
        super().setUp()
        self.router, _, self.vm = self.own_router_with_vm(self.public)
        old_address = self.cloud.gateway_address(self.router)
        self.assertReaches(self.vm, self.upstream, as_source=old_address)
        self.outside = Capture(self.upstream)
        self.addCleanup(self.outside.close)
        enter = ["ip", "netns", "exec", self.vm.namespace]
        ping = Daemon("ping", [*enter, "ping", "-qi0.01", "-c12000", INTERNET[4]])
        ping.start()
        self.addCleanup(ping.kill)
        wait_until(lambda: old_address in self.ping_sources(), "the ping to begin")

    def ping_sources(self):
        requests = self.outside.packets(protocol="icmp", destination=INTERNET[4])
        return [packet.source for packet in requests]

    def set_gateway(self, address):
        gateway = {
            "network_id": self.public.id,
            "external_fixed_ips": [{"ip_address": address}],
        }
        self.api.update_router(self.router.id, external_gateway_info=gateway)

    def assertPingResumesOnlyAs(self, address):
        wait_until(lambda: address in self.ping_sources(), f"a ping from {address}")
        with Capture(self.vm) as inside:
            wait_until(
                lambda: len(inside.packets(protocol="icmp", source=INTERNET[4])) > 20,
                "the replies to reach the VM",
            )
        sources = self.ping_sources()
        self.assertEqual({address}, set(sources[sources.index(address) :]))

    def test_ping_resumes_from_a_new_gateway_port(self):
        address = nth_address(self.public.subnet(), 220)
        self.api.update_router(self.router.id, external_gateway_info={})
        self.settle(self.router)
        self.set_gateway(address)
        self.assertPingResumesOnlyAs(address)

    def test_ping_resumes_from_a_new_address_on_the_same_port(self):
        address = nth_address(self.public.subnet(), 221)
        self.set_gateway(address)
        self.assertPingResumesOnlyAs(address)


class ExternalSubnetTest(base.StackTestCase):
    def test_added_subnet_is_on_link_while_it_exists(self):
        external, _ = self.deployment.external_network("growing")
        router, network, vm = self.own_router_with_vm(external)
        self.settle(router)
        originals = list(external.subnets)

        added = [
            self.cloud.subnet(external, cidr)
            for cidr in self.deployment.external_cidrs()
        ]
        addresses = [nth_cidr(subnet, 250) for subnet in added]
        newcomer = self.cloud.physical_host("newcomer", external, *addresses)
        for subnet in originals:
            newcomer.run("ip", "route", "add", subnet.cidr, "dev", hosts.DEVICE)
        self.deployment.route_back(newcomer, router, network.subnet(6))
        for subnet in added:
            self.assertReaches(vm, newcomer, version=subnet.ip_version)

        for subnet in added:
            self.api.delete_subnet(subnet.id)
        for subnet in added:
            self.assertNoRoute(router, subnet.cidr, subnet.ip_version)
            self.assertNothingArrives(vm, newcomer, version=subnet.ip_version)

    def test_subnets_without_a_gateway_ip(self):
        external, upstream = self.deployment.external_network("bare", gateway_ip=None)
        router, network, vm = self.own_router_with_vm(external)
        self.deployment.route_back(upstream, router, network.subnet(6))
        self.assertReaches(vm, upstream, version=6)
        self.settle(router)

        def has_learned():
            advertise_default_route(upstream)
            return self.kernel_routes(router, "default", version=6)

        wait_until(has_learned, "a default route")
        self.assertReaches(vm, upstream, at=INTERNET[6])

        address = self.floating_ip(vm, external).floating_ip_address
        self.assertReaches(upstream, vm, at=address)
        self.assertReaches(vm, upstream, as_source=address)
        self.settle(router)

        self.assertEqual([], self.kernel_routes(router, "default"))
        self.assertNothingArrives(vm, upstream, at=INTERNET[4])
        (learned,) = self.kernel_routes(router, "default", version=6)
        self.assertEqual("ra", learned["protocol"])
        self.assertReaches(vm, upstream, at=INTERNET[6])
