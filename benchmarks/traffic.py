"""What forwarding costs behind 1 and 5,000 floating IPs. Runs inside a sandbox.

Hosts sit straight on the router's veth ports: userspace OVS would hide the difference.
"""

import concurrent.futures
import socket
import sys
import time

from benchmarks import work
from functional.node import agent, base
from functional.sandbox import config, hosts, probes
from functional.sandbox.processes import run
from l3_route_agent.dataplane import handback
from l3_route_agent.state import State

_COUNTS = (1, 5000)
_CONNECTIONS = 10_000
_STREAM_SECONDS = 1
_COUNTER = """table ip sink { chain arriving {
    type filter hook input priority 0; meta l4proto udp counter drop
}; }"""


class Site:
    """A router whose last floating IP has a VM behind it."""

    def __init__(self, running, count, number):
        floating_ips = work.floating_ips(count)
        self.router = work.two_port_router(number) | {"_floatingips": floating_ips}
        self.namespace = base.namespace_of(self.router)
        # Last among stock's rules, too.
        self.address = floating_ips[-1]["floating_ip_address"]
        running.update(self.router)
        State(config.NEUTRON_STATE).paused.add(self.router["id"])
        inside, outside = self.router["_interfaces"][0], self.router["gw_port"]
        self._vm = self._host(
            inside, "qr-", floating_ips[-1]["fixed_ip_address"], "10.1.0.1"
        )
        self._client = self._host(outside, "qg-", "198.18.0.1", "198.18.0.2")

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

    def connections_per_second(self):
        """Each datagram is to another port. The kernel forwards it within the send."""
        assert probes.source_seen(self._client, self._vm, self.address, timeout=5)
        self._vm.run("nft", "-f", "-", stdin=_COUNTER)
        self.namespace.run("conntrack", "--flush")
        targets = [(self.address, 1024 + n) for n in range(_CONNECTIONS)]
        with self._client.socket(kind=socket.SOCK_DGRAM) as sender:
            began = time.perf_counter()
            for target in targets:
                sender.sendto(b"?", target)
            spent = time.perf_counter() - began
        assert f"packets {_CONNECTIONS} " in self._vm.run("nft", "list", "ruleset")
        self._vm.run("nft", "flush", "ruleset")
        return _CONNECTIONS / spent

    def gigabits_per_second(self):
        with self._vm.socket() as listener, self._client.socket() as sender:
            listener.bind(("", 0))
            listener.listen()
            sender.connect((self.address, listener.getsockname()[1]))
            with (
                listener.accept()[0] as receiver,
                concurrent.futures.ThreadPoolExecutor(1) as pool,
            ):
                received = pool.submit(_drain, receiver)
                began, block = time.perf_counter(), bytes(1 << 20)
                while time.perf_counter() - began < _STREAM_SECONDS:
                    sender.sendall(block)
                sender.shutdown(socket.SHUT_WR)
                return received.result() * 8e-9 / (time.perf_counter() - began)


def _drain(receiver):
    buffer, total = bytearray(1 << 20), 0
    while size := receiver.recv_into(buffer):
        total += size
    return total


def samples(runs):
    agent.open_vswitch()
    agent.cfg.CONF.set_override("ovs_use_veth", True)
    server = agent.Server()
    running = agent.Agent(server)
    sites = {
        (contender, count): Site(running, count, number)
        for number, (contender, count) in enumerate(
            (c, n) for c in ("ours", "stock") for n in _COUNTS
        )
    }
    running.halt()
    # Stock would take many minutes to add the addresses itself.
    stock = agent.Agent(server, agent.STOCK)
    for count in _COUNTS:
        site = sites["stock", count]
        stock.process(server.fetch(site.router["id"]))
        handback.release(site.namespace.namespace, True, lambda: None, False)
    for _ in range(3 * runs):
        for (contender, count), site in sites.items():
            what = (
                "one floating IP"
                if count == 1
                else f"the last of {count:,} floating IPs"
            )
            yield (
                f"New connections through {what}, /s",
                contender,
                site.connections_per_second(),
            )
            yield (
                f"An established flow through {what}, Gbit/s",
                contender,
                site.gigabits_per_second(),
            )


if __name__ == "__main__":
    work.publish(samples(int(sys.argv[1])))
