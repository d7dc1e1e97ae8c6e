"""Finding the router that an operator means."""

import argparse

from cliff import command

from l3_route_agent.dataplane import namespaces
from l3_route_agent.model import names
from l3_route_agent.state import State

ROUTER_HELP = "a router's id, a unique start of it, or its namespace"


class CommandError(Exception):
    pass


def hosted_routers() -> list[str]:
    return [names.router_id(namespace) for namespace in namespaces.list_routers()]


def find_router(text: str, known: list[str]) -> str:
    start = names.router_id(text.strip().lower())
    matches = sorted({each for each in known if start and each.startswith(start)})
    if not matches:
        raise CommandError(f"no router on this node matches {text!r}")
    if len(matches) > 1:
        raise CommandError(
            f"{text!r} matches {len(matches)} routers; give more of the id"
        )
    return matches[0]


def printable(text: str) -> str:
    """Tenants choose some of what we show, and must not steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


class RouterCommand(command.Command):
    """A command about one router that needs the agent's state folder."""

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser: argparse.ArgumentParser = super().get_parser(prog_name)
        parser.add_argument("router", help=ROUTER_HELP)
        return parser

    def locate(self, text: str) -> tuple[State, str]:
        state = State(self.app.read_configuration().state_path)
        try:
            # A router may have lost its namespace.
            known = state.paused.list() + state.records.list()
        except FileNotFoundError:
            raise CommandError(
                f"{state.folder} does not exist. Give the agent's files with "
                "--config-file, and check that it has run with the extension"
            ) from None
        except PermissionError:
            raise CommandError("run this as root, or as the agent's user") from None
        return state, find_router(text, hosted_routers() + known)
