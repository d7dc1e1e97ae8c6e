"""The ``release`` command."""

import argparse
import functools
import shlex
import time
from collections.abc import Callable, Sequence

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
from l3_route_agent.model import gateway_api, ip, names, route_api
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.parts import Parts, desire_parts
from l3_route_agent.model.router import Router, Settings
from l3_route_agent.plan.handback import HasGateways, HasResources, NotYet, Refused
from l3_route_agent.state import RecordError, State

_RETRY_SECONDS = 0.5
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
        base.add_wait_option(parser, "the stock classes to take the routers over")
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> int:
        base.require_root("release enters namespaces")
        self._state = State(self.app.configuration.state_path)
        chosen = [
            find_router(text, self._state) for text in parsed_args.routers
        ] or hosted_routers()
        if not chosen:
            self.say("There is no router on this node")
        self._deadline = time.monotonic() + parsed_args.wait
        released = [self._release(router_id) for router_id in chosen]
        return 0 if all(released) else 1

    def _release(self, router_id: str) -> bool:
        conf = self.app.configuration

        @functools.cache
        def fetch() -> Parts:
            # Imported here: the messaging libraries are slow to load.
            from l3_route_agent.cli.server import fetch_router

            settings = Settings(host=conf.host, agent_mode=conf.agent_mode)
            return desire_parts(fetch_router(conf, router_id), settings)

        def ask_server(namespace: str) -> Desired | None:
            parts = fetch().namespaces
            return next((d for d in parts if d.namespace == namespace), None)

        first, snat = names.own_namespaces(router_id)
        # Only the snat namespace can refuse for keepalived's sake.
        own = (snat, first) if namespaces.identity(snat) else (first,)
        done = []
        try:
            for name in own:
                done += self._release_namespace(
                    name, functools.partial(ask_server, name)
                )
        except _FAILURES as error:
            self.warn(f"Router {router_id} is not released: {error}")
            if isinstance(error, HasResources):
                self._advise(fetch().router, own, must_delete=True)
            if isinstance(error, HasGateways):
                self._advise_on_gateways(fetch().router)
            return False
        self._state.forget(router_id)
        result = "; ".join(done) or "nothing of ours is left"
        self.say(f"Router {router_id}: {result}")
        if fetch.cache_info().currsize:
            router = fetch().router
            for each in router.resources.valid:
                self.warn(
                    f"Router {router_id}: nobody maintains the route {each.id} to "
                    f"{each.destination} now"
                )
            self._advise(router, own, must_delete=False)
        return True

    def _release_namespace(
        self, name: str, ask_server: Callable[[], Desired | None]
    ) -> list[str]:
        had_resources = self._had_resources(names.router_id(name))
        while True:
            try:
                return handback.release(
                    name, netutils.is_ipv6_enabled(), ask_server, had_resources
                )
            except NotYet as error:
                if time.monotonic() >= self._deadline:
                    raise NotYet(f"{error}; --wait waits for that") from None
                time.sleep(_RETRY_SECONDS)

    def _advise(self, router: Router, own: Sequence[str], must_delete: bool) -> None:
        in_use = {r for name in own for r in handback.read_routes_in_use(name, router)}
        kept = {each.destination for each in (*in_use, *router.routes)}
        for prefix in sorted(
            {each.destination for each in router.resources.valid} - kept
        ):
            self.warn(
                f"Router {router.id}: no nexthop for {prefix} is in use on this node"
            )
        if in_use := in_use.difference(router.routes):
            routes = (
                f"--route=destination={prefix},gateway={ip.show(nexthop)}"
                for prefix, nexthop in sorted(in_use)
            )
            self.warn("To keep the nexthops that are in use, and no backup, run:")
            self.warn(
                shlex.join(["openstack", "router", "add", "route", *routes, router.id])
            )
        if must_delete:
            ids = (each.id for each in router.resources.valid)
            self.warn("Before you release it again, run:")
            self.warn(f"openstack router static route delete {shlex.join(ids)}")

    def _advise_on_gateways(self, router: Router) -> None:
        self.warn("Move the floating IPs and routes of the others, and then run:")
        for port in router.other_gateways:
            words = ["openstack", "router", "remove", "gateway", router.id]
            words.append(port.network_id or "")
            words += (
                f"--fixed-ip=ip-address={ip.show(a)}" for a, _ in port.fixed_ips[:1]
            )
            self.warn(shlex.join(words))

    def _had_resources(self, router_id: str) -> bool | None:
        try:
            payload = self._state.records.read(router_id)["payload"]
        except RecordError:
            return None
        keys = route_api.PAYLOAD_KEY, gateway_api.PORTS_KEY
        return any(map(payload.get, keys)) if payload else None
