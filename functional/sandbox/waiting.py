"""Wait on a condition or for threads, never for a fixed time."""

import concurrent.futures
import operator
import time

from functional.sandbox import machine

_FIRST_PAUSE = 0.01
_LONGEST_PAUSE = 0.25


class TimedOut(AssertionError):
    pass


def wait_until(predicate, what, timeout=30):
    """Return the predicate's first true value.

    `what` completes "waiting for ...". Make it a callable to describe the state
    at the moment of giving up.
    """
    timeout *= machine.SLOWNESS
    deadline = time.monotonic() + timeout
    pause = _FIRST_PAUSE
    while not (value := predicate()):
        if time.monotonic() >= deadline:
            description = what() if callable(what) else what
            raise TimedOut(f"gave up after {timeout} s waiting for {description}")
        time.sleep(pause)
        pause = min(pause * 1.5, _LONGEST_PAUSE)
    return value


def map_at_once(function, items):
    items = list(items)
    with concurrent.futures.ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(function, items))


def side_by_side(*steps):
    map_at_once(operator.call, steps)
