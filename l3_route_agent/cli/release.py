"""The ``release`` command."""

import argparse

from oslo_utils import netutils

from l3_route_agent.cli import base
from l3_route_agent.cli.base import (
    ROUTER_HELP,
    CommandError,
    find_router,
    hosted_routers,
)
from l3_route_agent.dataplane import handback
from l3_route_agent.dataplane.namespaces import NamespaceMissing
from l3_route_agent.dataplane.programs import ProgramError
from l3_route_agent.model import names, route_api
from l3_route_agent.model.desired import desire
from l3_route_agent.model.payload import parse_router
from l3_route_agent.model.resources import Resource
from l3_route_agent.model.router import Settings
from l3_route_agent.model.routes import Selection
from l3_route_agent.state import RecordError, State

_FAILURES = (
    handback.Refused,
    CommandError,
    NamespaceMissing,
    ProgramError,
    OSError,
    ValueError,
)


class Release(base.Command):
    """Remove all that is ours from routers that are back on the stock classes."""

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser: argparse.ArgumentParser = super().get_parser(prog_name)
        parser.add_argument(
            "routers", nargs="*", metavar="router", help=f"{ROUTER_HELP} (default: all)"
        )
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> int:
        base.require_root("release enters namespaces")
        self._state = State(self.app.configuration.state_path)
        chosen = [
            find_router(text, self._state) for text in parsed_args.routers
        ] or hosted_routers()
        if not chosen:
            self.say("There is no router on this node")
        released = [self._release(router_id) for router_id in chosen]
        return 0 if all(released) else 1

    def _release(self, router_id: str) -> bool:
        resources: list[Resource] = []

        def ask_wanted() -> Selection:
            # Imported here: the messaging libraries are slow to load.
            from l3_route_agent.cli.server import fetch_router

            router = parse_router(fetch_router(self.app.configuration, router_id))
            resources.extend(router.resources.valid)
            return desire(router, Settings()).selection

        try:
            done = handback.release(
                names.namespace(router_id),
                netutils.is_ipv6_enabled(),
                ask_wanted,
                self._had_resources(router_id),
            )
        except _FAILURES as error:
            self.warn(f"Router {router_id} is not released: {error}")
            return False
        self._state.forget(router_id)
        result = "; ".join(done) or "nothing of ours is left"
        self.say(f"Router {router_id}: {result}")
        for each in resources:
            self.warn(
                f"Router {router_id}: nobody maintains the route {each.id} to "
                f"{each.destination} now. Move it to the router's routes attribute"
            )
        return True

    def _had_resources(self, router_id: str) -> bool | None:
        try:
            payload = self._state.records.read(router_id)["payload"]
        except RecordError:
            return None
        return bool(payload.get(route_api.PAYLOAD_KEY)) if payload else None
