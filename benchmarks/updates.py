"""Times one contender, payload to kernel. Runs inside a sandbox, and prints JSON."""

import copy
import json
import sys
import threading
import time

from functional.node import agent, base
from functional.sandbox.waiting import wait_until
from tests import payloads

CONTENDERS = {"stock": agent.STOCK, "ours": agent.OURS}
NEXTHOP = "10.1.0.9"


def two_port_router():
    return payloads.router(
        payloads.port(base.A, "10.1.0.1/16"),
        gateway=payloads.port(base.OUTSIDE, "198.18.0.2/16"),
    )


class Bench:
    def __init__(self, extensions):
        self.agent = agent.Agent(agent.Server(), extensions)

    def timed(self, payload):
        """Seconds from the payload to the agent's return, on a quiet machine."""
        wait_until(self._quiet, "the stock classes' arping threads to end", 600)
        self.agent.server.routers[payload["id"]] = copy.deepcopy(payload)
        fetched = self.agent.server.fetch(payload["id"])
        began = time.perf_counter()
        self.agent.process(fetched)
        return time.perf_counter() - began

    def _quiet(self):
        return not any("arping" in thread.name for thread in threading.enumerate())

    def round(self):
        """Both contenders write before they return, and the kernel is then checked."""
        router = two_port_router()
        namespace = base.namespace_of(router)
        seconds = {"New router with two ports": self.timed(router)}
        assert "10.1.0.1/16" in namespace.run("ip", "address")
        self.agent.wire(router)
        seconds["Update that changes nothing"] = self.timed(router)

        routed = router | {"routes": payloads.many_routes(1000, NEXTHOP)}
        seconds["Add 1,000 routes"] = self.timed(routed)
        assert len(namespace.ip("route", "show", "via", NEXTHOP)) == 1000
        self.agent.remove(router["id"])

        router = two_port_router()
        namespace = base.namespace_of(router)
        self.agent.update(router)
        floating_ips = payloads.many_floating_ips(250, "198.18.1.0", "10.1.1.0")
        seconds["Add 250 floating IPs"] = self.timed(
            router | {"_floatingips": floating_ips}
        )
        assert namespace.run("ip", "-4", "address").count("/32") == 250
        rules = namespace.run("nft", "list", "ruleset") + namespace.run("iptables-save")
        assert all(each["fixed_ip_address"] in rules for each in floating_ips)
        wait_until(self._quiet, "the stock classes' arping threads to end", 600)
        self.agent.remove(router["id"])
        return seconds


def main(contender):
    bench = Bench(CONTENDERS[contender])
    assert (bench.agent.node is not None) == (contender == "ours")
    # Starts every privsep daemon, and makes every import, off the clock.
    warm_up = two_port_router()
    warm_up["routes"] = payloads.many_routes(2, NEXTHOP)
    warm_up["_floatingips"] = payloads.many_floating_ips(2, "198.18.1.0", "10.1.1.0")
    bench.agent.update(warm_up)
    bench.agent.remove(warm_up["id"])
    print(json.dumps(bench.round()))


if __name__ == "__main__":
    main(sys.argv[1])
