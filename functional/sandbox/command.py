"""Runs the installed l3-route-agent command, as an operator would."""

import json
import subprocess

from functional.sandbox import config, machine, processes, seal

FILE_OPTIONS = [
    f"--config-file={each}" for each in (config.COMMON_FILE, config.L3_AGENT_FILE)
]


def run(*arguments):
    return processes.run("l3-route-agent", *FILE_OPTIONS, *arguments)


def attempt(*arguments, before=()):
    """The finished process, whatever its exit status."""
    seal.require()
    words = [*before, "l3-route-agent", *FILE_OPTIONS, *arguments]
    return subprocess.run(
        words, capture_output=True, text=True, timeout=120 * machine.SLOWNESS
    )


def table(*arguments):
    """The exit status, and the rows."""
    result = attempt(*arguments, "-f", "json")
    assert result.stdout, result.stderr
    return result.returncode, json.loads(result.stdout)
