"""``openstack router find``. It needs no plugin on the server."""

import ipaddress
from collections.abc import Iterator
from typing import Any, NamedTuple

from osc_lib import exceptions
from osc_lib.command import command

from l3_route_client import base, display
from l3_route_client.base import Arguments, Parser

_INTERFACES = [
    "network:router_interface",
    "network:router_interface_distributed",
    "network:ha_router_replicated_interface",
]
_OWN_ROLES = dict.fromkeys(_INTERFACES, "interface") | {
    "network:router_gateway": "gateway",
    "network:router_centralized_snat": "SNAT port",
}
_BRIEF = "Role", "Router", "Port", "Active Node"
_COLUMNS = *_BRIEF, "Router ID", "Port ID", "Project"


class _Found(NamedTuple):
    role: str
    router_id: str | None
    port: Any
    project_id: str | None
    # A distributed router serves it on its VM's host.
    is_local: bool = False


class Find(base.Command, command.Lister):
    """Name the router, port and active node of an address (for admins)"""

    def add_arguments(self, parser: Parser) -> None:
        parser.add_argument(
            "address",
            metavar="<address>",
            help="A floating, fixed, gateway or nexthop address",
        )
        parser.add_argument(
            "--long", action="store_true", help="Show ids and projects too"
        )

    def take_action(self, arguments: Arguments) -> Any:
        try:
            address = str(ipaddress.ip_address(arguments.address.strip()))
        except ValueError as error:
            raise exceptions.CommandError(f"{error}.") from None
        ports = list(self.api.network.ports(fixed_ips=f"ip_address={address}"))
        found = [
            *self._floating(address),
            *self._fixed(address, ports),
            *self._nexthops(address, ports),
        ]
        if not found:
            raise exceptions.CommandError(
                f"No floating IP, port or route has {address}."
            )
        is_brief = arguments.formatter == "table" and not (
            arguments.long or arguments.columns
        )
        columns = _BRIEF if is_brief else _COLUMNS
        return columns, [self._row(each)[: len(columns)] for each in found]

    def _floating(self, address: str) -> Iterator[_Found]:
        network = self.api.network
        for each in network.ips(floating_ip_address=address) if "." in address else ():
            port = network.find_port(each.port_id) if each.port_id else None
            yield _Found(
                "floating IP", each.router_id, port, each.project_id, is_local=True
            )

    def _fixed(self, address: str, ports: list[Any]) -> Iterator[_Found]:
        for port in ports:
            if role := _OWN_ROLES.get(port.device_owner):
                yield _Found(role, port.device_id, port, port.project_id)
            elif port.device_owner != "network:floatingip":
                has_floating_ip = any(self.api.network.ips(port_id=port.id))
                for router_id in self._routers_of(port, address) or [None]:
                    yield _Found(
                        "fixed IP", router_id, port, port.project_id, has_floating_ip
                    )

    def _routers_of(self, port: Any, address: str) -> list[Any]:
        subnet_id = next(
            f["subnet_id"] for f in port.fixed_ips if f["ip_address"] == address
        )
        beside = self.api.network.ports(
            fixed_ips=f"subnet_id={subnet_id}", device_owner=_INTERFACES
        )
        return [each.device_id for each in beside]

    def _nexthops(self, address: str, ports: list[Any]) -> Iterator[_Found]:
        # The API cannot filter routers by their routes.
        router_ids = {
            router.id
            for router in self.api.network.routers(fields=["id", "routes"])
            if any(each["nexthop"] == address for each in router.routes or ())
        }
        if self.api.has("router_routes"):
            routes = self.api.routes.search(
                {"fields": ["id", "router_id", "resolved_nexthop"]}
            )
            router_ids.update(
                r["router_id"] for r in routes if r["resolved_nexthop"] == address
            )
        for router_id in sorted(router_ids):
            own = {
                each.network_id for each in self.api.network.ports(device_id=router_id)
            }
            port = next((each for each in ports if each.network_id in own), None)
            yield _Found("nexthop", router_id, port, None)

    def _row(self, found: _Found) -> tuple[Any, ...]:
        role, router_id, port, project_id, is_local = found
        router = self.api.network.find_router(router_id) if router_id else None
        return (
            role,
            _label(router),
            _label(port),
            display.FreeText(
                self._node(router, port if is_local else None) if router else ""
            ),
            router.id if router else "",
            port.id if port else "",
            project_id or (router.project_id if router else ""),
        )

    def _node(self, router: Any, local_port: Any) -> str:
        if (
            router.is_distributed
            and local_port
            and (host := local_port.binding_host_id)
        ):
            agents = self.api.network.agents(host=host, agent_type="L3 agent")
            if any(
                a.configuration.get("agent_mode") in ("dvr", "dvr_snat") for a in agents
            ):
                return str(host)
        hosting = self.api.network.routers_hosting_l3_agents(router)
        return ", ".join(
            each.host + " (agent down)" * (not each.is_alive)
            for each in hosting
            if each.ha_state == "active" or not router.is_ha
        )


def _label(item: Any) -> Any:
    """Names repeat, so the start of the id follows."""
    if item is None:
        return ""
    return display.FreeText(
        f"{item.name} ({item.id[:8]})" if item.name else item.id[:8]
    )
