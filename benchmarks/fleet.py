"""Restarts the agent with many routers in place. Runs inside a sandbox.

Each start is a process of its own, so that its memory is its own too.
"""

import concurrent.futures
import contextlib
import json
import os
import subprocess
import sys

import psutil

from benchmarks import work
from functional.node import agent, base
from functional.sandbox import seal
from functional.sandbox.writes import Writes
from tests import payloads

_COUNT, _LARGE_COUNT = 250, 500
_ROUTERS = seal.STATE / "routers.json"
# As many as the agent has.
_THREADS = 32
_WATCHED = 10


def usual_router(number):
    return work.two_port_router(number) | {
        "_floatingips": [
            each | {"id": payloads.new_id(), "status": "ACTIVE"}
            for each in work.floating_ips(3)
        ],
        "routes": work.routes(10),
    }


def one_start(contender):
    """In the child: prints the milliseconds of the first sync, and the megabytes."""
    server = agent.Server()
    server.routers = json.loads(_ROUTERS.read_text())
    agent.configure()
    running = agent.Agent(
        server, agent.OURS if contender == "ours" else agent.STOCK, ovs=False
    )
    routers = list(map(server.fetch, server.routers))
    with concurrent.futures.ThreadPoolExecutor(_THREADS) as pool:
        spent = work.milliseconds(
            lambda: list(pool.map(running._process_router_if_compatible, routers))
        )
    assert len(running.router_info) == len(routers)
    # The privileged daemons have left this process's family.
    daemons = [
        p
        for p in psutil.process_iter(["cmdline"])
        if "--privsep_context" in (p.info["cmdline"] or ())
    ]
    megabytes = (
        sum(p.memory_full_info().pss for p in (psutil.Process(), *daemons)) / 1e6
    )
    print(json.dumps([spent, megabytes]), flush=True)
    for each in daemons:
        each.kill()
    os._exit(0)


def start(contender):
    command = [sys.executable, "-m", "benchmarks.fleet", contender]
    return json.loads(
        subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    )


def restarts(contender, routers, runs):
    """The first start builds the routers, or takes them over, and is not counted."""
    _ROUTERS.write_text(json.dumps({each["id"]: each for each in routers}))
    start(contender)
    for _ in range(runs):
        with contextlib.ExitStack() as watching:
            writes = [
                watching.enter_context(Writes(base.namespace_of(r)))
                for r in routers[:_WATCHED]
            ]
            spent, megabytes = start(contender)
        assert contender == "stock" or not any(each.seen for each in writes)
        yield f"Restart with {len(routers)} routers in place, ms", contender, spent
        yield f"Memory at {len(routers)} routers, MB", contender, megabytes


def samples(runs):
    agent.open_vswitch()
    routers = list(map(usual_router, range(_LARGE_COUNT)))
    for contender in ("ours", "stock"):
        yield from restarts(contender, routers[:_COUNT], runs)
    yield from restarts("ours", routers, runs)


if __name__ == "__main__":
    if sys.argv[1].isdigit():
        work.publish(samples(int(sys.argv[1])))
    else:
        one_start(sys.argv[1])
