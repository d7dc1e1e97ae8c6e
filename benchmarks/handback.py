"""What a hand-back costs new connections to a port forward, beside a stock restart."""

import concurrent.futures
import itertools
import os
import select
import socket
import sys
import threading
import time

from benchmarks import work
from functional.node import agent, objects
from functional.sandbox import hosts, probes
from functional.sandbox.waiting import wait_until

_COUNT, _FIRST_PORT, _ADDRESS, _VM = 20, 10_000, "198.18.1.1", "10.1.0.10"
_TARGET = _ADDRESS, _FIRST_PORT + _COUNT - 1
_INTERVAL, _AFTERWARDS = 0.005, 3
_TURNS = 5
_STOCK = ("port_forwarding",)
# The agent from which a stock one takes over.
_BEFORE = {"ours": (*agent.OURS, *_STOCK), "stock": _STOCK}


class Node:
    def __init__(self):
        self._server, self._router = agent.Server(), work.two_port_router()
        self._server.objects.store(
            *(
                objects.forward(self._router, _ADDRESS, _FIRST_PORT + n, _VM)
                for n in range(_COUNT)
            )
        )
        self._agent = agent.Agent(self._server, _STOCK)
        self._agent.update(self._router)
        self._client, self._vm = (
            hosts.Host(
                self._agent.ovs,
                agent.BRIDGE,
                addresses=[address],
                gateways=[via],
                tag=tag,
            )
            for address, via, tag in (
                ("198.18.0.1/16", "198.18.0.2", 2000),
                (f"{_VM}/16", "10.1.0.1", 1),
            )
        )
        self._ports = itertools.cycle(range(2000, 32000))

    def restart(self, extensions):
        self._agent.halt()
        self._agent = agent.Agent(self._server, extensions)
        self._agent.process(self._server.fetch(self._router["id"]))

    def lost_milliseconds(self):
        """For how long new connections failed, until well after the restart."""
        wait_until(
            lambda: probes.forwarded_source(
                self._client, self._vm, _TARGET, _TARGET[1]
            ),
            "a path",
        )
        ending = threading.Event()
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            lost = pool.submit(self._call, ending)
            try:
                self.restart(_STOCK)
                time.sleep(_AFTERWARDS)
            finally:
                ending.set()
        return lost.result() * 1e3

    def _call(self, ending):
        sent, arrived = [], set()
        with probes.udp_server(self._vm, socket.AF_INET, _TARGET[1]) as listener:

            def listen(seconds):
                while select.select([listener], [], [], seconds)[0]:
                    arrived.add(int.from_bytes(listener.recv(8)))

            while not ending.wait(_INTERVAL):
                with self._client.socket(kind=socket.SOCK_DGRAM) as caller:
                    caller.bind(("", next(self._ports)))
                    caller.sendto(len(sent).to_bytes(8), _TARGET)
                sent.append(time.perf_counter())
                listen(0)
            listen(1)
        spans = enumerate(itertools.pairwise(sent))
        return sum(end - start for n, (start, end) in spans if n not in arrived)


def samples(runs):
    node = Node()
    for _ in range(runs * _TURNS):
        for contender, extensions in _BEFORE.items():
            node.restart(extensions)
            row = f"The last of {_COUNT} forwards takes no new connection, ms"
            yield row, contender, node.lost_milliseconds()


if __name__ == "__main__":
    work.publish(samples(int(sys.argv[1])))
    # The stock classes' arping threads may have minutes to go.
    os._exit(0)
