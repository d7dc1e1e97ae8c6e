"""Times the agent on floating IPs with limits. Its kernel needs tc's police action."""

import os
import sys

from benchmarks import glances, work
from benchmarks.updates import Bench
from functional.node import base, objects

_COUNT = 250


def add_limited(bench, count):
    """Each has a policy of its own, with a rule for each direction."""
    router, _ = bench.new_router()
    namespace, floating_ips = base.namespace_of(router), work.floating_ips(count)
    # Stock skips an address whose rate it has set before, even on another router.
    for number, each in enumerate(floating_ips, 1000 + count):
        policy = objects.limits(ingress=(number, 0), egress=(number, 0))
        bench.agent.server.objects.store(policy)
        each["qos_policy_id"] = policy.id
    last = floating_ips[-1]["floating_ip_address"]
    spent = bench.timed(
        router | {"_floatingips": floating_ips}, lambda: glances.holds(namespace, last)
    )
    gateway = base.device_of(router["gw_port"], "qg-")
    for side in (), ("ingress",):
        filters = namespace.run("tc", "filter", "show", "dev", gateway, *side)
        assert filters.count(" police ") == count, filters.count(" police ")
    return spent


def main(contender):
    bench = Bench(contender, "fip_qos", "gateway_ip_qos")
    # This loads the kernel's modules, and starts every privileged daemon.
    add_limited(bench, 2)
    row = f"Add {_COUNT} floating IPs that each have a limit, ms"
    work.publish([(row, contender, add_limited(bench, _COUNT))])
    # The stock classes' arping threads may have minutes to go.
    os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1])
