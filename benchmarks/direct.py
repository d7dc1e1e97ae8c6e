"""Hosts straight on a router's veth ports: userspace OVS would hide what it costs.

The kernel then forwards a packet within the call that sends it.
"""

import time

from functional.node import base
from functional.sandbox import hosts
from functional.sandbox.processes import run

_COUNTER = """table ip sink { chain arriving {
    type filter hook input priority 0; meta l4proto udp counter drop
}; }"""


class Ends:
    """They take the ports from OVS, which an agent would not put up with."""

    def __init__(self, router, fixed_address):
        self.namespace = base.namespace_of(router)
        inside, outside = router["_interfaces"][0], router["gw_port"]
        self.vm = self._host(inside, "qr-", fixed_address, "10.1.0.1")
        self.client = self._host(outside, "qg-", "198.18.0.1", "198.18.0.2")

    def datagrams_per_second(self, sends):
        """Each is a socket of the client's, and its target."""
        self.vm.run("nft", "-f", "-", stdin=_COUNTER)
        began = time.perf_counter()
        for sender, target in sends:
            sender.sendto(b"?", target)
        spent = time.perf_counter() - began
        assert f"packets {len(sends)} " in self.vm.run("nft", "list", "ruleset")
        self.vm.run("nft", "flush", "ruleset")
        return len(sends) / spent

    def _host(self, port, prefix, address, gateway):
        host, tap = hosts.Namespace(f"host-{port['id']}"), base.device_of(port, "tap")
        run("ip", "netns", "add", host.namespace)
        run("ip", "link", "set", tap, "netns", host.namespace)
        self.namespace.run(
            "ethtool", "--offload", base.device_of(port, prefix), "tx", "on", "rx", "on"
        )
        commands = f"link set {tap} up\naddress add {address}/16 dev {tap}\n"
        commands += f"route add default via {gateway}\n"
        host.run("ip", "-batch", "-", stdin=commands)
        return host
