"""Times the agent on HA and distributed routers, from a payload to the kernel."""

import os
import sys
import time

from benchmarks import glances, work
from benchmarks.updates import Bench
from functional.node import agent, base
from functional.sandbox import hosts, seal
from functional.sandbox.waiting import wait_until
from tests import payloads

_COUNT = 250


def ha(bench):
    bench.warm_up(payloads.with_vrrp(work.two_port_router()))
    router = payloads.with_vrrp(work.two_port_router())
    namespace = base.namespace_of(router)

    def keepalived_runs():
        return (
            bench.agent.router_info[router["id"]]
            .keepalived_manager.get_process()
            .active
        )

    yield (
        "A new HA router, to keepalived's start, ms",
        bench.timed(router, keepalived_runs),
    )
    bench.agent.wire(router)
    wait_until(lambda: glances.holds(namespace, "198.18.0.2"), "the election")
    # Neither contender reloads keepalived sooner than this after the last time.
    time.sleep(2 * agent.cfg.CONF.ha_vrrp_advert_int)
    floating_ips = work.floating_ips(_COUNT)
    # keepalived adds them in the order of their text.
    last = max(f"{each['floating_ip_address']}/32" for each in floating_ips)[:-3]
    spent = bench.timed(
        router | {"_floatingips": floating_ips}, lambda: glances.holds(namespace, last)
    )
    assert namespace.run("ip", "-4", "address").count("/32") == _COUNT
    yield f"Add {_COUNT} floating IPs to an HA router, ms", spent
    bench.agent.remove(router["id"])


def distributed(bench):
    router = payloads.distributed(work.two_port_router(), "elsewhere")
    floating = hosts.Namespace(f"fip-{router['gw_port']['network_id']}")
    floating_ips = [
        each | {"host": seal.HOSTNAME} for each in work.floating_ips(_COUNT + 1)
    ]
    bench.agent.update(router | {"_floatingips": floating_ips[:1]})
    last = floating_ips[-1]["floating_ip_address"]
    spent = bench.timed(
        router | {"_floatingips": floating_ips},
        lambda: glances.routes_via(floating, last),
    )
    rules = base.namespace_of(router).ip("rule")
    assert sum(rule["table"] == "16" for rule in rules) == _COUNT + 1
    assert sum("gateway" in route for route in floating.ip("route")) == _COUNT + 1
    yield f"Add {_COUNT} floating IPs to a distributed router, ms", spent


def main(contender):
    agent.open_vswitch()
    agent.cfg.CONF.set_override("agent_mode", "dvr_snat")
    bench = Bench(contender)
    work.publish(
        (row, contender, value) for row, value in (*ha(bench), *distributed(bench))
    )
    # The stock classes' arping threads may have minutes to go.
    os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1])
