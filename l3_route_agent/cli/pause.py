"""The ``pause`` and ``resume`` commands."""

import argparse
import os

from cliff import command

from l3_route_agent.cli.routers import (
    ROUTER_HELP,
    CommandError,
    find_router,
    hosted_routers,
)
from l3_route_agent.pauses import Pauses


class _PauseCommand(command.Command):
    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser: argparse.ArgumentParser = super().get_parser(prog_name)
        parser.add_argument("router", help=ROUTER_HELP)
        return parser

    def locate(self, text: str) -> tuple[Pauses, str]:
        pauses = Pauses(self.app.read_configuration().state_path)
        try:
            # A paused router may have lost its namespace.
            paused = os.listdir(pauses.folder)
        except FileNotFoundError:
            raise CommandError(
                f"{pauses.folder} does not exist. Give the agent's files with "
                "--config-file, and check that it has run with the extension"
            ) from None
        except PermissionError:
            raise CommandError("run this as root, or as the agent's user") from None
        return pauses, find_router(text, hosted_routers() + paused)


class Pause(_PauseCommand):
    """Stop repairing drift in a router. Updates from the server still apply."""

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        pauses, router_id = self.locate(parsed_args.router)
        pauses.add(router_id)
        print(f"Repair is paused for router {router_id}", file=self.app.stdout)


class Resume(_PauseCommand):
    """Repair drift in a paused router again."""

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        pauses, router_id = self.locate(parsed_args.router)
        pauses.discard(router_id)
        print(f"Repair is on for router {router_id}", file=self.app.stdout)
