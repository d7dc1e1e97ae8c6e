"""Connections that leave with the gateway's address."""

from functional.sandbox import probes
from functional.sandbox.waiting import wait_until
from functional.stack import base

# Drops one full segment in 64; its retransmission has another checksum.
LOSSY_LINK = """
table ip loss {
    counter dropped {}
    chain arriving {
        type filter hook prerouting priority 0
        ip length > 1000 tcp checksum & 0x3f == 0 counter name dropped drop
    }
}
"""


class SnatTest(base.SharedSiteTestCase):
    def setUp(self):
        super().setUp()
        self.vm = self.site.a1
        self.assertReaches(self.vm, self.upstream, as_source=self.site.gateway_address)
        self._free_ports = iter(range(20000, 30000))

    def source_ports_are_kept(self):
        """None if an exchange went unanswered."""
        ports = [next(self._free_ports) for _ in range(3)]
        exchanges = [
            probes.udp_exchange(
                self.vm,
                self.upstream,
                self.upstream.address(),
                source_port=port,
                timeout=5,
            )
            for port in ports
        ]
        if not all(answered for _, answered in exchanges):
            return None
        return exchanges == [((self.site.gateway_address, p), True) for p in ports]

    def test_free_source_port_is_kept_without_use_random_fully(self):
        self.assertIs(False, self.source_ports_are_kept())
        self.restart_agent({"agent": {"use_random_fully": False}}, random_fully=False)
        wait_until(self.source_ports_are_kept, "source ports to be kept")

    def test_long_transfer_with_loss_finishes(self):
        ends = (self.vm, self.upstream)
        with probes.TcpSession(*ends, self.upstream.address()) as session:
            for host in ends:
                host.run("nft", "--file", "-", stdin=LOSSY_LINK)
                self.addCleanup(host.run, "nft", "delete", "table", "ip", "loss")
            self.assertTrue(session.upload(8 << 20, timeout=60))
            self.assertTrue(session.download(8 << 20, timeout=60))
        for host in ends:
            self.assertNotIn("packets 0 ", host.run("nft", "list", "counters"))
        # Without it, a segment outside conntrack's window is answered with a reset.
        liberal = self.namespace.sysctl("net/netfilter/nf_conntrack_tcp_be_liberal")
        self.assertEqual("1", liberal)
