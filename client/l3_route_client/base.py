"""What the commands share. A command's docstring is its help."""

import argparse

from osc_lib.command import command

from l3_route_client.api import Api

Parser = argparse.ArgumentParser
Arguments = argparse.Namespace


class Command(command.Command):
    @property
    def api(self) -> Api:
        api: Api = self.app.client_manager.router_routes
        return api

    def get_parser(self, prog_name: str) -> Parser:
        parser: Parser = super().get_parser(prog_name)
        self.add_arguments(parser)
        return parser

    def add_arguments(self, parser: Parser) -> None:
        raise NotImplementedError
