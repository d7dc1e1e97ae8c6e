"""One test, because every step needs the one before and building a router is slow."""

from functional.sandbox.stack import router_namespace
from functional.sandbox.stream import Stream
from functional.sandbox.waiting import wait_until
from functional.stack import base
from functional.stack.deployment import INTERNET

ROUTED = "172.20.0.1"
ROUTED_AFTER_RESTART = "172.20.0.2"


class RouterLifeTest(base.StackTestCase):
    def test_from_creation_to_deletion(self):
        self.build()
        self.check_translation()
        self.add_route_to(ROUTED)
        self.check_repair()
        self.check_restart()
        self.check_deletion()
        self.assertNotIn("Traceback", self.agent_log())

    def build(self):
        self.networks = [
            self.cloud.network(name, *self.deployment.tenant_cidrs()) for name in "ab"
        ]
        self.router = self.cloud.router("smoke", *self.networks, gateway=self.public)
        self.namespace = router_namespace(self.router.id)
        self.exposed = self.cloud.vm("exposed", self.networks[0])
        self.hidden = self.cloud.vm("hidden", self.networks[1])
        self.floating = self.cloud.floating_ip(self.public, self.exposed)
        self.floating_address = self.floating.floating_ip_address
        self.cloud.wait_for_status(self.floating, "ACTIVE")
        self.settle(self.router)

    def check_translation(self):
        self.assertReaches(self.upstream, self.exposed, at=self.floating_address)
        for vm, source in (
            (self.exposed, self.floating_address),
            (self.hidden, self.cloud.gateway_address(self.router)),
        ):
            self.assertReaches(vm, self.upstream, at=INTERNET[4], as_source=source)
        self.assertReaches(self.exposed, self.hidden, version=6)

    def add_route_to(self, address):
        self.hidden.add_address(address, device="lo")
        self.cloud.add_routes(self.router, (f"{address}/32", self.hidden.address()))
        self.assertReaches(self.exposed, self.hidden, at=address)
        self.settle(self.router)

    def check_repair(self):
        self.namespace.run("ip", "route", "delete", ROUTED)
        # Sooner than the periodic comparison: the kernel's event must have done it.
        self.assertReaches(self.exposed, self.hidden, at=ROUTED, timeout=10)
        self.assertLogged(self.router.id, "repaired", ROUTED)

    def check_restart(self):
        with (
            Stream(self.upstream, self.exposed, self.floating_address) as inbound,
            Stream(self.hidden, self.upstream, INTERNET[4]) as outbound,
            Stream(self.exposed, self.hidden, ROUTED) as routed,
        ):
            streams = (inbound, outbound, routed)
            for stream in streams:
                stream.wait_for_echoes()
            self.stack.restart_l3_agent()
            self.add_route_to(ROUTED_AFTER_RESTART)
            for stream in streams:
                stream.wait_for_echoes()
        self.assertEqual([[], [], []], [stream.lost for stream in streams])

    def check_deletion(self):
        self.api.delete_ip(self.floating.id)
        self.assertNothingArrives(self.upstream, self.exposed, at=self.floating_address)
        self.assertEqual(3, len(self.plugged_router_ports()))
        self.cloud.set_routes(self.router)
        for network in self.networks:
            port = self.cloud.router_port(self.router, network)
            self.api.remove_interface_from_router(self.router, None, port.id)
        self.api.delete_router(self.router.id)
        wait_until(lambda: not self.namespace.exists(), "the namespace to go")
        wait_until(lambda: not self.plugged_router_ports(), "the ports to go")

    def plugged_router_ports(self):
        ports = self.stack.ovs.ports("br-int")
        return [name for name in ports if name.startswith(("qr-", "qg-"))]
