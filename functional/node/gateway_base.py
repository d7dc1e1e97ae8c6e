"""The base of tests in which the agent keeps a gateway bridge."""

from functional.node import base, physical
from functional.sandbox.fabric import Fabric
from functional.sandbox.waiting import wait_until
from tests import payloads

FLAT, RED, BLUE = 100, 101, 102
VLANS = {FLAT: 0, RED: 2001, BLUE: 2002}


class GatewayTest(base.NodeTest):
    def setUp(self):
        super().setUp()
        self.fabric = Fabric(self.ovs)
        self.addCleanup(self.fabric.destroy)
        self.addCleanup(physical.remove, self.ovs)
        # It would build the bridges again as they are removed.
        self.addCleanup(lambda: self.gateways and self.gateways.stop())

    @property
    def gateways(self):
        return next((each.obj.gateways for each in self.agent.l3_ext_manager), None)

    def name_uplink(self, uplink, **options):
        pairs = [f"{physical.BRIDGE}:{uplink}"]
        self.configure("l3_route_agent", gateway_uplinks=pairs, **options)
        self.restart()

    def keep_bridge(self, uplink=None, **options):
        uplink = uplink or self.fabric.uplink
        self.name_uplink(uplink, **options)
        self.wait_for_bridge(uplink)
        physical.connect(self.ovs, VLANS)

    def wait_for_bridge(self, uplink):
        ours = physical.GATEWAY_BRIDGE
        wait_until(
            lambda: (
                ours in self.ovs.vsctl("list-br").split()
                and set(self.ovs.ports(ours)) == {uplink, f"{ours}-down"}
                and f"{ours}-up" in self.ovs.ports(physical.BRIDGE)
                and "hard_timeout" in physical.flows("table=0")
            ),
            "the gateway bridge",
        )

    def router_on(self, network, number, **fields):
        addresses = f"198.18.0.{number}/24", f"2001:db8:100::{number}/64"
        router = self.build(
            payloads.router(
                payloads.port(base.A, f"10.1.0.{number}/24"),
                gateway=payloads.port(network, *addresses),
                **fields,
            )
        )
        physical.label(self.ovs, router["gw_port"], VLANS)
        return router

    def outside(self, network):
        return self.fabric.host(VLANS[network], "198.18.0.1/24", "2001:db8:100::1/64")
