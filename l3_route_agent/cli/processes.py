"""Finds the running processes whose surroundings may differ from this command's."""

import os
import shutil
from collections.abc import Sequence
from typing import Any

import psutil

# The kernel keeps this many characters of a name.
_NAME_LENGTH = 15
# What a shell searches when it is given no PATH.
_USUAL_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def agents() -> list[int]:
    return [each.pid for each in _named("neutron-l3-agent")]


def keepalived_finds(program: str, router_ids: Sequence[str]) -> dict[str, bool]:
    """For each router with a keepalived, which may be in a container of its own."""
    found = {}
    for process in _named("keepalived"):
        try:
            arguments = " ".join(process.cmdline())
            for router_id in (each for each in router_ids if each in arguments):
                found[router_id] = _finds(process, program)
        except psutil.NoSuchProcess:
            # It has ended since it was listed.
            continue
    return found


def _finds(process: Any, program: str) -> bool:
    folders = process.environ().get("PATH", _USUAL_PATH).split(os.pathsep)
    path = os.pathsep.join(f"/proc/{process.pid}/root/{each}" for each in folders)
    return shutil.which(program, path=path) is not None


def _named(name: str) -> list[Any]:
    return [
        process
        for process in psutil.process_iter(["name"])
        if (process.info["name"] or "").startswith(name[:_NAME_LENGTH])
    ]
