"""What the agent and our daemon hold, and how much more counts as a leak."""

import time
import typing

from functional.sandbox.privsep import privileged_daemon
from functional.stack import agent_process

_READINGS = 10
_SECONDS_BETWEEN_READINGS = 0.1


class Usage(typing.NamedTuple):
    descriptors: int
    threads: int
    megabytes: float


# Each listener's pool would gain a thread with each message, up to 64, like a leak.
AGENT_SETTINGS = {"DEFAULT": {"executor_thread_pool_size": 1}}
# With an arena to every few threads, glibc would keep each one's largest burst.
AGENT_ENVIRONMENT = {"MALLOC_ARENA_MAX": "1"}
# The other pools, of workers and broker connections, also fill on demand, and the
# allocator keeps what a burst took.
ALLOWANCE = Usage(descriptors=2, threads=2, megabytes=5)


def measure(stack):
    """{(name, pid): Usage}: the least of several readings, to omit passing work."""
    processes = {
        "agent": agent_process.worker(stack),
        "daemon": privileged_daemon(),
    }
    readings = {(name, each.pid): [] for name, each in processes.items()}
    for _ in range(_READINGS):
        for name, each in processes.items():
            megabytes = round(each.memory_info().rss / 2**20, 1)
            readings[name, each.pid].append(
                (each.num_fds(), each.num_threads(), megabytes)
            )
        time.sleep(_SECONDS_BETWEEN_READINGS)
    return {
        key: Usage(*map(min, zip(*values, strict=True)))
        for key, values in readings.items()
    }


def growth(before, after):
    if before.keys() != after.keys():
        return [f"a process was replaced: {list(before)} became {list(after)}"]
    return [
        f"the {key[0]}'s {field} grew from {old} to {new}"
        for key in before
        for field, old, new, allowed in zip(
            Usage._fields, before[key], after[key], ALLOWANCE, strict=True
        )
        if new > old + allowed
    ]
