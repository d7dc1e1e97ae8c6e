"""What forwarding costs on small and large routers. Runs inside a sandbox."""

import contextlib
import itertools
import os
import select
import socket
import statistics
import sys
import time

from benchmarks import direct, work
from functional.node import agent, base
from functional.sandbox import probes
from l3_route_agent.dataplane import handback
from tests import payloads

# Floating IPs, and ports.
_THROUGH = {
    (1, 2): "one floating IP",
    (5000, 2): "the last of 5,000 floating IPs",
    (1, 20): "a router with 20 ports",
}
_DATAGRAMS = 3000
_STREAM_BYTES = 100 << 20
# A run is the median of this many short turns, so that all meet the same noise.
_TURNS = 60


class Site:
    """A router whose last floating IP has a VM behind it."""

    def __init__(self, running, count, ports, number):
        floating_ips = work.floating_ips(count)
        self.router = work.two_port_router(number) | {"_floatingips": floating_ips}
        self.router["_interfaces"] += (
            payloads.port(100 + n, f"10.{n}.0.1/24") for n in range(2, ports)
        )
        self.namespace = base.namespace_of(self.router)
        # Last among stock's rules, too.
        self._address = floating_ips[-1]["floating_ip_address"]
        self._fixed_address = floating_ips[-1]["fixed_ip_address"]
        running.update(self.router)

    def attach_hosts(self):
        self._ends = ends = direct.Ends(self.router, self._fixed_address)
        self._vm, self._client = ends.vm, ends.client
        assert probes.source_seen(self._client, self._vm, self._address, timeout=5)

    def measures(self):
        return {
            "New connections through {}, /s": self._connections_per_second,
            "Small packets of one flow through {}, /s": self._packets_per_second,
            "A TCP stream through {}, Gbit/s": self._gigabits_per_second,
        }

    def _connections_per_second(self):
        self.namespace.run("conntrack", "--flush")
        return self._datagrams_per_second(range(1024, 1024 + _DATAGRAMS))

    def _packets_per_second(self):
        return self._datagrams_per_second([1024] * _DATAGRAMS)

    def _datagrams_per_second(self, ports):
        with self._client.socket(kind=socket.SOCK_DGRAM) as sender:
            sends = [(sender, (self._address, port)) for port in ports]
            return self._ends.datagrams_per_second(sends)

    def _gigabits_per_second(self):
        """Both ends take turns in one thread, which leaves the scheduler out of it."""
        with self._vm.socket() as listener, self._client.socket() as sender:
            listener.bind(("", 0))
            listener.listen()
            sender.connect((self._address, listener.getsockname()[1]))
            sender.setblocking(False)
            block, received = bytearray(1 << 18), 0
            with listener.accept()[0] as receiver:
                began = time.perf_counter()
                while received < _STREAM_BYTES:
                    with contextlib.suppress(BlockingIOError):
                        sender.send(block)
                    assert select.select([receiver], [], [], 10)[0], "it has stalled"
                    received += receiver.recv_into(block)
                return received * 8e-9 / (time.perf_counter() - began)


def build_sites():
    agent.open_vswitch()
    agent.cfg.CONF.set_override("ovs_use_veth", True)
    server = agent.Server()
    running = agent.Agent(server)
    kinds = itertools.product(("ours", "stock"), _THROUGH)
    sites = {kind: Site(running, *kind[1], number) for number, kind in enumerate(kinds)}
    running.halt()
    # Stock would take many minutes to add the addresses itself.
    stock = agent.Agent(server, agent.STOCK)
    for size in _THROUGH:
        site = sites["stock", size]
        stock.process(server.fetch(site.router["id"]))
        handback.release(site.namespace.namespace, True, lambda: None, False)
    stock.halt()
    for site in sites.values():
        site.attach_hosts()
    return sites


def samples(runs):
    sites = build_sites()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    for _ in range(runs):
        turns = {}
        for _, ((contender, size), site) in itertools.product(
            range(_TURNS), sites.items()
        ):
            for row, measure in site.measures().items():
                key = row.format(_THROUGH[size]), contender
                turns.setdefault(key, []).append(measure())
        for key, values in turns.items():
            yield *key, statistics.median(values)


if __name__ == "__main__":
    work.publish(samples(int(sys.argv[1])))
