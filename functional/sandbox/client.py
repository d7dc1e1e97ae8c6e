"""Runs the installed `openstack` command against the sandbox's API."""

from functional.sandbox import config, processes


def command(prefix=config.PREFIX):
    return [
        str(prefix / "bin/openstack"),
        *("--os-auth-type", "none", "--os-endpoint", config.API_URL),
    ]


def static_route(*arguments, prefix=config.PREFIX):
    return processes.run(*command(prefix), "router", "static", "route", *arguments)
