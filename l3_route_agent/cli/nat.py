"""The ``nat lookup`` command."""

import argparse
import datetime
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from l3_route_agent import options
from l3_route_agent.cli import base
from l3_route_agent.cli.base import CommandError, Table
from l3_route_agent.dataplane import conntrack, namespaces, netlink
from l3_route_agent.model import ip, names, reach, translations
from l3_route_agent.model.forwards import PROTOCOLS
from l3_route_agent.model.payload import parse_router, project_of
from l3_route_agent.model.translations import End, Holder, Translation
from l3_route_agent.state import State
from l3_route_agent.state.journal import Journal
from l3_route_agent.state.questions import NoAnswer

_EXAMPLE = "2026-03-01T14:05:00Z"
_HEADER = (
    *("Protocol", "Fixed", "Port", "Port ID", "Project", "Remote"),
    *("Direction", "Began", "Ended", "Router ID", "Router Project"),
)


class _Found(NamedTuple):
    translation: Translation
    router_id: str
    project_id: str | None
    holders: Sequence[Any]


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
    below = (
        "Port ID",
        "Project",
        "Direction",
        "Began",
        "Ended",
        "Router ID",
        "Router Project",
    )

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
        owners = {
            router_id: project_of(record["payload"])
            for router_id, record in self.each_record(state)
            if reach.is_public(parse_router(record["payload"]), public.address)
        }
        # In this order, so that one which ends meanwhile is not missed.
        found = [
            f for each in owners.items() for f in self._still_open(state, public, *each)
        ]
        self._gaps += [
            "The open connections of a router that is left out are not read"
        ] * self.has_left_out_a_router
        concerned, unwritten = set(), self._catch_up(state, owners)
        for router_id in sorted({*state.nat_log.ids(), *owners}):
            logged, has_had_it, gaps = _read(
                state.nat_log.of(router_id), router_id, public, first
            )
            found += logged
            if unwritten.get(router_id):
                lost = base.count(unwritten[router_id], "connection")
                gaps.append(f"could not be written, and has missed {lost}")
            if has_had_it or router_id in owners:
                concerned.add(router_id)
                self._gaps += (f"The log of router {router_id} {each}" for each in gaps)
        self._gaps += ["No router here is known to have had that address"] * (
            not concerned
        )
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

    def _catch_up(self, state: State, owners: Iterable[str]) -> dict[str, int]:
        """By router, the connections that the agent could not write."""
        is_on = self.app.configuration[options.GROUP].nat_log_megabytes
        if self.agent_is_away or not is_on:
            return {}
        try:
            logged, unwritten = state.ask("catch_up")
        except NoAnswer as error:
            self._gaps.append(f"The latest connections may be missing: {error}")
            return {}
        self._gaps += (
            f"Router {each} is not being logged"
            for each in owners
            if each not in logged
        )
        return dict(unwritten)

    def _still_open(
        self, state: State, public: End, router_id: str, project_id: str
    ) -> Iterator[_Found]:
        wanted = translations.show_end(public)
        found = [
            each for each in _open_translations(router_id) if each.public == wanted
        ]
        holders: dict[str, Any] = {}
        if found and self.app.configuration[options.GROUP].nat_log_megabytes:
            try:
                holders = state.ask(
                    "holders", router_id, [e.fixed_address for e in found]
                )
            except NoAnswer as error:
                self.warn(f"The ports of open connections are not named: {error}")
        for each in found:
            yield _Found(
                each, router_id, project_id, holders.get(each.fixed_address, ())
            )


def _read(
    journal: Journal, router_id: str, public: End, first: float
) -> tuple[list[_Found], bool, list[str]]:
    """Its matches, whether it has that address at all, and its gaps since then."""
    wanted, address = translations.show_end(public), f" {ip.show(public.address)}:"
    found, has_had_it, begins, dropped, resumed = [], False, None, 0, []
    for entry in journal.read(address, '"dropped"', '"begun"'):
        # Its time is cut to whole seconds.
        if entry["at"] + 1 > first:
            dropped += entry.get("dropped", 0)
            resumed += [entry["at"]] * bool(begins and entry.get("begun"))
        begins, connections = begins or entry["at"], entry.get("connections", "")
        has_had_it |= address in connections
        for text in (
            connections.split(translations.SEPARATOR) if wanted in connections else ()
        ):
            if wanted in text and (each := Translation.parse(text)).public == wanted:
                holders = entry["holders"].get(each.fixed_address, ())
                found.append(_Found(each, router_id, entry["project_id"], holders))
    gaps = [
        *["is empty"] * (begins is None),
        *[f"begins at {_show(begins or 0)}"] * bool(begins and begins > first),
        *[f"has since missed {base.count(dropped, 'connection')}"] * bool(dropped),
        *(f"was interrupted before {_show(each)}" for each in resumed[:1]),
        *[f"has {base.count(journal.damaged, 'damaged line')}"] * bool(journal.damaged),
    ]
    return found, has_had_it, gaps


def _open_translations(router_id: str) -> Iterator[Translation]:
    for namespace in filter(namespaces.identity, names.own_namespaces(router_id)):
        with namespaces.entered(namespace):
            table = netlink.Netlink(netlink.NETFILTER)
        with table:
            for each in conntrack.read_all(table):
                yield from translations.translations(each)


def _row(found: _Found) -> tuple[Any, ...]:
    each, router_id, project_id, holders = found
    holder = translations.holder_at([Holder(*h) for h in holders], each.began)
    return (
        *(each.protocol, each.fixed),
        holder and (holder.name or holder.port_id),
        holder and holder.port_id,
        holder and holder.project_id,
        *(
            each.remote,
            each.direction,
            _show(each.began),
            _show(each.ended),
            router_id,
            project_id,
        ),
    )
