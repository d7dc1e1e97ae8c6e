"""The most memory that one update takes in the agent. Runs inside a sandbox."""

import os
import tracemalloc

from benchmarks import work
from benchmarks.updates import Bench
from functional import convergence


def samples():
    bench = Bench("ours")
    bench.warm_up(work.two_port_router())
    for what, key, make in (
        ("routes", "routes", work.routes),
        ("floating IPs", "_floatingips", work.floating_ips),
    ):
        for count in (1000, 10_000):
            router, _ = bench.new_router()
            payload = router | {key: make(count)}
            bench.settle()
            tracemalloc.start()
            bench.agent.process(payload)
            # Recording, announcing and flows follow the update.
            bench.settle()
            _, peak = tracemalloc.get_traced_memory()
            tracemalloc.stop()
            convergence.assert_converged(payload)
            yield f"Peak allocation for {count:,} {what}, MB", "ours", peak / 1e6
            bench.agent.remove(router["id"])


if __name__ == "__main__":
    work.publish(samples())
    os._exit(0)
