"""Restarts the agent with many routers in place. Runs inside a sandbox."""

import contextlib
import resource
import sys

from benchmarks import glances, processors, starts, switch, work
from functional.node import agent, base
from functional.sandbox.waiting import wait_until
from functional.sandbox.writes import Writes

_COUNT = 250


def _transactions():
    return agent.open_vswitch().vsctl("get", "Open_vSwitch", ".", "next_cfg")


def restart(contender, routers):
    watched = [*map(base.namespace_of, routers), *glances.shared_namespaces(routers[0])]
    if contender != "ours":
        watched = []
    wait_until(
        lambda: not any(n.run("ip", "address", "show", "tentative") for n in watched),
        "the kernel to finish its link-local addresses",
    )
    resource.setrlimit(resource.RLIMIT_NOFILE, (20_000, 20_000))
    before = _transactions()
    with contextlib.ExitStack() as watching:
        writes = [watching.enter_context(Writes(each)) for each in watched]
        cost = starts.start(contender, routers)
    assert not any(each.seen for each in writes), [each.seen for each in writes]
    if contender == "ours":
        assert _transactions() == before
        switch.wait_for_flow(routers[-1]["_floatingips"][-1]["floating_ip_address"])
    title = f"Restart with {work.counted(routers)} in place"
    yield f"{title}, ms", contender, cost.milliseconds
    if contender == "ours":
        yield f"{title}: before the first, ms", contender, cost.starting_milliseconds
        yield from processors.rows(title, contender, cost.profile)
    yield f"Memory at {work.counted(routers)}, MB", contender, cost.megabytes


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
