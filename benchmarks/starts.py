"""Starts an agent on many routers, in a process of its own, and ends it again."""

import json
import os
import subprocess
import sys
import time
from typing import NamedTuple

import psutil

from benchmarks import glances, processors, switch, work
from functional.node import agent, base
from functional.sandbox import seal

_ROUTERS = seal.STATE / "routers.json"
# For what follows the updates: records, flows, announcements, a look for drift.
_AFTERMATH_SECONDS = 8


class Cost(NamedTuple):
    """Of the agent, its privileged daemons and the programs that they run."""

    milliseconds: float
    # Of those, before the first update.
    starting_milliseconds: float
    processor_milliseconds: float
    megabytes: float
    # Processor time until the last router was done, by who spent it.
    profile: dict


def start(contender, routers):
    _ROUTERS.write_text(json.dumps({each["id"]: each for each in routers}))
    command = [sys.executable, "-m", "benchmarks.starts", contender]
    result = subprocess.run(command, check=True, stdout=subprocess.PIPE)
    return Cost(*json.loads(result.stdout))


def _new_agent(server, contender):
    extensions = agent.OURS if contender == "ours" else agent.STOCK
    running = agent.Agent(server, extensions, ovs=False, pooled=True)
    assert (running.services is not None) == (contender == "ours")
    return running


def _first_sync(running, routers):
    running.sync()
    assert len(running.router_info) == len(routers) and glances.in_sync(running)
    for router in routers:
        namespace = base.namespace_of(router)
        address = router["_floatingips"][-1]["floating_ip_address"]
        if shared := glances.shared_namespaces(router):
            assert glances.routes_via(*shared, address)
        else:
            assert glances.holds(namespace, address)
        assert glances.routes_via(
            namespace, router["routes"][-1]["destination"], work.NEXTHOP
        )


def _processor_milliseconds(processes):
    return 1e3 * sum(sum(each.cpu_times()[:4]) for each in processes)


def main(contender):
    server = agent.Server()
    server.routers = json.loads(_ROUTERS.read_text())
    agent.configure()
    agent.cfg.CONF.set_override("gateway_uplinks", [switch.UPLINKS], "l3_route_agent")
    routers = list(map(server.fetch, server.routers))
    if routers[0]["distributed"]:
        agent.cfg.CONF.set_override("agent_mode", "dvr")
    for_imports = _processor_milliseconds([psutil.Process()])
    before, began = processors.milliseconds(), time.perf_counter()
    running = _new_agent(server, contender)
    starting = (time.perf_counter() - began) * 1e3
    spent = starting + work.milliseconds(lambda: _first_sync(running, routers))
    profile = processors.since(before)
    time.sleep(_AFTERMATH_SECONDS)
    glances.assert_translated(
        base.namespace_of(routers[-1]), routers[-1]["_floatingips"]
    )
    # The privileged daemons have left this process's family.
    daemons = [
        each
        for each in psutil.process_iter(["cmdline"])
        if "--privsep_context" in (each.info["cmdline"] or ())
        and each.status() != psutil.STATUS_ZOMBIE
        and each.ppid() == 1
    ]
    assert daemons
    processes = psutil.Process(), *daemons
    used = _processor_milliseconds(processes) - for_imports
    megabytes = sum(each.memory_full_info().pss for each in processes) / 1e6
    print(json.dumps(Cost(spent, starting, used, megabytes, profile)), flush=True)
    for each in daemons:
        each.kill()
    os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1])
