"""The commands of the ``deferred_floating_ips`` plugin."""

from typing import Any

from osc_lib.command import command

from l3_route_client import base, display
from l3_route_client.api import Item
from l3_route_client.base import Arguments, Parser

_SUSPEND = {"suspend_floating_ips": True}


class Create(base.Command, command.ShowOne):
    """Create a router together with its interfaces: all, or none"""

    def add_arguments(self, parser: Parser) -> None:
        parser.add_argument("name", metavar="<name>", help="The new router's name")
        for kind in ("subnet", "port"):
            parser.add_argument(
                f"--{kind}",
                action="append",
                default=[],
                metavar=f"<{kind}>",
                help=f"A {kind} to attach (name or ID; repeat for more)",
            )
        parser.add_argument(
            "--external-gateway",
            metavar="<network>",
            help="The external network (name or ID)",
        )
        parser.add_argument("--description", metavar="<text>", help="A note for people")
        for kind in ("ha", "distributed"):
            parser.add_argument(
                f"--{kind}",
                action="store_const",
                const=True,
                help=f"Make it {kind.replace('ha', 'highly available')}",
            )

    def take_action(self, arguments: Arguments) -> Any:
        given = vars(arguments)
        values: Item = {
            name: given[name]
            for name in ("name", "description", "ha", "distributed")
            if given[name] is not None
        }
        values["interfaces"] = [
            {f"{kind}_id": self.api.id_of(kind, each)}
            for kind in ("subnet", "port")
            for each in given[kind]
        ]
        if arguments.external_gateway is not None:
            network_id = self.api.id_of("network", arguments.external_gateway)
            values["external_gateway_info"] = {"network_id": network_id}
        return display.details(self.api.routers.create(values))


class Disconnect(base.Command):
    """Remove a router's interface or gateway, and make its floating IPs wait"""

    def add_arguments(self, parser: Parser) -> None:
        parser.add_argument("router", metavar="<router>", help="Name or ID")
        what = parser.add_mutually_exclusive_group(required=True)
        what.add_argument("--subnet", metavar="<subnet>", help="Name or ID")
        what.add_argument("--port", metavar="<port>", help="Name or ID; it is deleted")
        what.add_argument(
            "--external-gateway", action="store_true", help="The router's gateway"
        )

    def take_action(self, arguments: Arguments) -> None:
        router_id = self.api.id_of("router", arguments.router)
        if arguments.external_gateway:
            self.api.routers.update(
                router_id, {"external_gateway_info": {}, **_SUSPEND}
            )
            return
        kind = "port" if arguments.subnet is None else "subnet"
        interface = {f"{kind}_id": self.api.id_of(kind, vars(arguments)[kind])}
        self.api.routers.act(router_id, "remove_router_interface", interface | _SUSPEND)
