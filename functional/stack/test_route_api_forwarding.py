"""Routes made through the API reach the kernel, carry packets, and say so."""

import itertools

from functional.sandbox import crashes
from functional.sandbox.stack import router_namespace
from functional.sandbox.waiting import map_at_once, wait_until
from functional.stack import deployment, route_api
from functional.stack.deployment import nth_address
from functional.stack.route_api import OWNER, address_in, ids

ORDERS = list(itertools.permutations(("route", "port", "interface")))
CLIENTS = 50


class ForwardingTest(route_api.RouteApiTestCase):
    def setUp(self):
        super().setUp()
        self.site = deployment.site()
        self.router = self.site.router
        self.routers.append(self.router)
        self.addCleanup(self.delete_routes)

    def delete_routes(self):
        if routes := OWNER.list(router_id=self.router.id):
            map_at_once(OWNER.delete, routes)

    def test_a_backup_takes_over_and_gives_way_again(self):
        client, primary, backup = self.site.a1, self.site.b1, self.site.c1
        prefix = route_api.unused_prefix()
        service = address_in(prefix)
        self.serve(service, primary, backup)
        first = self.route(destination=prefix, nexthop_port_id=primary.port.id)
        second = self.route(
            destination=prefix, nexthop_port_id=backup.port.id, distance=10
        )
        self.assertStatus(first, "ACTIVE")
        self.assertStatus(second, "STANDBY")
        self.assertReaches(client, primary, at=service)

        crashes.kill(primary)
        try:
            self.assertReaches(client, backup, at=service)
            self.assertStatus(first, "NEXTHOP_DOWN")
            self.assertStatus(second, "ACTIVE")
        finally:
            crashes.revive(primary)
        self.assertReaches(client, primary, at=service)
        self.assertStatus(second, "STANDBY")

    def test_a_route_follows_its_port(self):
        port = self.spare_port(self.site.b, fixed_ips=[])
        routes = {
            4: self.route(nexthop_port_id=port.id),
            6: self.route(nexthop_port_id=port.id, destination="2001:db8:24::/48"),
        }
        for version, route in routes.items():
            self.assertStatus(route, "PENDING", f"no IPv{version} address")
        for numbers in ((220,), (222, 221)):
            addresses = {
                version: [nth_address(self.site.b.subnet(version), n) for n in numbers]
                for version in routes
            }
            entries = [{"ip_address": each} for each in addresses[4] + addresses[6]]
            self.api.update_port(port.id, fixed_ips=entries)
            for version, route in routes.items():
                chosen = min(addresses[version])
                self.assertInKernel(route, chosen)
                self.assertEqual(chosen, OWNER.show(route)["resolved_nexthop"])

    def test_a_port_is_not_mistaken_for_its_twin_on_another_network(self):
        twin = self.cloud.network("twin", self.site.b.subnet().cidr)
        same_address = [{"ip_address": self.site.b1.address()}]
        port = self.spare_port(twin, fixed_ips=same_address)
        route = self.route(nexthop_port_id=port.id)
        self.settle(self.router)
        self.assertStatus(route, "PENDING", "not attached")
        self.assertIsNone(self.in_kernel(route))

    def test_the_kernel_keeps_a_route_until_its_last_owner_goes(self):
        vm, prefix = self.site.b1, route_api.unused_prefix()
        classic = prefix, vm.address()
        self.addCleanup(self.cloud.set_routes, self.router)
        by_port = self.route(destination=prefix, nexthop_port_id=vm.port.id)
        by_address = self.route(destination=prefix, nexthop=vm.address())
        for route in (by_port, by_address):
            self.assertStatus(route, "ACTIVE")
        for step in (
            lambda: self.cloud.add_routes(self.router, classic),
            lambda: self.cloud.remove_routes(self.router, classic),
            lambda: OWNER.delete(by_port),
            lambda: self.cloud.set_routes(self.router, classic),
            lambda: OWNER.delete(by_address),
        ):
            step()
            # The agent has seen the step once it has seen what came after.
            later = self.route(nexthop=vm.address())
            self.assertInKernel(later, vm.address())
            self.assertEqual(vm.address(), self.in_kernel(by_port))
        self.assertEqual(1, len(self.api.get_router(self.router.id).routes))
        self.cloud.set_routes(self.router)
        self.assertInKernel(by_port, None)

    def test_fifty_clients_at_once_lose_nothing(self):
        vms = self.site.b1, self.site.b2
        contested = route_api.unused_prefix()

        def client(number):
            target = {"nexthop_port_id": vms[number % 2].port.id}
            kept, dropped = self.route(**target), self.route(**target)
            shared = self.route(destination=contested, nexthop=vms[0].address())
            OWNER.delete(dropped)
            if number == 0:
                return [kept, shared]
            OWNER.delete(shared)
            return [kept]

        kept = list(itertools.chain(*map_at_once(client, range(CLIENTS))))
        ours = {"router_id": self.router.id}
        self.assertCountEqual(ids(kept), ids(OWNER.list(**ours)))
        expected = {route["destination"]: route["resolved_nexthop"] for route in kept}

        def in_kernel():
            found = router_namespace(self.router.id).ip(
                "route", "show", "root", "172.24.0.0/13"
            )
            return {route["dst"]: route.get("gateway") for route in found}

        wait_until(
            lambda: in_kernel() == expected, lambda: f"{expected}: {in_kernel()}"
        )
        wait_until(
            lambda: len(OWNER.list(status="ACTIVE", **ours)) == len(kept),
            "every route to be ACTIVE",
        )

    def test_every_order_of_creation_and_deletion(self):
        map_at_once(self.create_and_delete, ORDERS)

    def create_and_delete(self, order):
        network = self.cloud.network("lane", self.deployment.tenant_cidrs()[0])
        # Its one address to give out, so that a route can come before the port.
        address = nth_address(network.subnet(), 10)
        pool = [{"start": address, "end": address}]
        self.api.update_subnet(network.subnet().id, allocation_pools=pool)
        made = {}
        for part in order:
            if part == "port":
                made[part] = self.cloud.vm("lane", network)
            elif part == "interface":
                made[part] = self.cloud.attach(self.router, network)
            elif "port" in made:
                made[part] = self.route(nexthop_port_id=made["port"].port.id)
            else:
                made[part] = self.route(nexthop=address)
            if "route" in made and "interface" not in made:
                self.assertStatus(made["route"], "PENDING")
                self.assertIsNone(self.in_kernel(made["route"]))
        route, vm = made["route"], made["port"]
        service = address_in(route["destination"])
        vm.add_address(service, device="lo")
        self.assertReaches(self.site.a1, vm, at=service, timeout=60)
        OWNER.update(route, nexthop_port_id=vm.port.id)
        self.assertStatus(route, "ACTIVE")

        for part in order:
            gone = made.pop(part)
            if part == "port":
                self.api.delete_port(vm.port.id)
                vm.destroy()
            elif part == "interface":
                self.api.remove_interface_from_router(self.router, None, gone.id)
            else:
                OWNER.delete(route)
            if "route" in made:
                reason = "not attached" if "port" in made else "has been deleted"
                self.assertStatus(route, "PENDING", reason)
            self.assertInKernel(route, "unreachable" if "route" in made else None)
