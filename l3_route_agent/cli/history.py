"""The ``history`` command."""

import argparse

from l3_route_agent.cli import base
from l3_route_agent.cli.base import CommandError, Table


class History(base.RouterCommand, base.Lister):
    """List what has changed in a router, and why. The latest comes last."""

    below = ("Requests",)

    def table(self, parsed_args: argparse.Namespace) -> Table:
        state = self.state()
        kept = dict.fromkeys(state.history_ids(), "")
        router_id = base.find_router(parsed_args.router, state, kept)
        if router_id not in kept:
            raise CommandError(
                f"router {router_id} has no history: it has not been ours"
            )
        self.warn_if_stale(state)
        journal = state.history(router_id)
        keys = "time", "event", "detail", "requests"
        rows = [[entry[key] for key in keys] for entry in journal.read()]
        if journal.damaged:
            self.warn(f"{base.count(journal.damaged, 'damaged line')} left out")
        return [key.title() for key in keys], rows
