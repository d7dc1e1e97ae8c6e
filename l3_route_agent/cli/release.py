"""The ``release`` command."""

import argparse
import functools

from oslo_utils import netutils

from l3_route_agent.cli import base
from l3_route_agent.cli.base import (
    ROUTER_HELP,
    CommandError,
    find_router,
    hosted_routers,
)
from l3_route_agent.dataplane import handback, namespaces
from l3_route_agent.dataplane.namespaces import NamespaceMissing
from l3_route_agent.dataplane.programs import ProgramError
from l3_route_agent.model import names, route_api
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.parts import desire_parts
from l3_route_agent.model.resources import Resource
from l3_route_agent.model.router import Settings
from l3_route_agent.plan.handback import Refused
from l3_route_agent.state import RecordError, State

_FAILURES = (
    Refused,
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
        conf = self.app.configuration

        @functools.cache
        def ask_server() -> dict[str, Desired]:
            # Imported here: the messaging libraries are slow to load.
            from l3_route_agent.cli.server import fetch_router

            settings = Settings(host=conf.host, agent_mode=conf.agent_mode)
            router, parts = desire_parts(fetch_router(conf, router_id), settings)
            resources.extend(router.resources.valid)
            return {each.namespace: each for each in parts}

        first, snat = names.own_namespaces(router_id)
        done = []
        try:
            # Only the snat namespace can refuse for keepalived's sake.
            for name in (snat, first) if namespaces.identity(snat) else (first,):
                done += handback.release(
                    name,
                    netutils.is_ipv6_enabled(),
                    functools.partial(lambda name: ask_server().get(name), name),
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
