"""Restarts the agent with many routers in place. Runs inside a sandbox."""

import contextlib
import sys

from benchmarks import starts, switch, work
from functional.node import agent, base
from functional.sandbox.waiting import wait_until
from functional.sandbox.writes import Writes

_COUNT = 250
_WATCHED = 50


def restart(contender, routers):
    watched = [base.namespace_of(r) for r in routers[-_WATCHED:] if contender == "ours"]
    wait_until(
        lambda: not any(n.run("ip", "address", "show", "tentative") for n in watched),
        "the kernel to finish its link-local addresses",
    )
    with contextlib.ExitStack() as watching:
        writes = [watching.enter_context(Writes(each)) for each in watched]
        cost = starts.start(contender, routers)
    assert not any(each.seen for each in writes), [each.seen for each in writes]
    yield (
        f"Restart with {len(routers)} routers in place, ms",
        contender,
        cost.milliseconds,
    )
    yield f"Memory at {len(routers)} routers, MB", contender, cost.megabytes


def samples(runs):
    ovs = agent.open_vswitch()
    switch.prepare(ovs)
    routers = list(map(work.usual_router, range(_COUNT)))
    for contender in ("ours", "stock"):
        # This one builds the routers, or takes them over.
        starts.start(contender, routers)
        switch.wire(ovs, routers)
        for _ in range(runs):
            print(f"  {contender}", file=sys.stderr, flush=True)
            yield from restart(contender, routers)


if __name__ == "__main__":
    work.publish(samples(int(sys.argv[1])))
