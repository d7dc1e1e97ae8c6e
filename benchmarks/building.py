"""Starts the agent on a node that has none of its routers. Runs inside a sandbox."""

import sys

from benchmarks import fleet, processors, starts, switch, work
from functional.node import agent

_KINDS = {"legacy": work.usual_router, "distributed": work.distributed_router}


def samples(contender, count, kind="legacy", *also):
    ovs = agent.open_vswitch()
    switch.prepare(ovs)
    routers = list(map(_KINDS[kind], range(int(count))))
    cost = starts.start(contender, routers)
    yield f"{work.counted(routers)} from nothing, ms", contender, cost.milliseconds
    row = f"{work.counted(routers)} from the first update, ms"
    yield row, contender, cost.milliseconds - cost.starting_milliseconds
    if contender == "ours":
        title = f"{work.counted(routers)} from nothing"
        yield from processors.rows(title, contender, cost.profile)
    if "restart" in also:
        row = f"Processor time to build {work.counted(routers)}, ms"
        yield row, contender, cost.processor_milliseconds
        switch.wire(ovs, routers)
        yield from fleet.restart(contender, routers)


if __name__ == "__main__":
    work.publish(samples(*sys.argv[1:]))
