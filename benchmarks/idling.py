"""An idle agent's traffic with the broker. Runs inside a sandbox."""

import re
import sys
import time

from benchmarks import work
from functional.sandbox import config
from functional.sandbox.cloud import Cloud
from functional.sandbox.processes import run
from functional.sandbox.stack import EXTENSION, Stack
from functional.stack import agent_process

# Each of these holds a whole number of the agent's heartbeats, and of AMQP's.
_SETTLING_SECONDS, _SECONDS = 30, 120
_CONTENDERS = {"ours": (EXTENSION,), "stock": ()}


def bytes_so_far(pid):
    """For each of its connections to the broker, both ways."""
    listing = run("ss", "-HOtnpi", f"dport = :{config.BROKER_PORT}").splitlines()
    return [
        sum(map(int, re.findall(r"bytes_(?:sent|received):(\d+)", line)))
        for line in listing
        if f"pid={pid}," in line
    ]


def samples(runs):
    stack = Stack().start()
    cloud = Cloud(stack)
    public = cloud.network("public", "198.18.0.0/24", external=True)
    cloud.router("idle", cloud.network("inside", "10.1.0.0/24"), gateway=public)
    for _ in range(runs):
        for contender, extensions in _CONTENDERS.items():
            stack.restart_and_sync(extensions)
            pid = agent_process.worker(stack).pid
            time.sleep(_SETTLING_SECONDS)
            before = sum(bytes_so_far(pid))
            time.sleep(_SECONDS)
            after = bytes_so_far(pid)
            rate = (sum(after) - before) * 60 / _SECONDS
            yield "An idle agent's bytes with the broker, a minute", contender, rate
            yield "Its connections to the broker", contender, len(after)


if __name__ == "__main__":
    work.publish(samples(int(sys.argv[1])))
