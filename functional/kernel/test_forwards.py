"""Port forwards of the protocols for which not every kernel has sockets."""

from functional.node.forwarding_base import PORT, ForwardingTest
from functional.sandbox.processes import run


class ProtocolsTest(ForwardingTest):
    def test_sctp_and_dccp_reach_another_port(self):
        run("modprobe", "--all", "sctp", "dccp_ipv4")
        self.build(self.router)
        for protocol in ("sctp", "dccp"):
            self.forward(PORT, 7001, protocol)
            self.assertForwards(PORT, 7001, protocol)
