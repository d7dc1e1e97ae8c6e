"""A floating IP that comes before its path, or outlives it."""

import functools
import random

from functional.floating import base
from functional.sandbox.waiting import map_at_once, side_by_side, wait_until
from functional.stack.route_api import OWNER
from functional.stack.traffic import Path, Traffic

SUSPEND = {"suspend_floating_ips": True}


class DeferredTest(base.FloatingTestCase):
    def add_gateway(self, router):
        self.put(
            "router", router.id, external_gateway_info={"network_id": self.public.id}
        )

    def remove_gateway(self, router, code=200, **more):
        return self.put("router", router.id, code, external_gateway_info={}, **more)

    def interface(self, verb, router, network, code=200, **more):
        body = {"subnet_id": network.subnet().id, **more}
        return self.call(
            "PUT", f"routers/{router.id}/{verb}_router_interface", code, body
        )

    def live(self):
        network = self.network()
        router = self.own_router(network, gateway=self.public)
        vm = self.cloud.vm("vm", network)
        floating_ip = self.associate(vm.port.id)
        self.assertServes(floating_ip, vm)
        return router, network, vm, floating_ip

    def test_it_starts_with_its_path_and_waits_again_when_asked(self):
        network = self.network()
        vm = self.cloud.vm("vm", network)
        floating_ip = self.associate(vm.port.id)
        self.put("floatingip", floating_ip["id"], description="edited while it waits")
        router = self.own_router()
        self.interface("add", router, network)
        self.assertWaits(floating_ip)
        self.add_gateway(router)
        self.assertEqual(router.id, self.shown(floating_ip)["router_id"])
        self.assertServes(floating_ip, vm)

        disconnect = functools.partial(
            base.openstack, "router", "disconnect", router.id
        )
        for options, restore in (
            (
                ("--subnet", network.subnet().id),
                lambda: self.interface("add", router, network),
            ),
            (("--external-gateway",), lambda: self.add_gateway(router)),
        ):
            disconnect(*options)
            self.assertWaits(floating_ip)
            self.assertCutOff(self.upstream, vm, at=floating_ip["floating_ip_address"])
            restore()
            self.assertServes(floating_ip, vm)

    def test_a_removal_that_is_refused_loses_no_packet(self):
        router, network, vm, floating_ip = self.live()
        address, outside = floating_ip["floating_ip_address"], self.upstream
        revision = self.shown(floating_ip)["revision_number"]
        path = Path("floating IP", outside, vm, address, outside.address())
        with Traffic([path]) as traffic:
            self.interface("remove", router, network, 409)
            self.interface("remove", router, network, 400, suspend_floating_ips="maybe")
            self.remove_gateway(router, 409)
            self.call("DELETE", f"routers/{router.id}", 409)

            self.cloud.set_routes(router, ("172.30.0.0/24", vm.address()))
            error = self.interface("remove", router, network, 409, **SUSPEND)
            self.assertIn("ByRoute", error["NeutronError"]["type"])
            self.cloud.set_routes(router)

            _, guest = self.share(network)
            guests = self.associate(self.port(network, guest)["id"], guest)
            self.interface("remove", router, network, 409, **SUSPEND)
            self.remove_gateway(router, 409, **SUSPEND)
            self.api.delete_ip(guests["id"])

            self.api.create_floating_ip_port_forwarding(
                self.cloud.floating_ip(self.public).id,
                protocol="udp",
                external_port=53,
                internal_port=53,
                internal_port_id=(behind := self.port(network))["id"],
                internal_ip_address=behind["fixed_ips"][0]["ip_address"],
            )
            self.interface("remove", router, network, 409, **SUSPEND)
            self.remove_gateway(router, 409, **SUSPEND)
        self.assertEqual([], traffic.faults())
        self.assertEqual(revision, self.shown(floating_ip)["revision_number"])

    def test_all_at_once(self):
        """The sweep is stopped, so that it hides no missed event."""
        self.server.periodic.kill_group()
        self.addCleanup(self.server.periodic.start)
        network, router = self.network(), self.own_router()
        ports = [self.port(network)["id"] for _ in range(2)]
        ids = [self.associate(None)["id"] for _ in ports]

        def point(*targets):
            return [
                functools.partial(self.put, "floatingip", each, port_id=target)
                for each, target in zip(ids, targets, strict=True)
            ]

        def routers():
            return {each["router_id"] for each in self.floating_ips(id=ids)}

        def remove_interface():
            body = {"subnet_id": network.subnet().id, **SUSPEND}
            path = f"routers/{router.id}/remove_router_interface"
            wait_until(lambda: OWNER.send("PUT", path, body).ok, "the removal")

        for seed in range(3):
            steps = [
                *point(*ports),
                lambda: self.add_gateway(router),
                lambda: self.interface("add", router, network),
            ]
            random.Random(seed).shuffle(steps)
            side_by_side(*steps)
            self.assertEqual({router.id}, routers())
            side_by_side(*point(None, None))
            side_by_side(remove_interface, *point(*ports))
            self.assertEqual({None}, routers())
            side_by_side(*point(None, None), lambda: self.remove_gateway(router))

    def test_each_keeps_its_fixed_address_and_a_port_can_go_while_it_waits(self):
        network = self.network()
        subnet = {"subnet_id": network.subnet().id}
        port, other = self.port(network, fixed_ips=[subnet, subnet]), self.port(network)
        addresses = [each["ip_address"] for each in port["fixed_ips"]]
        waiting = map_at_once(
            lambda each: self.associate(port["id"], fixed_ip_address=each), addresses
        )
        orphan = self.associate(other["id"])
        self.delete_port(other["id"])
        router = self.own_router(network, gateway=self.public)
        self.assertEqual(
            [*((router.id, each) for each in addresses), (None, None)],
            [
                (now["router_id"], now["fixed_ip_address"])
                for now in map(self.shown, [*waiting, orphan])
            ],
        )

    def test_it_moves_to_a_router_that_remains_and_is_down_on_an_unrouted_port(self):
        router, network, _, floating_ip = self.live()
        second = self.own_router(gateway=self.public)
        self.api.add_interface_to_router(second, None, self.port(network)["id"])
        self.interface("remove", router, network, **SUSPEND)
        self.assertEqual(second.id, self.shown(floating_ip)["router_id"])
        wait_until(lambda: self.shown(floating_ip)["status"] == "ACTIVE", "ACTIVE")
        unrouted = self.port(self.network())
        self.assertWaits(
            self.put("floatingip", floating_ip["id"], port_id=unrouted["id"])
        )

    def test_a_crash_during_a_removal_leaves_it_serving(self):
        router, network, vm, floating_ip = self.live()
        self.server.crash(
            lambda: self.interface("remove", router, network, **SUSPEND),
            "DELETE ON ports",
        )
        wait_until(lambda: self.shown(floating_ip)["router_id"], "a sweep")
        self.assertServes(floating_ip, vm)
