"""What the gateway flows spare routers, and what a move costs. Runs in a sandbox."""

import json
import random
import statistics
import time

from functional.node import agent, base, physical, single_nic
from functional.sandbox import command, fabric
from functional.sandbox.capture import Capture
from functional.sandbox.processes import run
from functional.sandbox.stream import Stream
from functional.sandbox.waiting import wait_until
from l3_route_agent.plan.flows import COOKIE
from tests import payloads

NETWORK = 100
ROUTERS = 200
VLANS = {NETWORK: 2000}
REQUESTS, RESTARTS, MOVES = 20, 3, 3
_LISTENING_SECONDS = 10
_OURS = f"cookie={COOKIE:#x}/-1"


def address_of(number):
    return f"198.18.{1 + number // 250}.{1 + number % 250}"


def frames_per_request(outside, captures, addresses):
    def heard():
        return sum(
            fabric.requests_for(c, a, outside) for c in captures for a in addresses
        )

    before = heard()
    for address in addresses:
        fabric.ask(outside, address)
        # The userspace datapath drops what it cannot flood in time.
        time.sleep(0.1)
    time.sleep(1)
    return (heard() - before) / len(addresses)


def own_requests_per_second(captures):
    """What a router hears while no other host asks: health's broadcasts."""

    def heard():
        return sum(len(each.packets(protocol="arp")) for each in captures)

    before = heard()
    time.sleep(_LISTENING_SECONDS)
    return (heard() - before) / len(captures) / _LISTENING_SECONDS


def seconds_to_restore_flows(ovs):
    ovs.vswitchd.stop()
    time.sleep(random.uniform(1, 2))
    ovs.vswitchd.start()
    began = time.perf_counter()
    wait_until(lambda: "hard_timeout" in physical.flows("table=0"), "our flows")
    return time.perf_counter() - began


def steering(count):
    ovs = agent.open_vswitch()
    switch = fabric.Fabric(ovs)
    pairs = [f"{physical.BRIDGE}:{switch.uplink}"]
    agent.cfg.CONF.set_override("gateway_uplinks", pairs, "l3_route_agent")
    agent.cfg.CONF.set_override("gateway_filter_requests", True, "l3_route_agent")
    running = agent.Agent(agent.Server())
    wait_until(lambda: physical.BRIDGE in ovs.vsctl("list-br").split(), "the bridges")
    physical.connect(ovs, VLANS)
    captures = []
    for number in range(count):
        gateway = payloads.port(NETWORK, f"{address_of(number)}/16")
        router = payloads.router(gateway=gateway)
        running.server.routers[router["id"]] = router
        running.notify(router["id"])
        running.wire(router)
        physical.label(ovs, gateway, VLANS)
        device = base.device_of(gateway, "qg-")
        captures.append(Capture(base.namespace_of(router), device))
    outside = switch.host(VLANS[NETWORK], "198.18.0.1/16")
    wait_until(lambda: address_of(count - 1) in physical.flows(), "the last flow")
    # Until the routers' announcements have ended.
    time.sleep(5)

    figures = {}

    def measure(what):
        for kind, first in (("a local", 0), ("another node's", 1000)):
            numbers = random.sample(range(first, first + count), min(REQUESTS, count))
            figures[f"Frames for {kind} address, {what}"] = frames_per_request(
                outside, captures, list(map(address_of, numbers))
            )

    # The filter waits for the end of the first sync.
    measure("with flows")
    row = "The agent's own requests that a router hears, /s"
    figures[row] = own_requests_per_second(captures)
    running.server.get_router_ids(None)
    wait_until(lambda: "exit" in physical.flows(), "the filter")
    measure("with the filter")
    running.halt()
    run("ovs-ofctl", "del-flows", physical.GATEWAY_BRIDGE, _OURS)
    measure("without flows")

    running = agent.Agent(running.server)
    running.sync()
    figures[f"Flows back after ovs-vswitchd is, slowest of {RESTARTS}, s"] = max(
        seconds_to_restore_flows(ovs) for _ in range(RESTARTS)
    )
    return figures


def gap(ovs, in_physical_bridge):
    host, gateway = single_nic.ThisHost(), single_nic.connect()
    nic = holder = gateway.port_name
    if in_physical_bridge:
        ovs.add_bridge(physical.BRIDGE)
        ovs.vsctl("add-port", physical.BRIDGE, nic)
        run("sysctl", "-q", f"net.ipv4.conf.{nic}.rp_filter=1")
        holder = physical.BRIDGE
    single_nic.configure(holder)
    words = single_nic.options_for(nic)
    with Stream(gateway, host, single_nic.ADDRESSES[4], interval=0.002) as stream:
        stream.wait_for_echoes()
        command.run(*words, "setup")
        stream.wait_for_echoes()
    command.run(*words, "teardown")
    physical.remove(ovs)
    gateway.destroy()
    host.forget()
    return stream.longest_gap * 1e3


def moving():
    ovs = agent.open_vswitch()
    return {
        f"Gap in gateway setup, {what}, ms": statistics.median(
            gap(ovs, in_physical_bridge) for _ in range(MOVES)
        )
        for what, in_physical_bridge in (("the only NIC", False), ("from br-ex", True))
    }


if __name__ == "__main__":
    print(json.dumps(moving() | steering(ROUTERS)))
