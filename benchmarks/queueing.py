"""One router's wait behind another's notifications. Runs inside a sandbox."""

import os
import sys

from benchmarks import glances, switch, work
from functional.node import agent, base

_NOTIFICATIONS = 300


def samples(contender):
    switch.prepare(agent.open_vswitch())
    server = agent.Server()
    extensions = agent.OURS if contender == "ours" else agent.STOCK
    running = agent.Agent(server, extensions, pooled=True)
    flooded, other = routers = [work.usual_router(number) for number in range(2)]
    server.routers = {each["id"]: each for each in routers}
    running.sync()
    other["routes"] = work.routes(11)
    for _ in range(_NOTIFICATIONS):
        running.routers_updated(running.context, [flooded["id"]])
    spent = work.milliseconds(
        lambda: running.routers_updated(running.context, [other["id"]]),
        lambda: glances.routes_via(
            base.namespace_of(other), other["routes"][-1]["destination"], work.NEXTHOP
        ),
    )
    yield f"A route, behind {_NOTIFICATIONS} notifications, ms", contender, spent


if __name__ == "__main__":
    work.publish(samples(sys.argv[1]))
    # Neutron's workers never end.
    os._exit(0)
