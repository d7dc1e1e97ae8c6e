"""What the commands share: errors, safe output, and finding a router."""

import argparse
import contextlib
import os
import shutil
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Any

from cliff import command, lister

from l3_route_agent.cli import layout
from l3_route_agent.dataplane import namespaces
from l3_route_agent.model import ip, names
from l3_route_agent.model.faults import Condition
from l3_route_agent.state import RecordError, State

ROUTER_HELP = "a router's id, a unique start of it, its name or its namespace"

_WIDTH, _LEAST_WIDTH = 80, 40

Table = tuple[Sequence[str], Iterable[Sequence[Any]]]


class CommandError(Exception):
    """Its text gives the cause and the remedy."""


def printable(value: Any) -> Any:
    """Tenants choose some of what we show, and must not steer the terminal."""
    if isinstance(value, list):
        return list(map(printable, value))
    if not isinstance(value, str) or value.isprintable():
        return value
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in value)


def seconds(text: str) -> float:
    if not float(text) >= 0:
        raise ValueError(text)
    return float(text)


def add_wait_option(parser: argparse.ArgumentParser, what_for: str) -> None:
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


def find_router(text: str, state: State, more: Mapping[str, str] | None = None) -> str:
    """A whole id is never read as a name: a tenant could choose it as one.

    ``more`` has other routers to look among, with their names.
    """
    more = more or {}
    known = {*hosted_routers(), *state.records.ids(), *more}
    start = names.router_id(text.strip().lower())
    if start in known:
        return start
    matches = {each for each in known if start and each.startswith(start)}
    if text and not names.is_uuid(start):
        matches.update(each for each, name in more.items() if name == text)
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


def label_of(router_id: str, record: dict[str, Any]) -> str:
    """Names repeat, and a command takes the start of an id."""
    name = name_of(record)
    return f"{name} ({router_id[:8]})" if name else router_id[:8]


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + "s" * (number != 1)


def parse_address(text: str) -> bytes:
    try:
        return ip.parse_address(text.strip())
    except ValueError as error:
        raise CommandError(f"{text!r} {error}; give one such as 10.0.0.5") from None


def port_number(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 65536:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 1 to 65535")
    return int(text)


class Command(command.Command):
    # Those of the node, each with its reason, once the state has been read.
    conditions: Mapping[str, str] = {}
    has_left_out_a_router = False

    def state(self) -> State:
        state = State(self.app.configuration.state_path)
        try:
            os.listdir(state.folder)
        except FileNotFoundError:
            remedy = (
                "Give the agent's files with --config-file, and check that it has run "
                "with the extension"
            )
            why = "Its disk is full" if state.disk_conditions() else remedy
            raise CommandError(f"{state.folder} does not exist. {why}") from None
        except PermissionError:
            raise CommandError(
                f"cannot read {state.folder}; run this as root, or as the agent's user"
            ) from None
        self.conditions = state.consult_agent()
        return state

    def each_record(self, state: State) -> Iterator[tuple[str, dict[str, Any]]]:
        """Those with a payload. One that is damaged costs a warning."""
        for router_id in sorted(state.records.ids()):
            try:
                record = state.records.read(router_id)
            except RecordError as error:
                self.warn(f"Router {router_id} is left out: {error}")
                self.has_left_out_a_router = True
            else:
                if record["payload"]:
                    yield router_id, record

    @property
    def agent_is_away(self) -> bool:
        away = Condition.AGENT_STOPPED, Condition.AGENT_UNRESPONSIVE
        return any(each in self.conditions for each in away)

    def say(self, line: str) -> None:
        print(printable(line), file=self.app.stdout)

    def warn(self, line: str) -> None:
        print(printable(line), file=self.app.stderr)

    def warn_if_stale(self, state: State, record: dict[str, Any] | None = None) -> None:
        for name, reason in self.conditions.items():
            is_stale = name in (Condition.AGENT_STOPPED, Condition.AGENT_UNRESPONSIVE)
            self.warn(
                reason[0].upper()
                + reason[1:]
                + "; this is what it last knew" * is_stale
            )
        if self.agent_is_away:
            return
        if record and record["run"] != state.read_progress()["run"]:
            self.warn("The agent has not reached this router since it started")


class RouterCommand(Command):
    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser: argparse.ArgumentParser = super().get_parser(prog_name)
        parser.add_argument("router", help=ROUTER_HELP)
        return parser

    def locate(self, text: str) -> tuple[State, str]:
        state = self.state()
        return state, find_router(text, state)


class Formatter:
    """Takes the place of cliff's own for tables, which would break addresses."""

    def __init__(
        self, below: Container[str] = (), optional: Container[str] = ()
    ) -> None:
        """Columns that are ``optional`` are left out if they are empty."""
        self._below, self._optional = below, optional

    def emit_list(
        self, columns: Sequence[str], data: Iterable[Any], stdout: Any, arguments: Any
    ) -> None:
        rows = list(data)
        if not (rows or arguments.print_empty):
            return
        kept = [
            number
            for number, name in enumerate(columns)
            if name not in self._optional
            or any(row[number] is not None for row in rows)
        ]
        width = shutil.get_terminal_size().columns if stdout.isatty() else _WIDTH
        for line in layout.render(
            [columns[each] for each in kept],
            [[row[each] for each in kept] for row in rows],
            max(arguments.max_width or width, _LEAST_WIDTH),
            self._below,
        ):
            print(line, file=stdout)

    def emit_one(
        self, columns: Sequence[str], data: Iterable[Any], stdout: Any, arguments: Any
    ) -> None:
        self.emit_list(
            ("Field", "Value"), zip(columns, data, strict=True), stdout, arguments
        )


class Lister(Command, lister.Lister):
    """Prints ``table()``, and exits with ``exit_status``."""

    exit_status = 0
    # Of a table: the columns that it has by default, and those that go below their row.
    brief: Sequence[str] = ()
    below: Sequence[str] = ()

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser: argparse.ArgumentParser = super().get_parser(prog_name)
        if self.brief:
            parser.add_argument("--long", action="store_true", help="show every column")
        return parser

    def table(self, parsed_args: argparse.Namespace) -> Table:
        raise NotImplementedError

    def take_action(self, parsed_args: argparse.Namespace) -> Table:
        columns, rows = self.table(parsed_args)
        return columns, [[printable(cell) for cell in row] for row in rows]

    def produce_output(self, parsed_args: argparse.Namespace, *table: Any) -> Any:
        if parsed_args.formatter == "table":
            is_brief = self.brief and not (parsed_args.columns or parsed_args.long)
            if is_brief:
                parsed_args.columns = list(self.brief)
            self.formatter = Formatter(self.below, self.brief if is_brief else ())
        return super().produce_output(parsed_args, *table)

    def run(self, parsed_args: argparse.Namespace) -> int:
        return int(super().run(parsed_args) or self.exit_status)
