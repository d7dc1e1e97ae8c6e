"""Times the agent on a router with 1,000 port forwards. Runs inside a sandbox."""

import concurrent.futures
import os
import resource
import select
import socket
import statistics
import sys

from neutron.api.rpc.callbacks import events

from benchmarks import direct, work
from benchmarks.updates import Bench
from functional.node import agent, objects
from functional.sandbox import hosts, probes
from functional.sandbox.waiting import wait_until

_COUNT, _FLOATING_IPS, _FIRST_PORT = 1000, 10, 10_000
_VM = "10.1.0.10"
_REPEATS = 7
_CONNECTIONS = 3000
# A rate is the median of this many short turns, in either order, so that both meet
# the same noise.
_TURNS = 200


def _target(number):
    return f"198.18.1.{number % _FLOATING_IPS + 1}", _FIRST_PORT + number


def _forward(router, number):
    return objects.forward(router, *_target(number), _VM)


def restart(bench, router):
    """From the payload, in a new agent whose privileged daemons already run."""
    bench.settle()
    bench.agent.halt()
    bench.agent = agent.Agent(bench.agent.server, bench.extensions)
    return bench.timed(router)


def one_more(bench, forward, client, vm):
    """From the server's push until a datagram has come through."""
    target = str(forward.floating_ip_address), forward.external_port
    bench.agent.server.objects.store(forward)
    primitive = forward.obj_to_primitive()
    bench.settle()
    with (
        probes.udp_server(vm, socket.AF_INET, target[1]) as listener,
        concurrent.futures.ThreadPoolExecutor(1) as pool,
    ):
        pushing = []

        def has_arrived():
            # A new one each time: stock leaves a flow that came too early untranslated.
            with client.socket(kind=socket.SOCK_DGRAM) as sender:
                sender.sendto(b"?", target)
            return select.select([listener], [], [], 0.001)[0]

        def push():
            pushing.append(pool.submit(bench.agent.push, primitive, events.CREATED))

        spent = work.milliseconds(push, has_arrived)
        pushing[0].result()
        return spent


def connection_rates(bench, router):
    """To the forwards that iptables has first and last."""
    bench.settle()
    bench.agent.halt()
    ends, rates = direct.Ends(router, _VM), {"first": [], "last": []}
    targets = {"first": _target(0), "last": _target(_COUNT + _REPEATS - 1)}
    assert probes.forwarded_source(ends.client, ends.vm, _target(1), _FIRST_PORT + 1)
    resource.setrlimit(resource.RLIMIT_NOFILE, (20_000, 20_000))
    senders = [ends.client.socket(kind=socket.SOCK_DGRAM) for _ in range(_CONNECTIONS)]
    for each in senders:
        each.bind(("", 0))
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    for turn in range(_TURNS):
        for name, target in sorted(targets.items(), reverse=turn % 2):
            ends.namespace.run("conntrack", "--flush")
            sends = [(each, target) for each in senders]
            rates[name].append(ends.datagrams_per_second(sends))
    for name, values in rates.items():
        row = f"New connections to the {name} of {_COUNT:,} forwards, /s"
        yield row, statistics.median(values)


def rows(contender):
    ovs = agent.open_vswitch()
    agent.cfg.CONF.set_override("ovs_use_veth", True)
    bench = Bench(contender, "port_forwarding")
    router = work.two_port_router()
    bench.agent.server.objects.store(*(_forward(router, n) for n in range(_COUNT)))
    bench.agent.update(router)
    client, vm = (
        hosts.Host(ovs, agent.BRIDGE, addresses=[address], gateways=[via], tag=tag)
        for address, via, tag in (
            ("198.18.0.1/16", "198.18.0.2", 2000),
            (f"{_VM}/16", "10.1.0.1", 1),
        )
    )
    yield f"Restart with {_COUNT:,} forwards, ms", restart(bench, router)
    for number in range(_FLOATING_IPS):
        _, port = target = _target(number)
        wait_until(
            lambda t=target, p=port: probes.forwarded_source(client, vm, t, p), "a path"
        )
    added = (_forward(router, _COUNT + n) for n in range(_REPEATS))
    times = [one_more(bench, each, client, vm) for each in added]
    yield f"Add one forward to {_COUNT:,}, ms", statistics.median(times)
    yield from connection_rates(bench, router)


def main(contender):
    work.publish((row, contender, value) for row, value in rows(contender))
    # The stock classes' arping threads may have minutes to go.
    os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1])
