"""The ``preview`` command."""

import argparse
import collections
from collections.abc import Iterator, Mapping
from typing import Any

from oslo_utils import netutils

from l3_route_agent import options
from l3_route_agent.cli import base, kernel, server
from l3_route_agent.cli.base import CommandError, Table
from l3_route_agent.cli.wanted import Wanted
from l3_route_agent.dataplane import nexthops
from l3_route_agent.diagnosis.findings import findings
from l3_route_agent.model.kernel import BridgePort
from l3_route_agent.model.parts import Parts, kind_of
from l3_route_agent.model.payload import PayloadError
from l3_route_agent.state import State

_ACTIONS = "remove", "change", "add", "leave out"


class Preview(base.Lister):
    """List what a takeover would add, change and remove. It writes nothing.

    It asks the server, and needs no agent. Exits with 1 if the takeover would remove
    anything, and 2 if it cannot tell.
    """

    failure_status = 2
    brief = "Router", "Action", "Object", "Detail"
    below = ("Detail",)

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser = super().get_parser(prog_name)
        parser.add_argument(
            "router",
            nargs="?",
            help=f"{base.ROUTER_HELP} (default: all that the options choose)",
        )
        return parser

    def table(self, parsed_args: argparse.Namespace) -> Table:
        base.require_root("preview enters namespaces")
        conf = self.app.configuration
        if slips := options.set_slips_aside(conf):
            raise CommandError(f"the agent would take no router: {'; '.join(slips)}")
        settings = options.read_settings(
            conf, netutils.is_ipv6_enabled(), nexthops.supported()
        )
        bridge, rows = kernel.bridge_rows(conf), []
        with server.connected(conf) as connection:
            wanted = Wanted(connection, conf.agent.extensions, settings)
            chosen = self._choose(connection.routers(), parsed_args.router)
            for router_id, payload in sorted(chosen.items()):
                label = base.label_of(router_id, {"payload": payload})
                try:
                    found = list(_changes(wanted.parts_of(payload), bridge))
                except PayloadError as error:
                    self.warn(f"Router {label} would be refused: {error}")
                    self.exit_status = self.failure_status
                    continue
                found.sort(key=lambda change: _ACTIONS.index(change[0]))
                rows += [(label, router_id, *each) for each in found]
        counts = collections.Counter(row[2] for row in rows)
        self.exit_status = self.exit_status or int(bool(counts["remove"]))
        self.warn(
            f"A takeover of {base.count(len(chosen), 'router')} would add "
            f"{base.count(counts['add'], 'object')}, "
            f"change {counts['change']:,} and remove {counts['remove']:,}"
        )
        return ("Router", "Router ID", "Action", "Object", "Detail", "Namespace"), rows

    def _choose(self, payloads: dict[str, Any], text: str | None) -> dict[str, Any]:
        conf = self.app.configuration
        if text is not None:
            named = {i: each.get("name") or "" for i, each in payloads.items()}
            router_id = base.find_router(text, State(conf.state_path), named)
            if router_id not in payloads:
                raise CommandError(
                    f"the server does not have it on the host {conf.host}"
                )
            return {router_id: payloads[router_id]}
        for each in sorted(set(base.hosted_routers()).difference(payloads)):
            self.warn(
                f"The server does not have {each} here, so any agent would delete it"
            )
        choice = options.read_choice(conf)
        chosen = {
            i: p for i, p in payloads.items() if choice.takes(i, kind_of(p), bool)
        }
        if left := len(payloads) - len(chosen):
            self.warn(
                f"The options leave {base.count(left, 'router')} on the stock classes"
            )
        return chosen


def _changes(
    parts: Parts, bridge: Mapping[str, BridgePort]
) -> Iterator[tuple[str, ...]]:
    for desired in parts.namespaces:
        for each in findings(desired, kernel.observe(desired), bridge, {}):
            yield *each.as_change(), desired.namespace
        for subject, cause in (*desired.router.problems, *desired.selection.problems):
            yield "leave out", subject, cause, desired.namespace
