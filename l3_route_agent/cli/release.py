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

_FAILURES = (handback.Refused, NamespaceMissing, ProgramError, OSError, ValueError)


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
        try:
            removed = handback.release(
                names.namespace(router_id), netutils.is_ipv6_enabled()
            )
        except _FAILURES as error:
            print(f"Router {router_id} is not released: {error}", file=self.app.stderr)
            return False
        result = (
            f"removed {', '.join(removed)}" if removed else "nothing of ours is left"
        )
        print(f"Router {router_id}: {result}", file=self.app.stdout)
        return True
