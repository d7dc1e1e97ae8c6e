"""Starts the agent on a node that has none of its routers. Runs inside a sandbox."""

import sys

from benchmarks import fleet, starts, switch, work
from functional.node import agent


def samples(contender, count, *also):
    ovs = agent.open_vswitch()
    switch.prepare(ovs)
    routers = list(map(work.usual_router, range(int(count))))
    cost = starts.start(contender, routers)
    yield work.routers_row(count), contender, cost.milliseconds
    if "restart" in also:
        row = f"Processor time to build {count} routers, ms"
        yield row, contender, cost.processor_milliseconds
        switch.wire(ovs, routers)
        yield from fleet.restart(contender, routers)


if __name__ == "__main__":
    work.publish(samples(*sys.argv[1:]))
