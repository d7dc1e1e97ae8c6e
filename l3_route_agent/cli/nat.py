"""The ``nat lookup`` command."""

import argparse
import datetime
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from l3_route_agent import options
from l3_route_agent.cli import base, directory
from l3_route_agent.cli.base import CommandError, Table
from l3_route_agent.dataplane import conntrack, namespaces, netlink
from l3_route_agent.model import ip, names, reach, translations
from l3_route_agent.model.forwards import PROTOCOLS
from l3_route_agent.model.payload import parse_router, project_of
from l3_route_agent.model.translations import End, Holder, Translation
from l3_route_agent.state import State

_EXAMPLE = "2026-03-01T14:05:00Z"
_HEADER = (
    *("Protocol", "Fixed", "Port", "Port ID", "Project", "Remote"),
    *("Direction", "Began", "Ended", "Router ID"),
)


class _Found(NamedTuple):
    translation: Translation
    router_id: str
    project_id: str | None
    holders: Sequence[Holder]


def _moment(text: str) -> float:
    try:
        moment = datetime.datetime.fromisoformat(text.strip())
    except ValueError:
        raise CommandError(
            f"{text!r} is not a time; give one such as {_EXAMPLE}"
        ) from None
    if moment.tzinfo is None:
        raise CommandError(f"{text!r} has no time zone; add Z, or one such as +02:00")
    return moment.timestamp()


def _show(seconds: float) -> str | None:
    moment = datetime.datetime.fromtimestamp(seconds, datetime.UTC)
    return moment.isoformat(timespec="seconds") if seconds else None


class Lookup(base.Lister):
    """Tell who used a public address and port at some time, by the NAT log.

    Exits with 1 if nobody did, and 2 if it cannot tell.
    """

    failure_status = 2
    brief = "Protocol", "Fixed", "Port", "Remote", "Project", "Began", "Ended"
    below = "Port ID", "Project", "Began", "Ended", "Router ID"

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser = super().get_parser(prog_name)
        parser.add_argument("address", help="a gateway's address, or a floating IP")
        parser.add_argument("port", type=base.port_number, help="for ICMP, the id")
        parser.add_argument(
            "--at", metavar="TIME", help=f"such as {_EXAMPLE} (default: now)"
        )
        parser.add_argument(
            "--within",
            type=base.seconds,
            default=0,
            metavar="SECONDS",
            help="how far off that time may be",
        )
        parser.add_argument("--proto", type=str.lower, choices=sorted(PROTOCOLS))
        return parser

    def table(self, parsed_args: argparse.Namespace) -> Table:
        base.require_root("connections that are still open are read from the kernel")
        public = End(base.parse_address(parsed_args.address), parsed_args.port)
        at = time.time() if parsed_args.at is None else _moment(parsed_args.at)
        first, last = at - parsed_args.within, at + parsed_args.within
        state, self._gaps = self.state(), list[str]()
        if not self.app.configuration[options.GROUP].nat_log_megabytes:
            self._gaps.append("The NAT log is off; see nat_log_megabytes")
        self.warn_if_stale(state)
        self._gaps += [
            "Connections that have ended since are not logged"
        ] * self.agent_is_away
        # In this order, so that one which ends meanwhile is not missed.
        found = [*self._still_open(state, public), *self._logged(state, public, first)]
        rows = {
            (each.router_id, each.translation[:-1]): _row(each)
            for each in found
            if each.translation.was_open(first, last)
            and parsed_args.proto in (None, each.translation.protocol)
        }
        for gap in self._gaps:
            self.warn(gap)
        if not rows:
            self.exit_status = self.failure_status if self._gaps else 1
            self.warn(
                f"Nothing is known of {translations.show_end(public)} at {_show(at)}"
            )
        return _HEADER, list(rows.values())

    def _logged(self, state: State, public: End, first: float) -> Iterator[_Found]:
        wanted, begins, dropped = translations.show_end(public), None, 0
        listening, restarts = set[str](), set[int]()
        for entry in state.nat_log.read(f" {wanted} ", '"dropped"', '"begun"'):
            begins = begins or entry["at"]
            if entry["at"] >= first:
                dropped += entry.get("dropped", 0)
                if entry.get("begun") and entry["router_id"] in listening:
                    restarts.add(entry["at"])
            listening.add(entry.get("router_id", ""))
            for text in entry.get("connections", "").split(translations.SEPARATOR):
                if (
                    f" {wanted} " in text
                    and (each := Translation.parse(text)).public == wanted
                ):
                    holders = entry["holders"].get(each.fixed.partition(":")[0], ())
                    yield _Found(
                        each,
                        entry["router_id"],
                        entry["project_id"],
                        [Holder(*h) for h in holders],
                    )
        if begins is None or begins > first:
            self._gaps.append(
                f"The log begins at {_show(begins)}" if begins else "The log is empty"
            )
        if dropped:
            self._gaps.append(
                f"Since then, the log has missed {base.count(dropped, 'connection')}"
            )
        if restarts:
            self._gaps.append(f"The log was interrupted before {_show(min(restarts))}")
        if state.nat_log.damaged:
            self._gaps.append(
                f"The log has {base.count(state.nat_log.damaged, 'damaged line')}"
            )

    def _still_open(self, state: State, public: End) -> Iterator[_Found]:
        ports, wanted = (
            directory.Directory(state, self.warn),
            translations.show_end(public),
        )
        for router_id, record in self.each_record(state):
            router = parse_router(record["payload"])
            for each in (
                _open_translations(router_id)
                if reach.is_public(router, public.address)
                else ()
            ):
                if each.public == wanted:
                    fixed = ip.parse_address(each.fixed.partition(":")[0])
                    port = ports.port(*directory.key_within(router, fixed))
                    holders = [translations.holder_of(port)] if port else []
                    yield _Found(
                        each, router_id, project_of(record["payload"]), holders
                    )


def _open_translations(router_id: str) -> Iterator[Translation]:
    for namespace in filter(namespaces.identity, names.own_namespaces(router_id)):
        with namespaces.entered(namespace):
            table = netlink.Netlink(netlink.NETFILTER)
        with table:
            for each in conntrack.read_all(table):
                yield from translations.translations(each)


def _row(found: _Found) -> tuple[Any, ...]:
    each, router_id, project_id, holders = found
    holder = translations.holder_at(holders, each.began)
    return (
        *(each.protocol, each.fixed),
        holder and (holder.name or holder.port_id),
        holder and holder.port_id,
        (holder and holder.project_id) or project_id,
        *(each.remote, each.direction, _show(each.began), _show(each.ended), router_id),
    )
