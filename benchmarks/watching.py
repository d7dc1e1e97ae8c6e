"""A node with many routers: repair, health, commands and metrics. Runs in a sandbox."""

import concurrent.futures
import functools
import ipaddress
import json
import random
import statistics
import sys
import threading
import time
import timeit
import urllib.request

import psutil

from benchmarks import outages, work
from functional.node import agent, base
from functional.sandbox import command
from functional.sandbox.iptables import LegacyBackend
from functional.sandbox.privsep import privileged_daemon
from functional.sandbox.waiting import wait_until
from l3_route_agent.agent.reconcile import loop
from tests import payloads

# Two routine visits to each router.
IDLE_SECONDS = 100
METRICS_PORT = 9999
ROUTERS = 250
EDITS = {
    "a route": "ip route delete 172.16.0.0/28",
    "an address": "ip address delete {address}/32 dev {gateway}",
    "a NAT element": "nft flush map inet l3_route_agent floating_to_fixed",
    "the whole ruleset": "nft flush ruleset",
}


def thread_seconds(is_wanted):
    ids = {each.native_id for each in threading.enumerate() if is_wanted(each)}
    threads = psutil.Process().threads()
    return sum(t.user_time + t.system_time for t in threads if t.id in ids)


def processor_seconds(processes):
    # No real agent polls an in-memory broker.
    polling = thread_seconds(lambda thread: "(_runner)" in thread.name)
    return sum(sum(each.cpu_times()[:4]) for each in processes) - polling


def seconds_to_repair(node, router, edit):
    command = edit.format(
        address=router["_floatingips"][0]["floating_ip_address"],
        gateway=base.device_of(router["gw_port"], "qg-"),
    )
    repairs = node.repairs
    # Or each edit would fall at the same point between two polls.
    time.sleep(random.uniform(0, 1))
    began = time.perf_counter()
    base.namespace_of(router).run(*command.split())
    while node.repairs == repairs:
        assert time.perf_counter() - began < 60, f"no repair after {command}"
        time.sleep(0.005)
    return time.perf_counter() - began


def command_seconds(router):
    figures = {}
    for words in (
        ["list"],
        ["show", router["id"]],
        ["routes", router["id"]],
        ["check", router["id"]],
        ["trace", router["id"], "10.1.1.0", "198.18.0.1"],
    ):
        seconds = timeit.repeat(
            functools.partial(command.run, *words), number=1, repeat=5
        )
        figures[f"l3-route-agent {words[0]}, median, s"] = statistics.median(seconds)
    return figures


def update_milliseconds(running, routers):
    seconds = []
    for router in random.choices(routers, k=50):
        router["routes"] = payloads.many_routes(21 - len(router["routes"]), "10.1.0.9")
        running.server.routers[router["id"]] = router
        notify = functools.partial(running.notify, router["id"])
        seconds.append(timeit.timeit(notify, number=1))
        time.sleep(0.05)
    return statistics.median(seconds) * 1e3


def scraping(running, routers):
    def scrape():
        urllib.request.urlopen(f"http://127.0.0.1:{METRICS_PORT}/metrics").read()

    figures = {
        "A scrape, median, s": statistics.median(
            timeit.repeat(scrape, number=1, repeat=5)
        ),
        "An update of one route, median, ms": update_milliseconds(running, routers),
    }
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        updates = pool.submit(update_milliseconds, running, routers)
        while not updates.done():
            scrape()
    return figures | {"The same amid back-to-back scrapes, ms": updates.result()}


def on_one_network(number):
    """A usual router, whose gateway shares its network with all others'."""
    first = ipaddress.ip_address("198.18.1.0") + 4 * number
    floating_ips = payloads.many_floating_ips(3, first, "10.1.1.0")
    return work.usual_router(number) | {
        "gw_port": payloads.port(outages.EXTERNAL, f"{first + 3}/16"),
        "_floatingips": [each | {"status": "ACTIVE"} for each in floating_ips],
    }


def main(count, backend):
    if backend == "legacy":
        LegacyBackend().setUp()
    server = agent.Server()
    agent.open_vswitch()
    agent.cfg.CONF.set_override("metrics_port", METRICS_PORT, "l3_route_agent")
    running = agent.Agent(server)
    processes = [psutil.Process(), privileged_daemon()]
    network = outages.Outages(running)
    routers = list(map(on_one_network, range(count)))
    server.routers = {router["id"]: router for router in routers}
    running.sync()
    for router in routers:
        running.wire(router)
    wait_until(lambda: set(server.statuses.values()) == {"ACTIVE"}, "the statuses")
    # The last announcements and link-local addresses are not idle work.
    time.sleep(10)
    figures = dict(network.rows(routers))

    # Their turns would fall in this time, had the routers not all been built at once.
    due = routers[: round(count * IDLE_SECONDS / loop.FULL_COMPARISON_SECONDS)]
    before = processor_seconds(processes)
    for router in due:
        running.services.watcher.revisit(
            base.namespace_of(router).namespace, random.uniform(0, IDLE_SECONDS / 3)
        )
    asked = network.requests_per_second(IDLE_SECONDS)
    used = processor_seconds(processes) - before
    figures |= {
        "ARP requests that the upstream hears, each second": asked,
        "Idle cost, % of a core": used / IDLE_SECONDS * 100,
        "Threads in the agent and its daemon": sum(p.num_threads() for p in processes),
    }
    assert running.services.repairs == 0
    for what, edit in EDITS.items():
        samples = random.sample(routers, min(10, count))
        slowest = max(seconds_to_repair(running.services, r, edit) for r in samples)
        figures[f"Slowest of {len(samples)} repairs of {what}, s"] = slowest
    print(
        json.dumps(figures | command_seconds(routers[0]) | scraping(running, routers))
    )


if __name__ == "__main__":
    main(ROUTERS, sys.argv[1])
