"""The ``plan`` command."""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from l3_route_agent import options
from l3_route_agent.cli import base
from l3_route_agent.cli.base import CommandError, Table
from l3_route_agent.model import checks, ip, nat
from l3_route_agent.model.candidates import route_legs, tiers_of, weights_of
from l3_route_agent.model.checks import Check
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.parts import desire_parts
from l3_route_agent.model.payload import PayloadError


class Plan(base.Lister):
    """Show what a sync_routers payload would program. It needs no root, server or OVS.

    Exits with 1 if a payload would be refused.
    """

    brief = "Router", "Kind", "Object"

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser: argparse.ArgumentParser = super().get_parser(prog_name)
        parser.add_argument(
            "file", help="JSON: one router, or a list; - is standard input"
        )
        return parser

    def table(self, parsed_args: argparse.Namespace) -> Table:
        settings = options.read_settings(self.app.configuration, True, True)
        rows = []
        for number, payload in enumerate(_read(parsed_args.file), 1):
            try:
                router, parts = desire_parts(payload, settings)
                _require_sync_payload(payload)
            except PayloadError as error:
                self.warn(f"Router {number} of the file is refused: {error}")
                self.exit_status = 1
            else:
                rows += [
                    (router.id, *row, each.namespace)
                    for each in parts
                    for row in _objects(each)
                ]
        return ("Router", "Kind", "Object", "Namespace"), rows


def _read(name: str) -> list[Any]:
    try:
        found = json.loads(
            sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
        )
    except OSError as error:
        raise CommandError(f"cannot read {name}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise CommandError(
            f"{name} is not JSON ({error}); give one router, or a list"
        ) from None
    return found if isinstance(found, list) else [found]


def _require_sync_payload(payload: dict[str, Any]) -> None:
    if payload.get("external_gateway_info") and not payload.get("gw_port"):
        raise PayloadError(
            "it lacks gw_port: give a sync_routers payload, not the API's"
        )


def _objects(desired: Desired) -> Iterator[tuple[str, str]]:
    for port in desired.router.ports:
        mtu = f" mtu {port.mtu}" if port.mtu else ""
        yield "port", f"{port.device} {port.mac.hex(':')}{mtu}"
    for name, value in desired.sysctls.items():
        yield "sysctl", f"net/{name} = {value}"
    policy = desired.policy
    for each in (
        *desired.addresses,
        *desired.aliases,
        *sorted(desired.selection.routes.values()),
        *policy.routes,
        *(
            route
            for table in policy.tables.values()
            for route in sorted(table.routes.values())
        ),
        *policy.rules,
    ):
        kind, _, text = str(each).partition(" ")
        yield kind, text
    for (device, address), mac in policy.neighbours.items():
        yield "neighbour", f"{ip.show(address)} on {device} at {mac.hex(':')}"
    for limit in desired.limits or ():
        yield "limit", f"{str(limit).removeprefix('limit of ')}: {limit.terms}"
    for virtual in desired.virtual or ():
        yield from (("keepalived", str(each)) for each in virtual)
    for prefix, candidates in sorted(desired.selection.ecmp.items()):
        for tier in tiers_of(candidates)[1:]:
            legs = route_legs(weights_of(tier))
            backup = desired.selection.routes[prefix]._replace(legs=legs)
            yield "backup", str(backup).partition(" ")[2]
    for prefix, disabled in sorted(desired.selection.disabled.items()):
        for target in disabled:
            yield "disabled", f"{prefix} via {ip.show(target.nexthop)}"
    for target in sorted(t for t in desired.selection.targets if isinstance(t, Check)):
        yield "check", checks.describe(target)
    for name, elements in desired.elements.items():
        for key in sorted(elements):
            mapped = "" if elements[key] is None else f" : {nat.show(elements[key])}"
            yield "nftables", f"{name} {nat.show(key)}{mapped}"
    for subject, cause in (*desired.router.problems, *desired.selection.problems):
        yield "left out", f"{subject}: {cause}"
