"""``openstack router static route``: create, list, show, set and delete."""

import argparse
from typing import Any

from openstack import exceptions as sdk_exceptions
from osc_lib import exceptions
from osc_lib.cli import identity
from osc_lib.command import command

from l3_route_client import base, display, waiting
from l3_route_client.api import Item
from l3_route_client.base import Arguments, Parser

_STATUSES = (
    "ACTIVE",
    "STANDBY",
    "SHADOWED",
    "PENDING",
    "NEXTHOP_DOWN",
    "REFUSED",
    "DISABLED",
)
_SENT_AS_GIVEN = (
    *("destination", "nexthop", "distance", "weight", "name", "description"),
    *("admin_state_up", "preempt", "health_check"),
)
_CHECK_FORM = "type=icmp|tcp[,port=<port>][,address=<ip-address>]"


class _RouteCommand(base.Command):
    def add_arguments(self, parser: Parser) -> None:
        parser.add_argument("route", metavar="<route>", help="Name or ID")

    def attributes(self, arguments: Arguments) -> Item:
        """Those given, by the API's names, and with ids in place of names."""
        given = {
            name: value for name, value in vars(arguments).items() if value is not None
        }
        values = {name: given[name] for name in _SENT_AS_GIVEN if name in given}
        if given.get("no_health_check"):
            values["health_check"] = None
        if "router" in given:
            values["router_id"] = self.api.id_of("router", given["router"])
        if "nexthop_port" in given:
            values["nexthop_port_id"] = self.api.id_of("port", given["nexthop_port"])
        return values

    def awaited(self, route: Item, arguments: Arguments) -> Item:
        if not arguments.wait:
            return route
        return waiting.until_settled(self.api.routes, route, arguments.wait_timeout)


def _health_check(text: str) -> Item:
    """The server judges the values."""
    pairs = [each.strip().partition("=") for each in text.split(",")]
    check: Item = {name: value for name, _, value in pairs}
    if not all(sign for _, sign, _ in pairs) or len(check) < len(pairs):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form {_CHECK_FORM}")
    if check.get("port", "").isdecimal():
        check["port"] = int(check["port"])
    return check


def _add_switch(parser: Parser, name: str, *options: tuple[str, str]) -> None:
    """The first option sets it, and the second clears it."""
    group = parser.add_mutually_exclusive_group()
    for (option, text), value in zip(options, (True, False), strict=True):
        group.add_argument(
            option, dest=name, action="store_const", const=value, help=text
        )


def _add_settings(parser: Parser, needs_nexthop: bool) -> None:
    nexthop = parser.add_mutually_exclusive_group(required=needs_nexthop)
    nexthop.add_argument("--nexthop", metavar="<ip-address>", help="A fixed nexthop")
    nexthop.add_argument(
        "--nexthop-port",
        metavar="<port>",
        help="The port whose address is the nexthop, now and later (name or ID)",
    )
    parser.add_argument(
        "--distance",
        type=int,
        metavar="<1-255>",
        help="Of a prefix's usable routes, the lowest wins (a new route has 1)",
    )
    parser.add_argument(
        "--weight",
        type=int,
        metavar="<1-255>",
        help="Its share among routes of equal distance (a new route has 1)",
    )
    check = parser.add_mutually_exclusive_group()
    check.add_argument(
        "--health-check",
        type=_health_check,
        metavar=_CHECK_FORM,
        help="Use it only while the nexthop, or an address behind that, answers this",
    )
    check.add_argument(
        "--no-health-check",
        action="store_true",
        help="Use it while the nexthop answers ARP or neighbour discovery (default)",
    )
    _add_switch(
        parser,
        "admin_state_up",
        ("--enable", "Let it take new connections (default)"),
        ("--disable", "Give it no new connection, and let running ones finish"),
    )
    _add_switch(
        parser,
        "preempt",
        ("--preempt", "Take new connections back from a backup (default)"),
        ("--no-preempt", "Leave them to a backup for as long as that works"),
    )
    parser.add_argument("--name", metavar="<name>", help="It need not be unique")
    parser.add_argument("--description", metavar="<text>", help="A note for people")
    parser.add_argument(
        "--wait",
        action="store_true",
        help="Wait until the route is ACTIVE, STANDBY, SHADOWED or DISABLED",
    )
    parser.add_argument(
        "--wait-timeout",
        type=int,
        default=120,
        metavar="<seconds>",
        help="When --wait gives up (default: %(default)s)",
    )


class Create(_RouteCommand, command.ShowOne):
    """Create a static route on a router"""

    def add_arguments(self, parser: Parser) -> None:
        parser.add_argument("router", metavar="<router>", help="Name or ID")
        parser.add_argument(
            "--destination",
            required=True,
            metavar="<prefix>",
            help="The prefix to route, such as 10.200.0.0/16",
        )
        _add_settings(parser, needs_nexthop=True)

    def take_action(self, arguments: Arguments) -> Any:
        route = self.api.routes.create(self.attributes(arguments))
        return display.details(self.awaited(route, arguments))


class List(_RouteCommand, command.Lister):
    """List static routes"""

    def add_arguments(self, parser: Parser) -> None:
        for option, metavar, what in (
            ("--name", "<name>", "with this name"),
            ("--router", "<router>", "of this router (name or ID)"),
            ("--destination", "<prefix>", "to exactly this prefix"),
            ("--nexthop", "<ip-address>", "that now go through this address"),
            ("--nexthop-port", "<port>", "that follow this port (name or ID)"),
            ("--project", "<project>", "of this project (name or ID)"),
        ):
            parser.add_argument(option, metavar=metavar, help=f"Only routes {what}")
        parser.add_argument(
            "--project-domain",
            metavar="<project-domain>",
            help="The project's domain (name or ID), if its name is not unique",
        )
        parser.add_argument(
            "--status",
            type=str.upper,
            choices=_STATUSES,
            help="Only routes with this status",
        )
        parser.add_argument("--long", action="store_true", help="Show more columns")

    def take_action(self, arguments: Arguments) -> Any:
        filters = self.attributes(arguments)
        filters["resolved_nexthop"] = filters.pop("nexthop", None)
        filters["status"] = arguments.status
        if arguments.project is not None:
            filters["project_id"] = identity.find_project(
                self.app.client_manager.sdk_connection,
                arguments.project,
                arguments.project_domain,
            ).id
        filters["sort_key"] = ["router_id", "destination", "distance"]
        filters["sort_dir"] = ["asc"] * len(filters["sort_key"])
        columns = display.LISTED_AT_LENGTH if arguments.long else display.LISTED
        return list(columns), [
            [display.cell(route, name) for name in columns.values()]
            for route in self.api.routes.search(filters)
        ]


class Show(_RouteCommand, command.ShowOne):
    """Show a static route"""

    def take_action(self, arguments: Arguments) -> Any:
        return display.details(self.api.routes.show(self.api.route_id(arguments.route)))


class Set(_RouteCommand):
    """Change a static route"""

    def add_arguments(self, parser: Parser) -> None:
        super().add_arguments(parser)
        _add_settings(parser, needs_nexthop=False)

    def take_action(self, arguments: Arguments) -> None:
        route_id = self.api.route_id(arguments.route)
        if changes := self.attributes(arguments):
            route = self.api.routes.update(route_id, changes)
        else:
            route = self.api.routes.show(route_id)
        self.awaited(route, arguments)


class Delete(_RouteCommand):
    """Delete static routes"""

    def add_arguments(self, parser: Parser) -> None:
        parser.add_argument("routes", metavar="<route>", nargs="+", help="Name or ID")

    def take_action(self, arguments: Arguments) -> None:
        failures = 0
        for route in arguments.routes:
            try:
                self.api.routes.delete(self.api.route_id(route))
            except (sdk_exceptions.HttpException, exceptions.CommandError) as error:
                self.log.error("Could not delete %r: %s", route, error)
                failures += 1
        if failures:
            raise exceptions.CommandError(
                f"{failures} of {len(arguments.routes)} routes were not deleted."
            )
