"""How fast a dead nexthop leaves, and what probing costs. Runs in a sandbox."""

import contextlib
import json
import random
import statistics
import time

import psutil

from benchmarks import work
from benchmarks.watching import processor_seconds
from functional.node import agent, base
from functional.node.route_plugin import RoutePlugin
from functional.sandbox import crashes, firewalls
from functional.sandbox.flows import Flows
from functional.sandbox.hosts import Host
from functional.sandbox.privsep import privileged_daemon
from functional.sandbox.waiting import wait_until
from l3_route_agent.agent.nexthops.steering import Steering
from l3_route_agent.model.health import Health
from tests import payloads

ROUTES, NEXTHOPS, FLOWS, DEATHS = 10_000, 1_000, 512, 7
SILENT, SILENT_DEATHS = 15_000, 6
SERVICE = "172.16.0.1"
PROBING_SECONDS = 30


class TimedSteering:
    """Notes when a verdict reached the failover path, and when the kernel had it."""

    def __init__(self):
        self.writes = []
        steer = Steering.steer

        def timed(steering):
            table, began = steering.table, time.perf_counter()
            refused = steer(steering)
            if steering.table is not table:
                self.writes.append((began, time.perf_counter()))
            return refused

        Steering.steer = timed


def host(ovs, network, address):
    gateway = f"10.{network}.0.1"
    return Host(ovs, agent.BRIDGE, addresses=[address], gateways=[gateway], tag=network)


def all_up(running, router, count):
    health = running.services.prober.health(base.namespace_of(router).namespace)
    return list(health.values()).count(Health.UP) == count


def new_router():
    return payloads.router(
        payloads.port(1, "10.1.0.1/16"), payloads.port(2, "10.2.0.1/16")
    )


def failover(running):
    steering = TimedSteering()
    client = host(running.ovs, 1, "10.1.0.10/16")
    legs = [host(running.ovs, 2, f"10.2.0.{11 + n}/16") for n in range(4)]
    router = new_router()
    for leg in legs:
        leg.add_address(SERVICE, "lo")
        router["routes"] += payloads.many_routes(ROUTES, leg.address())
    running.update(router)
    flows = Flows(client, legs, SERVICE, FLOWS)
    detection, switch, moved, surviving = [], [], 0, 0
    for number in range(DEATHS):
        victim = legs[number % len(legs)]
        wait_until(lambda: all_up(running, router, len(legs)), "all legs", 120)
        # The passes that follow a change take a while at this size.
        time.sleep(random.uniform(4, 5))
        before = wait_until(
            lambda: all(owners := flows.survey()) and owners, "all flows"
        )
        steering.writes.clear()
        killed = time.perf_counter()
        crashes.kill(victim)
        ((detected, switched),) = wait_until(lambda: steering.writes, "a failover")
        after = wait_until(
            lambda: all(owners := flows.survey()) and owners, "all flows"
        )
        detection.append(detected - killed)
        switch.append(switched - detected)
        survivors = [n for n, owner in enumerate(before) if owner is not victim]
        surviving += len(survivors)
        moved += sum(after[n] is not before[n] for n in survivors)
        crashes.revive(victim)
    flows.close()
    running.remove(router["id"])
    return {
        "Detection, median, s": statistics.median(detection),
        f"Detection, slowest of {DEATHS}, s": max(detection),
        f"Failover of {ROUTES:,} routes, median, ms": statistics.median(switch) * 1e3,
        f"Failover of {ROUTES:,} routes, slowest, ms": max(switch) * 1e3,
        f"Surviving flows that moved, % of {surviving:,}": moved / surviving * 100,
    }


def beside_silence(running):
    """Detection on one router, while another has far more nexthops than get probes."""
    legs = [host(running.ovs, 2, f"10.2.0.{21 + n}/16") for n in range(2)]
    router, noisy = new_router(), payloads.router(payloads.port(3, "10.3.0.1/16"))
    router["routes"] = [payloads.route(f"{SERVICE}/32", leg.address()) for leg in legs]
    noisy["routes"] = [
        route | {"nexthop": f"10.3.{1 + n // 250}.{1 + n % 250}"}
        for n, route in enumerate(payloads.many_routes(SILENT, None))
    ]
    running.update(router)
    wait_until(lambda: all_up(running, router, len(legs)), "both legs", 120)
    running.update(noisy)
    steering = running.services.watcher.find(base.namespace_of(router).namespace)
    members = steering.reconciler.steering.members
    seconds = []
    for number in range(SILENT_DEATHS):
        victim = legs[number % len(legs)]
        wait_until(lambda: all_up(running, router, len(legs)), "both legs", 120)
        time.sleep(random.uniform(1, 2))
        seconds.append(
            work.milliseconds(
                lambda victim=victim: crashes.kill(victim),
                lambda: [len(each) for each in members().values()] == [1],
            )
            / 1e3
        )
        crashes.revive(victim)
    for each in (router, noisy):
        running.remove(each["id"])
    row = f"Failover beside {SILENT:,} silent nexthops"
    return {
        f"{row}, median, s": statistics.median(seconds),
        f"{row}, slowest of {SILENT_DEATHS}, s": max(seconds),
    }


def hung_appliance(dead_after):
    """From its hanging, with a check that pings it, until no flow goes there."""
    agent.cfg.CONF.set_override("nexthop_dead_after", dead_after, "l3_route_agent")
    agent.cfg.CONF.set_override("nexthop_rejoin_after", 0.1, "l3_route_agent")
    server = agent.Server()
    plugin, running, router = RoutePlugin(server), agent.Agent(server), new_router()
    legs = [host(running.ovs, 2, f"10.2.0.{31 + n}/16") for n in range(2)]
    router["router_routes"] = [
        payloads.resource(SERVICE, leg.address(), health_check={"type": "icmp"})
        for leg in legs
    ]
    running.update(router)
    steering, seconds = TimedSteering(), []
    for number in range(DEATHS):
        wait_until(lambda: all_up(running, router, 2 * len(legs)), "both legs", 120)
        time.sleep(random.uniform(1, 2))
        steering.writes.clear()
        firewalls.hang(victim := legs[number % len(legs)])
        hung = time.perf_counter()
        seconds.append(wait_until(lambda: steering.writes, "a failover")[0][1] - hung)
        firewalls.unhang(victim)
    running.remove(router["id"])
    running.halt()
    plugin.stop()
    for leg in legs:
        leg.destroy()
    row = f"A failed check at nexthop_dead_after = {dead_after}"
    return {
        f"{row}, median, s": statistics.median(seconds),
        f"{row}, slowest of {DEATHS}, s": max(seconds),
    }


def dead_upstream(running):
    """From its death until a new connection leaves by the other gateway."""
    client, far = host(running.ovs, 1, "10.1.0.12/16"), "203.0.113.1"
    upstreams = [
        Host(running.ovs, agent.BRIDGE, addresses=[f"198.18.{n}.1/24"], tag=100 + n)
        for n in range(2)
    ]
    first, second = (payloads.port(100 + n, f"198.18.{n}.2/24") for n in range(2))
    for each in upstreams:
        each.add_address(far, "lo")
    router = payloads.router(
        payloads.port(1, "10.1.0.1/16"), gateway=first, other_gw_ports=[second]
    )
    running.update(router)

    def new_flow_reaches(upstream):
        with contextlib.closing(Flows(client, upstreams, far, 1)) as flows:
            return flows.survey(0.02) == [upstream]

    seconds = []
    for _ in range(DEATHS):
        wait_until(lambda: new_flow_reaches(upstreams[0]), "the first gateway", 120)
        time.sleep(random.uniform(1, 2))
        spent = work.milliseconds(
            lambda: crashes.kill(upstreams[0]), lambda: new_flow_reaches(upstreams[1])
        )
        seconds.append(spent / 1e3)
        crashes.revive(upstreams[0])
    running.remove(router["id"])
    row = "A dead upstream, until new connections use another gateway"
    return {
        f"{row}, median, s": statistics.median(seconds),
        f"{row}, slowest of {DEATHS}, s": max(seconds),
    }


def probing(running):
    answering = host(running.ovs, 2, "10.2.0.10/16")
    addresses = [f"10.2.{1 + n // 250}.{1 + n % 250}" for n in range(NEXTHOPS)]
    answering.run(
        "ip",
        "-batch",
        "-",
        stdin="".join(f"address add {a}/16 dev eth0\n" for a in addresses),
    )
    router = new_router()
    # In pairs, since a prefix's only nexthop is probed less.
    routes = zip(payloads.many_routes(NEXTHOPS // 2, None) * 2, addresses, strict=True)
    router["routes"] = [route | {"nexthop": address} for route, address in routes]
    running.update(router)
    wait_until(lambda: all_up(running, router, NEXTHOPS), "all nexthops to answer", 120)
    time.sleep(5)
    processes = [psutil.Process(), privileged_daemon()]
    before = processor_seconds(processes)
    time.sleep(PROBING_SECONDS)
    used = processor_seconds(processes) - before
    assert all_up(running, router, NEXTHOPS)
    running.remove(router["id"])
    return {f"Probing {NEXTHOPS:,} nexthops, % of a core": used / PROBING_SECONDS * 100}


if __name__ == "__main__":
    under_test = agent.Agent(agent.Server())
    figures = failover(under_test) | beside_silence(under_test) | probing(under_test)
    figures |= dead_upstream(under_test)
    under_test.halt()
    print(json.dumps(figures | hung_appliance(2) | hung_appliance(0.3)))
