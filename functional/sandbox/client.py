"""Runs the installed `openstack` command against the sandbox's API."""

import shlex

from functional.sandbox import config, guides, processes

NO_LOGIN = ("--os-auth-type", "none", "--os-endpoint", config.API_URL)


def command(prefix=config.PREFIX, login=NO_LOGIN):
    return [str(prefix / "bin/openstack"), *login]


def run(*arguments, prefix=config.PREFIX):
    return processes.run(*command(prefix), *arguments)


def static_route(*arguments, prefix=config.PREFIX):
    return run("router", "static", "route", *arguments, prefix=prefix)


def follow(page, heading):
    """Runs the shell commands under a heading of the docs."""
    text = (config.CHECKOUT / f"docs/{page}.md").read_text()
    blocks = guides.steps_by_heading(text)[heading]
    script = "".join(each for language, each in blocks if language == "sh")
    assert script, f"{heading!r} has no commands"
    return processes.run(
        "bash", "-ec", f'openstack() {{ {shlex.join(command())} "$@"; }}\n{script}'
    )
