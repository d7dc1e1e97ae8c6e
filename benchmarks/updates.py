"""Times the agent, from a payload to the kernel. Runs inside a sandbox."""

import concurrent.futures
import copy
import itertools
import os
import statistics
import sys
import threading
import time

from benchmarks import glances, switch, work
from functional.node import agent, base
from functional.sandbox import config, tracked
from functional.sandbox.waiting import wait_until

# Short rows are the median of this many, within one run.
_REPEATS = 7


class Bench:
    def __init__(self, contender, *others):
        """`others` are more extensions to load."""
        self.is_ours = contender == "ours"
        switch.prepare(agent.open_vswitch())
        agent.cfg.CONF.set_override(
            "gateway_uplinks", [switch.UPLINKS], "l3_route_agent"
        )
        self.extensions = (*agent.OURS * self.is_ours, *others)
        self.agent = agent.Agent(agent.Server(), self.extensions)
        self._numbers = itertools.count()
        assert (self.agent.services is not None) == self.is_ours

    def warm_up(self, router):
        """Starts every privsep daemon, and makes every import, off the clock."""
        self.agent.update(router | {"routes": work.routes(2)})
        self.agent.remove(router["id"])

    def timed(self, payload, is_done=lambda: True):
        self.settle()
        self.agent.server.routers[payload["id"]] = copy.deepcopy(payload)
        fetched = self.agent.server.fetch(payload["id"])
        spent = work.milliseconds(lambda: self.agent.process(fetched), is_done)
        assert glances.in_sync(self.agent)
        return spent

    def settle(self):
        """Until what the last update left running has ended."""
        wait_until(
            lambda: not any("arping" in each.name for each in threading.enumerate()),
            "the stock classes' arping threads to end",
            600,
        )
        while True:
            before = time.process_time()
            time.sleep(0.3)
            if time.process_time() - before < 0.03:
                return

    def new_router(self):
        router = work.two_port_router(next(self._numbers))
        namespace = base.namespace_of(router)
        spent = self.timed(router, lambda: glances.holds(namespace, "198.18.0.2"))
        assert "10.1.0.1/16" in namespace.run("ip", "address")
        switch.wire(self.agent.ovs, [router])
        return router, spent

    def add_routes(self, count):
        router, _ = self.new_router()
        namespace, routes = base.namespace_of(router), work.routes(count)
        last = routes[-1]["destination"]
        spent = self.timed(
            router | {"routes": routes},
            lambda: glances.routes_via(namespace, last, work.NEXTHOP),
        )
        assert len(namespace.ip("route", "show", "via", work.NEXTHOP)) == count
        self.agent.remove(router["id"])
        return spent

    def set_floating_ips(self, router, count):
        namespace, floating_ips = base.namespace_of(router), work.floating_ips(count)
        last = floating_ips[-1]["floating_ip_address"]
        spent = self.timed(
            router | {"_floatingips": floating_ips},
            lambda: glances.holds(namespace, last),
        )
        assert namespace.run("ip", "-4", "address").count("/32") == count
        glances.assert_translated(namespace, floating_ips)
        if self.is_ours:
            switch.wait_for_flow(last)
        return spent

    def quick_rows(self):
        """Those that stock finishes even at its defaults."""
        self.warm_up(work.two_port_router() | {"_floatingips": work.floating_ips(2)})
        built = [self.new_router() for _ in range(3)]
        yield work.NEW_ROUTER, statistics.median(spent for _, spent in built)
        again = [self.timed(built[0][0]) for _ in range(_REPEATS)]
        yield work.NO_CHANGE, statistics.median(again)
        yield work.routes_row(1000), self.add_routes(1000)

    def rows_of_a_thousand(self):
        router, _ = self.new_router()
        counts = itertools.count(1000)
        yield work.floating_ips_row(1000), self.set_floating_ips(router, next(counts))
        for row, connections in ((work.ONE_MORE, 0), (work.ONE_MORE_BUSY, 100_000)):
            tracked.fill(base.namespace_of(router), "10.1.0.1", connections)
            more = [
                self.set_floating_ips(router, next(counts)) for _ in range(_REPEATS)
            ]
            yield row, statistics.median(more)
        base.namespace_of(router).run("conntrack", "--flush")

    def rows(self):
        yield from self.quick_rows()
        router, _ = self.new_router()
        yield work.floating_ips_row(250), self.set_floating_ips(router, 250)
        if self.is_ours:
            yield from self.rows_of_a_thousand()
            yield work.routes_row(10_000), self.add_routes(10_000)
            yield (
                work.floating_ips_row(10_000),
                self.set_floating_ips(self.new_router()[0], 10_000),
            )


def at_defaults():
    """Its sleeping arpings fill its few privileged threads."""
    config.STOCK_TUNING.clear()
    bench = Bench("stock")
    yield from bench.quick_rows()
    router, _ = bench.new_router()
    bench.settle()
    pool = concurrent.futures.ThreadPoolExecutor(1)
    adding = pool.submit(bench.set_floating_ips, router, 250)
    finished, _ = concurrent.futures.wait([adding], work.PATIENCE_SECONDS)
    yield work.floating_ips_row(250), adding.result() if finished else None


def main(contender):
    rows = at_defaults() if contender == "stock defaults" else Bench(contender).rows()
    work.publish((row, contender, value) for row, value in rows)
    # The stock classes' arping threads may have minutes to go.
    os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1])
