"""Extra routes, from the API to the packets that follow them."""

import concurrent.futures

from functional.sandbox.stream import Stream
from functional.sandbox.waiting import wait_until
from functional.stack import base
from functional.stack.deployment import INTERNET, nth_address, nth_cidr

PREFIX = {4: "10.200.0.0/24", 6: "2001:db8:200::/64"}
SERVICE = {4: "10.200.0.1", 6: "2001:db8:200::1"}
DEFAULT = {4: "0.0.0.0/0", 6: "::/0"}
VERSIONS = (4, 6)

# All of them hash to one leg of two once in 2**23 tries.
FLOWS = 24


class RoutesTestCase(base.SharedSiteTestCase):
    def setUp(self):
        super().setUp()
        self.client, self.appliance = self.site.a1, self.site.b1
        self.addCleanup(self.set_routes)

    def set_routes(self, *routes):
        self.cloud.set_routes(self.router, *routes)

    def through(self, host, prefixes=PREFIX):
        return [(prefixes[version], host.address(version)) for version in VERSIONS]

    def serve_both_families(self, *hosts):
        for address in SERVICE.values():
            self.serve(address, *hosts)

    def route_service_to_appliance(self):
        self.serve_both_families(self.appliance)
        self.set_routes(*self.through(self.appliance))
        self.assertServedBy(self.appliance)

    def assertServedBy(self, host, addresses=SERVICE):
        for version in VERSIONS:
            self.assertReaches(
                self.client,
                host,
                at=addresses[version],
                as_source=self.client.address(version),
            )


class PrecedenceTest(RoutesTestCase):
    def test_default_route_through_a_vm_holds_while_listed(self):
        for address in INTERNET.values():
            self.serve(address, self.appliance)
        override = self.through(self.appliance, DEFAULT)
        self.set_routes(*override)
        self.assertServedBy(self.appliance, INTERNET)

        self.set_routes(*override, *self.through(self.appliance))
        self.settle(self.router)
        self.assertServedBy(self.appliance, INTERNET)

        self.set_routes()
        gateway = self.site.gateway_address
        self.assertReaches(
            self.client, self.upstream, at=INTERNET[4], as_source=gateway
        )
        self.assertReaches(self.client, self.upstream, at=INTERNET[6])

    def test_route_equal_to_a_connected_prefix_is_shadowed(self):
        caller, callee = self.site.b2, self.site.a1
        prefixes = {version: self.site.a.subnet(version).cidr for version in VERSIONS}
        for version in VERSIONS:
            self.assertReaches(caller, callee, version=version)

        with (
            Stream(caller, callee, callee.address(4)) as ipv4,
            Stream(caller, callee, callee.address(6)) as ipv6,
        ):
            self.set_routes(*self.through(self.appliance, prefixes))
            for prefix in prefixes.values():
                self.assertLogged(self.router.id, prefix, "shadowed")
            # A route that is installed shows when the removal has been applied.
            self.set_routes(*self.through(self.appliance))
            self.settle(self.router)
            ipv4.wait_for_echoes()
            ipv6.wait_for_echoes()
        self.assertEqual([], ipv4.lost)
        self.assertEqual([], ipv6.lost)


class RecoveryTest(RoutesTestCase):
    def test_route_returns_with_its_port(self):
        self.route_service_to_appliance()
        self.serve_both_families(self.upstream)

        self.set_port_up(self.site.b, False)
        self.refetch(self.router)
        for address in SERVICE.values():
            self.assertCutOff(self.client, self.appliance, at=address)
            self.assertNothingArrives(self.client, self.upstream, at=address)

        self.set_port_up(self.site.b, True)
        self.refetch(self.router)
        self.assertServedBy(self.appliance)

    def test_route_removed_while_the_agent_is_stopped_goes(self):
        self.route_service_to_appliance()
        self.stop_agent()
        self.set_routes()
        self.assertServedBy(self.appliance)

        self.stack.start_l3_agent()
        self.stack.wait_for_sync()
        for version in VERSIONS:
            self.assertNoRoute(self.router, PREFIX[version], version)
            self.assertCutOff(self.client, self.appliance, at=SERVICE[version])

    def test_route_deleted_by_hand_is_repaired(self):
        self.route_service_to_appliance()
        for prefix in PREFIX.values():
            self.namespace.run("ip", "route", "delete", prefix)
        self.assertServedBy(self.appliance)


class MultipathTest(RoutesTestCase):
    def setUp(self):
        super().setUp()
        self.left, self.right = self.site.b1, self.site.c1
        self.serve_both_families(self.left, self.right)
        self.set_routes(*self.through(self.left), *self.through(self.right))
        for version in VERSIONS:
            for leg in (self.left, self.right):
                self.assertReaches(self.client, leg, version=version)
        self.settle(self.router)

    def legs_in_use(self, version):
        legs = set()
        for _ in range(FLOWS):
            with Stream(
                self.client, self.left, SERVICE[version], also=[self.right]
            ) as flow:
                flow.wait_for_echoes(1, timeout=5)
            legs.update(arrival.host for arrival in flow.arrivals)
        return legs

    def assertLegs(self, *legs):
        for version in VERSIONS:
            self.assertEqual(set(legs), self.legs_in_use(version))

    def test_two_nexthops_make_one_route_and_share_flows(self):
        for version in VERSIONS:
            routes = self.kernel_routes(self.router, PREFIX[version], version)
            self.assertEqual(1, sum("nhid" in route for route in routes))
        # A leg whose port has just been plugged may still be rejoining.
        for version in VERSIONS:
            wait_until(
                lambda v=version: self.legs_in_use(v) == {self.left, self.right},
                "flows on both legs",
                timeout=90,
            )

    def test_other_leg_works_after_a_nexthop_is_removed(self):
        self.cloud.remove_routes(self.router, *self.through(self.right))
        self.settle(self.router)
        self.assertLegs(self.left)

    def test_other_leg_works_after_a_nexthop_loses_its_port(self):
        self.set_port_up(self.site.c, False)
        self.settle(self.router)
        self.assertLegs(self.left)


class NexthopTest(RoutesTestCase):
    def test_nexthop_on_the_external_network_needs_no_port(self):
        addresses = [nth_cidr(subnet, 250) for subnet in self.public.subnets]
        physical = self.cloud.physical_host("physical", self.public, *addresses)
        self.addCleanup(physical.destroy)
        self.deployment.route_back(physical, self.router, self.site.a.subnet(6))
        self.serve_both_families(physical)

        self.set_routes(*self.through(physical))
        gateway = self.site.gateway_address
        self.assertReaches(self.client, physical, at=SERVICE[4], as_source=gateway)
        self.assertReaches(self.client, physical, at=SERVICE[6])

    def test_ipv4_prefix_with_an_ipv6_nexthop(self):
        self.serve(SERVICE[4], self.appliance)
        self.set_routes((PREFIX[4], self.appliance.address(6)))
        self.assertReaches(
            self.client, self.appliance, at=SERVICE[4], as_source=self.client.address()
        )

    def test_traffic_follows_a_virtual_ip(self):
        first, second = self.site.b1, self.site.b2
        virtual_ip = nth_address(self.site.b.subnet(), 250)
        self.serve(SERVICE[4], first, second)
        first.add_address(virtual_ip)
        self.set_routes((PREFIX[4], virtual_ip))
        self.assertReaches(self.client, first, at=SERVICE[4])

        first.remove_address(virtual_ip)
        second.add_address(virtual_ip)
        self.addCleanup(second.remove_address, virtual_ip)
        second.run("arping", "-U", "-c", 1, "-I", "eth0", virtual_ip)
        self.assertReaches(self.client, second, at=SERVICE[4], timeout=5)

    def test_host_behind_a_nexthop_leaves_with_the_gateway_address(self):
        self.route_service_to_appliance()
        self.assertReaches(
            self.appliance,
            self.upstream,
            at=INTERNET[4],
            source=SERVICE[4],
            as_source=self.site.gateway_address,
        )


class ConcurrencyTest(RoutesTestCase):
    def all_at_once(self, call, prefixes):
        def change(prefix):
            call(self.router, (prefix, self.appliance.address()))

        with concurrent.futures.ThreadPoolExecutor(len(prefixes)) as clients:
            list(clients.map(change, prefixes))

    def extra_prefixes(self):
        routes = self.namespace.ip("route", "show", "via", self.appliance.address())
        return {route["dst"] for route in routes}

    def test_ten_clients_add_and_then_remove_routes_at_once(self):
        services = {f"10.201.{n}.0/24": f"10.201.{n}.1" for n in range(10)}
        for address in services.values():
            self.serve(address, self.appliance)

        self.all_at_once(self.cloud.add_routes, services)
        for address in services.values():
            self.assertReaches(self.client, self.appliance, at=address)
        self.assertEqual(set(services), self.extra_prefixes())

        self.all_at_once(self.cloud.remove_routes, services)
        wait_until(lambda: not self.extra_prefixes(), "all ten routes to go")
