"""Runs the installed `openstack` command against the sandbox's API."""

from functional.sandbox import config, processes

NO_LOGIN = ("--os-auth-type", "none", "--os-endpoint", config.API_URL)


def command(prefix=config.PREFIX, login=NO_LOGIN):
    return [str(prefix / "bin/openstack"), *login]


def run(*arguments, prefix=config.PREFIX):
    return processes.run(*command(prefix), *arguments)


def static_route(*arguments, prefix=config.PREFIX):
    return run("router", "static", "route", *arguments, prefix=prefix)
