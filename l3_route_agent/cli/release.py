"""The ``release`` command."""

import argparse
import os

from cliff import command
from oslo_utils import netutils

from l3_route_agent.cli.routers import (
    ROUTER_HELP,
    CommandError,
    find_router,
    hosted_routers,
)
from l3_route_agent.dataplane import handback
from l3_route_agent.dataplane.namespaces import NamespaceMissing
from l3_route_agent.dataplane.programs import ProgramError
from l3_route_agent.model import names
from l3_route_agent.model.desired import desire
from l3_route_agent.model.ip import Prefix
from l3_route_agent.model.kernel import Route
from l3_route_agent.model.payload import parse_router
from l3_route_agent.model.router import Settings

_FAILURES = (
    handback.Refused,
    CommandError,
    NamespaceMissing,
    ProgramError,
    OSError,
    ValueError,
)


class Release(command.Command):
    """Remove all that is ours from routers that are back on the stock classes."""

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser: argparse.ArgumentParser = super().get_parser(prog_name)
        parser.add_argument(
            "routers", nargs="*", metavar="router", help=f"{ROUTER_HELP} (default: all)"
        )
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> int:
        if os.geteuid() != 0:
            raise CommandError("release enters namespaces; run it as root")
        hosted = hosted_routers()
        chosen = [find_router(text, hosted) for text in parsed_args.routers] or hosted
        if not chosen:
            print("There is no router on this node", file=self.app.stdout)
        released = [self._release(router_id) for router_id in chosen]
        return 0 if all(released) else 1

    def _release(self, router_id: str) -> bool:
        def ask_wanted() -> dict[Prefix, Route]:
            # Imported here: the messaging libraries are slow to load.
            from l3_route_agent.cli.server import fetch_router

            payload = fetch_router(self.app.read_configuration(), router_id)
            return desire(parse_router(payload), Settings()).selection.routes

        try:
            namespace = names.namespace(router_id)
            done = handback.release(namespace, netutils.is_ipv6_enabled(), ask_wanted)
        except _FAILURES as error:
            print(f"Router {router_id} is not released: {error}", file=self.app.stderr)
            return False
        result = "; ".join(done) or "nothing of ours is left"
        print(f"Router {router_id}: {result}", file=self.app.stdout)
        return True
