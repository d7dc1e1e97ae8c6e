"""What the NAT log costs forwarding and updates, at its busiest. Runs in a sandbox."""

import copy
import socket
import statistics
import sys
import time

from benchmarks import direct, work
from functional.node import agent
from functional.sandbox.waiting import wait_until
from l3_route_agent.dataplane import nat_events
from tests import payloads

_ENDED = 2 * nat_events.MOST_PER_CALL
_DATAGRAMS, _UPDATES, _TURNS = 10_000, 15, 15


class Site:
    def __init__(self, running, number):
        (floating_ip,) = floating_ips = work.floating_ips(1)
        router = work.two_port_router(number) | {"_floatingips": floating_ips}
        running.update(router)
        # Its ports are about to be taken from OVS.
        running.services.state.paused.add(router["id"])
        self._ends = direct.Ends(router, floating_ip["fixed_ip_address"])
        self._address = floating_ip["floating_ip_address"]
        self._ends.client.run("ping", "-c1", "-w5", self._address)

    def send(self, ports):
        with self._ends.client.socket(kind=socket.SOCK_DGRAM) as sender:
            sends = [(sender, (self._address, port)) for port in ports]
            return self._ends.datagrams_per_second(sends)

    def end_many(self):
        """More than the log takes in a second, so it works while we measure."""
        self.send(range(1024, 1024 + _ENDED))
        self._ends.namespace.run("conntrack", "--flush")


def samples(runs):
    agent.open_vswitch()
    conf = agent.cfg.CONF
    conf.set_override("ovs_use_veth", True)
    running = agent.Agent(agent.Server())
    sites = {"without": Site(running, 0)}
    running.halt()
    conf.set_override("nat_log_megabytes", 100, "l3_route_agent")
    running = agent.Agent(agent.Server())
    sites["with"] = Site(running, 1)
    updated = work.two_port_router(2)
    running.update(updated)
    logged = running.services.metrics.nat_logged

    def count():
        return logged.collect()[0].samples[0].value

    def update_milliseconds(_site):
        spent = []
        for number in range(_UPDATES):
            routes = [payloads.route(f"172.16.{number}.0/24", work.NEXTHOP)]
            payload = copy.deepcopy(updated | {"routes": routes})
            began = time.perf_counter()
            running.process(payload)
            spent.append(1000 * (time.perf_counter() - began))
            # Spread over the second in which the log writes.
            time.sleep(1 / _UPDATES)
        return statistics.mean(spent)

    def settle():
        before = None
        while before != (before := count()):
            time.sleep(1.2)

    measures = {
        "New connections {} the NAT log, /s": lambda s: s.send(
            range(1024, 1024 + _DATAGRAMS)
        ),
        "Small packets of one flow {} it, /s": lambda s: s.send(
            [1024] * 5 * _DATAGRAMS
        ),
        "An update {} it, ms": update_milliseconds,
    }
    wait_until(lambda: sites["with"].end_many() or count(), "the log to begin")
    for _ in range(runs):
        turns = {}
        for _ in range(_TURNS):
            for row, measure in measures.items():
                for name, site in sites.items():
                    site.end_many()
                    turns.setdefault(row.format(name), []).append(measure(site))
                settle()
        yield from (
            (row, "ours", statistics.median(each)) for row, each in turns.items()
        )


if __name__ == "__main__":
    work.publish(samples(int(sys.argv[1])))
