"""The commands of the ``auto_floating_ips`` plugin."""

from typing import Any

from osc_lib.command import command

from l3_route_client import base, display
from l3_route_client.base import Arguments, Parser

_SETTING = "auto_floating_network_id"
_LISTED = {
    "Port": "id",
    "Server": "device_id",
    "Floating IP": "floating_ip_address",
    "Status": "status",
    "Reason": "status_reason",
}


class _NetworkCommand(base.Command):
    def add_arguments(self, parser: Parser) -> None:
        parser.add_argument("network", metavar="<network>", help="Name or ID")


class SetNetwork(_NetworkCommand):
    """Give each VM on a network a floating IP"""

    def add_arguments(self, parser: Parser) -> None:
        super().add_arguments(parser)
        parser.add_argument(
            "--floating-network",
            required=True,
            metavar="<network>",
            help="The external network to take them from (name or ID)",
        )

    def take_action(self, arguments: Arguments) -> None:
        self.api.networks.update(
            self.api.id_of("network", arguments.network),
            {_SETTING: self.api.id_of("network", arguments.floating_network)},
        )


class UnsetNetwork(_NetworkCommand):
    """Stop giving floating IPs to a network's VMs"""

    def add_arguments(self, parser: Parser) -> None:
        super().add_arguments(parser)
        parser.add_argument(
            "--release",
            action="store_true",
            help="Also release those that its VMs have now",
        )

    def take_action(self, arguments: Arguments) -> None:
        network_id = self.api.id_of("network", arguments.network)
        self.api.networks.update(network_id, {_SETTING: None})
        if arguments.release:
            entries = self.api.auto_floating_ips
            assigned = {"network_id": network_id, "status": "ASSIGNED"}
            for entry in list(entries.search(assigned)):
                entries.update(entry["id"], {"enabled": False})


class ShowNetwork(_NetworkCommand, command.ShowOne):
    """Show where a network's automatic floating IPs come from"""

    def take_action(self, arguments: Arguments) -> Any:
        self.api.require("auto_floating_ips")
        network = self.api.networks.show(self.api.id_of("network", arguments.network))
        return display.details(
            {name: network[name] for name in ("id", "name", _SETTING)}
        )


class List(base.Command, command.Lister):
    """List VM ports with their automatic floating IPs, or why they have none"""

    def add_arguments(self, parser: Parser) -> None:
        for kind in ("network", "port"):
            parser.add_argument(
                f"--{kind}", metavar=f"<{kind}>", help=f"Only this {kind} (name or ID)"
            )
        parser.add_argument("--server", metavar="<server-id>", help="Only this VM")
        parser.add_argument(
            "--status",
            type=str.upper,
            choices=("ASSIGNED", "PENDING", "REPLACED", "DISABLED"),
            help="Only ports with this status",
        )

    def take_action(self, arguments: Arguments) -> Any:
        filters = {"device_id": arguments.server, "status": arguments.status}
        for name, kind in (("network_id", "network"), ("id", "port")):
            if (given := vars(arguments)[kind]) is not None:
                filters[name] = self.api.id_of(kind, given)
        return list(_LISTED), [
            [display.cell(entry, name) for name in _LISTED.values()]
            for entry in self.api.auto_floating_ips.search(filters)
        ]


class Set(base.Command):
    """Turn a VM port's automatic floating IP on or off"""

    def add_arguments(self, parser: Parser) -> None:
        parser.add_argument("port", metavar="<port>", help="Name or ID")
        state = parser.add_mutually_exclusive_group(required=True)
        state.add_argument("--enable", action="store_true", help="Give it one")
        state.add_argument("--disable", action="store_true", help="Release its address")

    def take_action(self, arguments: Arguments) -> None:
        port_id = self.api.id_of("port", arguments.port)
        self.api.auto_floating_ips.update(port_id, {"enabled": arguments.enable})
