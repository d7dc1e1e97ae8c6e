"""The ``routes`` and ``convert`` commands."""

import argparse
import time
from collections.abc import Iterable, Sequence
from typing import Any

from cliff import lister

from l3_route_agent.cli.routers import CommandError, RouterCommand, printable

_CONVERSION_SECONDS = 30


class Routes(RouterCommand, lister.Lister):
    """List a router's extra routes, with their states and what their nexthops are."""

    def take_action(
        self, parsed_args: argparse.Namespace
    ) -> tuple[Sequence[str], Iterable[Sequence[Any]]]:
        state, router_id = self.locate(parsed_args.router)
        routes = state.records.read(router_id)["routes"]
        if not state.agent_runs():
            print(
                "The agent is stopped; this is what it last knew", file=self.app.stderr
            )
        columns = {
            "Destination": lambda route: route["destination"],
            "Nexthop": lambda route: route["nexthop"],
            "State": lambda route: route["state"],
            "Reason": lambda route: route["reason"],
            "Share": lambda route: route["share"],
            "Router Port": lambda route: route["router_port"],
            "Nexthop Port": lambda route: (route["nexthop_port"] or {}).get("id"),
            "Behind": _behind,
        }
        return list(columns), [
            [cell(route) for cell in columns.values()] for route in routes
        ]


def _behind(route: dict[str, Any]) -> str | None:
    if route["holders"]:
        holders = "; ".join(
            f"{port['id']} ({_port(port)})" for port in route["holders"]
        )
        return f"virtual IP, which these may hold: {holders}"
    behind: str | None = route["behind"]
    return _port(route["nexthop_port"]) if route["nexthop_port"] else behind


def _port(port: dict[str, str]) -> str:
    device = " ".join(filter(None, (port["device_owner"], port["device_id"])))
    where = f"on {port['host']}" if port["host"] else "and unbound"
    return printable(f"{device or 'no device'}, {port['status']} {where}")


class Convert(RouterCommand):
    """Give a taken-over router resilient groups and five-tuple hashing.

    About half of its live ECMP flows move to another nexthop, once.
    """

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        state, router_id = self.locate(parsed_args.router)
        state.records.read(router_id)
        if not state.agent_runs():
            raise CommandError("the agent does the conversion; start it first")
        if router_id in state.paused:
            raise CommandError("the router is paused; resume it first")
        state.to_convert.add(router_id)
        deadline = time.monotonic() + _CONVERSION_SECONDS
        while router_id in state.to_convert:
            if time.monotonic() > deadline:
                # It must not move flows at some later moment that nobody chose.
                state.to_convert.discard(router_id)
                raise CommandError("the agent did not finish in time; see its log")
            time.sleep(0.1)
        print(f"Router {router_id} is converted", file=self.app.stdout)
