"""The ``pause`` and ``resume`` commands."""

import argparse

from l3_route_agent.cli.routers import RouterCommand


class Pause(RouterCommand):
    """Stop repairing drift in a router. Updates from the server still apply."""

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        state, router_id = self.locate(parsed_args.router)
        state.paused.add(router_id)
        print(f"Repair is paused for router {router_id}", file=self.app.stdout)


class Resume(RouterCommand):
    """Repair drift in a paused router again."""

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        state, router_id = self.locate(parsed_args.router)
        state.paused.discard(router_id)
        print(f"Repair is on for router {router_id}", file=self.app.stdout)
