"""Where the time of a short update goes, by call. Runs inside a sandbox."""

import collections
import itertools
import os
import statistics
import threading
import time

from oslo_privsep import daemon

from benchmarks import work
from benchmarks.updates import Bench
from functional.node import base
from functional.sandbox import tracked
from l3_route_agent.agent.neutron.iptables_writer import Writer
from l3_route_agent.agent.neutron.routers.base import ReconciledRouter
from l3_route_agent.ovs.database import Database

_REPEATS = 9


class Stopwatch:
    """Adds up the milliseconds that the updating thread spends in some methods."""

    def __init__(self):
        self.spent = collections.Counter()
        self._is_running = False

    def watch(self, owner, method, name_of):
        original = getattr(owner, method)

        def timed(*arguments):
            is_main = threading.current_thread() is threading.main_thread()
            if self._is_running or not is_main:
                return original(*arguments)
            self._is_running, began = True, time.perf_counter()
            try:
                return original(*arguments)
            finally:
                self._is_running = False
                self.spent[name_of(*arguments)] += 1e3 * (time.perf_counter() - began)

        setattr(owner, method, timed)

    def rows(self, title, update):
        rounds = []
        for number in range(_REPEATS):
            self.spent.clear()
            whole = update(number)
            rest = whole - self.spent.total()
            rounds.append({"all": whole, **self.spent, "the rest": rest})
        for part in rounds[0]:
            middle = statistics.median(each.get(part, 0) for each in rounds)
            yield f"{title}: {part}, ms", "ours", middle


def privileged_call(_channel, name, *_):
    return name.rpartition(".")[2]


def watch_updates():
    stopwatch = Stopwatch()
    stopwatch.watch(daemon.RootwrapClientChannel, "remote_call", privileged_call)
    stopwatch.watch(Writer, "_apply_synchronized", lambda _: "iptables")
    stopwatch.watch(Database, "commit", lambda *_: "OVSDB")
    stopwatch.watch(
        ReconciledRouter, "_accept_payload", lambda _: "reading the payload"
    )
    return stopwatch


def samples():
    bench = Bench("ours")
    bench.warm_up(work.two_port_router() | {"_floatingips": work.floating_ips(2)})
    stopwatch = watch_updates()
    yield from stopwatch.rows("A new router", lambda _: bench.new_router()[1])
    router, _ = bench.new_router()
    counts = itertools.count(1000)

    def one_more(_number=None):
        return bench.set_floating_ips(router, next(counts))

    one_more()
    yield from stopwatch.rows("One more floating IP", one_more)
    tracked.fill(base.namespace_of(router), "10.1.0.1", 100_000)
    yield from stopwatch.rows("The same, with 100,000 connections", one_more)
    # The kernel's table is the machine's, and would slow whatever runs next.
    base.namespace_of(router).run("conntrack", "--flush")


if __name__ == "__main__":
    work.publish(samples())
    os._exit(0)
