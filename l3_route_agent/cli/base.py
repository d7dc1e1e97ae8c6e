"""What the commands share: errors, safe output, and finding a router."""

import argparse
import contextlib
import os
from collections.abc import Iterable, Sequence
from typing import Any

from cliff import command, lister

from l3_route_agent.dataplane import namespaces
from l3_route_agent.model import names
from l3_route_agent.state import RecordError, State

ROUTER_HELP = "a router's id, a unique start of it, its name or its namespace"

Table = tuple[Sequence[str], Iterable[Sequence[Any]]]


class CommandError(Exception):
    """Its text gives the cause and the remedy."""


def printable(value: Any) -> Any:
    """Tenants choose some of what we show, and must not steer the terminal."""
    if not isinstance(value, str) or value.isprintable():
        return value
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in value)


def add_wait_option(parser: argparse.ArgumentParser, what_for: str) -> None:
    def seconds(text: str) -> float:
        if not float(text) >= 0:
            raise ValueError(text)
        return float(text)

    parser.add_argument(
        "--wait",
        type=seconds,
        default=0,
        metavar="SECONDS",
        help=f"how long to wait for {what_for}",
    )


def require_root(why: str) -> None:
    if os.geteuid() != 0:
        raise CommandError(f"{why}; run it as root")


def hosted_routers() -> list[str]:
    return [names.router_id(namespace) for namespace in namespaces.list_routers()]


def name_of(record: dict[str, Any]) -> str:
    return str((record["payload"] or {}).get("name") or "")


def find_router(text: str, state: State) -> str:
    """A whole id is never read as a name: a tenant could choose it as one."""
    known = {*hosted_routers(), *state.records.ids()}
    start = names.router_id(text.strip().lower())
    if start in known:
        return start
    matches = {each for each in known if start and each.startswith(start)}
    for router_id in () if names.is_uuid(start) else state.records.ids():
        # A record that cannot be read has no name, and says so when asked for by id.
        with contextlib.suppress(RecordError):
            if text and name_of(state.records.read(router_id)) == text:
                matches.add(router_id)
    if not matches:
        raise CommandError(
            f"no router on this node matches {text!r}; `list` shows them"
        )
    if len(matches) > 1:
        raise CommandError(
            f"{text!r} matches {', '.join(sorted(matches))}; give the id"
        )
    return matches.pop()


class Command(command.Command):
    def state(self) -> State:
        state = State(self.app.configuration.state_path)
        try:
            os.listdir(state.folder)
        except FileNotFoundError:
            raise CommandError(
                f"{state.folder} does not exist. Give the agent's files with "
                "--config-file, and check that it has run with the extension"
            ) from None
        except PermissionError:
            raise CommandError(
                f"cannot read {state.folder}; run this as root, or as the agent's user"
            ) from None
        return state

    def say(self, line: str) -> None:
        print(printable(line), file=self.app.stdout)

    def warn(self, line: str) -> None:
        print(printable(line), file=self.app.stderr)

    def warn_if_stale(self, state: State, record: dict[str, Any] | None = None) -> None:
        if not state.agent_runs():
            self.warn(
                "The agent is stopped, or runs without us; this is what it last knew"
            )
        elif record and record["run"] != state.read_progress()["run"]:
            self.warn("The agent has not reached this router since it started")


class RouterCommand(Command):
    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser: argparse.ArgumentParser = super().get_parser(prog_name)
        parser.add_argument("router", help=ROUTER_HELP)
        return parser

    def locate(self, text: str) -> tuple[State, str]:
        state = self.state()
        return state, find_router(text, state)


class Lister(Command, lister.Lister):
    """Prints ``table()``, and exits with ``exit_status``."""

    exit_status = 0

    def table(self, parsed_args: argparse.Namespace) -> Table:
        raise NotImplementedError

    def take_action(self, parsed_args: argparse.Namespace) -> Table:
        columns, rows = self.table(parsed_args)
        return columns, [[printable(cell) for cell in row] for row in rows]

    def run(self, parsed_args: argparse.Namespace) -> int:
        return int(super().run(parsed_args) or self.exit_status)
