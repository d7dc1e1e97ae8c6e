"""From an API call to the first packet, idle and amid other changes. In a sandbox."""

import contextlib
import itertools
import math
import random
import select
import socket
import statistics
import sys
import threading
import time
from concurrent import futures

from benchmarks import glances, rpc, work
from functional.sandbox import database, probes
from functional.sandbox.cloud import Cloud
from functional.sandbox.stack import Stack, router_namespace
from functional.sandbox.waiting import wait_until

_SAMPLES_PER_RUN = 34
_OTHER_ROUTERS = 10
_CHANGES_PER_SECOND = 20
_PROBE_SECONDS = 0.01
_REMOVAL_SECONDS = 300
_GATEWAY, _FLOATING = "198.18.0.220", "198.18.0.221"


class NoPacket(Exception):
    pass


@contextlib.contextmanager
def changing(stack, routers):
    """Adds and removes routes in the database: this API takes only a few a second."""
    stopping = threading.Event()

    def change():
        row = "router_id = %s, destination = '172.31.0.0/24', nexthop = %s"
        statements = (
            f"insert into routerroutes set {row}",
            f"delete from routerroutes where {row.replace(',', ' and')}",
        )
        due = time.monotonic()
        with database.cursor() as cursor:
            while not stopping.is_set():
                for statement, router in itertools.product(statements, routers):
                    cursor.execute(statement, [router.id, work.NEXTHOP])
                    stack.rpc.notify(router.id)
                    due += 1 / _CHANGES_PER_SECOND
                    time.sleep(max(due - time.monotonic(), 0))

    with futures.ThreadPoolExecutor(1) as thread:
        outcome = thread.submit(change)
        try:
            yield
        finally:
            stopping.set()
        outcome.result()


def timeline(call, is_in_kernel, client, server, address):
    """Seconds until the API's answer, the kernel and an echo; and the call's result."""
    with (
        probes.udp_server(server, socket.AF_INET) as listener,
        client.socket(kind=socket.SOCK_DGRAM) as caller,
        futures.ThreadPoolExecutor(1) as thread,
    ):
        began, in_kernel = time.monotonic(), None
        outcome = thread.submit(lambda: (call(), time.monotonic() - began))
        while time.monotonic() - began < work.PATIENCE_SECONDS:
            with probes.unless_unreachable():
                caller.sendto(b"?", (address, listener.getsockname()[1]))
            while ready := select.select([listener, caller], [], [], _PROBE_SECONDS)[0]:
                if caller in ready:
                    echoed = time.monotonic() - began
                    result, answered = outcome.result()
                    return (answered, in_kernel or echoed, echoed), result
                probes.echo(listener)
            if not in_kernel and outcome.done() and is_in_kernel(outcome.result()[0]):
                in_kernel = time.monotonic() - began
    raise NoPacket


class Site:
    def __init__(self, cloud, public):
        self._cloud, self._public = cloud, public
        self._outside = cloud.physical_host("outside", public, "198.18.0.1/24")
        self._unrouted = cloud.network("unrouted", "10.2.0.0/24")
        routed = cloud.network("routed", "10.3.0.0/24")
        self._router = cloud.router("routed", routed, gateway=public)
        self._vms = [cloud.vm("vm", each) for each in (self._unrouted, routed)]
        for host in (self._outside, *self._vms):
            # Or a sample would be rounded up to the host's next ARP request.
            host.set_sysctls({"net/ipv4/neigh/eth0/retrans_time_ms": 50})

    def new_router(self):
        api, subnet, vm = self._cloud.api, self._unrouted.subnet(), self._vms[0]

        def create():
            fixed_ips = [{"ip_address": _GATEWAY}]
            router = self._cloud.router(
                "new", gateway=self._public, external_fixed_ips=fixed_ips
            )
            api.add_interface_to_router(router, subnet.id)
            return router

        def is_built(router):
            return glances.holds(router_namespace(router.id), subnet.gateway_ip)

        times, router = timeline(create, is_built, vm, self._outside, "198.18.0.1")
        api.remove_interface_from_router(router, subnet.id)
        api.delete_router(router)
        wait_until(
            lambda: not router_namespace(router.id).exists(),
            "the router to go",
            _REMOVAL_SECONDS,
        )
        self._forget_neighbours()
        return times

    def new_floating_ip(self):
        vm, namespace = self._vms[1], router_namespace(self._router.id)

        def is_there(_floating_ip=None):
            return glances.holds(namespace, _FLOATING)

        def create():
            return self._cloud.floating_ip(
                self._public, vm, floating_ip_address=_FLOATING
            )

        times, floating_ip = timeline(create, is_there, self._outside, vm, _FLOATING)
        self._cloud.api.delete_ip(floating_ip)
        wait_until(lambda: not is_there(), "the address to go", _REMOVAL_SECONDS)
        self._forget_neighbours()
        return times

    def _forget_neighbours(self):
        for host in (self._outside, *self._vms):
            host.run("ip", "neigh", "flush", "all")


def rows(measure, count):
    """Yields names, and seconds. It gives up at a sample that gets no packet."""
    found, seeded = [], random.Random(0)
    try:
        measure()
        for _ in range(count):
            # Or each would begin at the same moment of the L2 agent's polling.
            time.sleep(seeded.random() / 2)
            found.append(measure())
    except NoPacket:
        yield f"sample {len(found) + 1}", None
        return
    whole = sorted(echoed for *_, echoed in found)
    yield "the median", statistics.median(whole)
    yield "the 99th percentile", whole[math.ceil(0.99 * count) - 1]
    steps = [[b - a for a, b in itertools.pairwise((0, *each))] for each in found]
    names = "the API", "the fetch and the L3 agent", "the L2 agent and ARP"
    for name, spent in zip(names, zip(*steps, strict=True), strict=True):
        yield f"in {name}", statistics.median(spent)


def samples(runs):
    stack = Stack().start()
    cloud = Cloud(stack)
    public = cloud.network("public", "198.18.0.0/24", external=True)
    others = [rpc.build(cloud, public, n)[0] for n in range(_OTHER_ROUTERS)]
    site = Site(cloud, public)
    measures = {"router": site.new_router, "floating IP": site.new_floating_ip}
    loads = {"idle": contextlib.nullcontext, "busy": lambda: changing(stack, others)}
    for contender, extensions in rpc.CONTENDERS.items():
        for (load, amid), (what, measure) in itertools.product(
            loads.items(), measures.items()
        ):
            # The last row may have left it a backlog.
            stack.restart_l3_agent(extensions)
            rpc.wait_for_quiet()
            with amid():
                found = list(rows(measure, runs * _SAMPLES_PER_RUN))
            print(contender, load, what, found, file=sys.stderr, flush=True)
            for name, seconds in found:
                row = f"First packet through a new {what}, {load}: {name}, ms"
                yield row, contender, seconds and seconds * 1e3


if __name__ == "__main__":
    work.publish(samples(int(sys.argv[1])))
