"""The process that does the L3 agent's work: a child of the one that was started."""

import re

import psutil


def worker(stack):
    pids = re.findall(r" (\d+) INFO .* L3 agent started", stack.l3_agent.log())
    return psutil.Process(int(pids[-1]))


def crash(stack):
    """SIGKILL for both. Alone, the worker would exit gracefully, or be replaced."""
    doomed = worker(stack)
    doomed.suspend()
    stack.l3_agent.kill()
    doomed.kill()
