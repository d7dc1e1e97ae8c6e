"""An uplink that is a bond, with the host's address on a VLAN device above it."""

from functional.node import base, gateway_base, physical, single_nic
from functional.node.gateway_base import RED
from functional.sandbox import command, probes
from functional.sandbox.processes import run

HOST_VLAN = 7
_BOND = """
link add bond0 type bond mode active-backup miimon 100
link set {0} master bond0
link set {1} master bond0
link set bond0 up
link add link bond0 name bond0.{2} up type vlan id {2}
address add 192.0.2.5/24 dev bond0.{2}
"""


class BondTest(gateway_base.GatewayTest):
    def test_the_host_and_a_router_share_it_and_outlive_a_cable(self):
        cables = self.fabric.uplink, self.fabric.add_cable()
        self.addCleanup(run, "ip", "link", "delete", "bond0")
        run("ip", "-batch", "-", stdin=_BOND.format(*cables, HOST_VLAN))
        host = single_nic.ThisHost()
        self.addCleanup(host.forget)
        peer = self.fabric.host(HOST_VLAN, "192.0.2.1/24")
        self.assertReaches(peer, host, at="192.0.2.5")
        words = single_nic.options_for("bond0")

        with probes.TcpSession(peer, host, "192.0.2.5") as session:
            command.run(*words, "setup")
            self.assertTrue(session.alive())
            self.keep_bridge("bond0")
            router = base.namespace_of(self.router_on(RED, 2))
            outside = self.outside(RED)
            self.assertReaches(outside, router, at="198.18.0.2")

            self.fabric.cut(cables[0])
            self.assertReaches(router, outside, at="198.18.0.1")
            self.assertTrue(session.alive(timeout=30))

            self.gateways.stop()
            command.run(*words, "teardown")
            self.assertIn("bond0", self.ovs.ports(physical.BRIDGE))
            self.assertTrue(session.alive())
