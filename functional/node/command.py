"""Runs the installed command, as an operator would."""

from functional.node.agent import FILE_OPTIONS
from functional.sandbox import processes


def run(*arguments):
    return processes.run("l3-route-agent", *FILE_OPTIONS, *arguments)
