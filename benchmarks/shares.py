"""One more floating IP on a compute node with 1 router, and with 500. In a sandbox."""

import ipaddress
import os

from benchmarks import breakdown, glances, switch, work
from benchmarks.updates import Bench
from functional.node import agent
from functional.sandbox import seal
from tests import payloads

_ROUTERS = 500


def samples():
    agent.open_vswitch()
    agent.cfg.CONF.set_override("agent_mode", "dvr")
    bench, stopwatch = Bench("ours"), breakdown.watch_updates()
    routers = list(map(work.distributed_router, range(_ROUTERS)))
    router = routers[0]
    (shared,) = glances.shared_namespaces(router)

    def one_more(_number):
        count = len(router["_floatingips"])
        address = str(ipaddress.ip_address("198.18.200.0") + count)
        added = payloads.floating_ip(address, f"10.1.2.{count}")
        router["_floatingips"].append(added | {"host": seal.HOSTNAME})
        return bench.timed(router, lambda: glances.routes_via(shared, address))

    for count in (1, _ROUTERS):
        bench.agent.server.routers = {each["id"]: each for each in routers[:count]}
        bench.agent.sync()
        switch.wire(bench.agent.ovs, routers[:1])
        title = f"One more floating IP among {count} distributed routers"
        yield from stopwatch.rows(title, one_more)


if __name__ == "__main__":
    work.publish(samples())
    os._exit(0)
