"""The ``find`` command."""

import argparse
from typing import Any

from l3_route_agent.cli import base, records
from l3_route_agent.cli.base import Table
from l3_route_agent.cli.directory import Directory
from l3_route_agent.diagnosis import roles
from l3_route_agent.model import ip
from l3_route_agent.model.payload import parse_router, project_of


class Find(base.Lister):
    """Name the router, project, port and role of an address on this node.

    Exits with 1 if no router here has it, and 2 if it cannot tell.
    """

    failure_status = 2
    brief = "Role", "Router", "Port", "Detail", "HA Role", "Project"
    below = "Detail", "Project"

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser = super().get_parser(prog_name)
        parser.add_argument(
            "address", help="a floating, fixed, gateway or nexthop address"
        )
        return parser

    def table(self, parsed_args: argparse.Namespace) -> Table:
        address, state = base.parse_address(parsed_args.address), self.state()
        self.warn_if_stale(state)
        found = [
            (router_id, record, role, role.key)
            for router_id, record in self.each_record(state)
            for role in roles.roles_of(address, parse_router(record["payload"]))
        ]
        directory = Directory(state, self.warn)
        directory.load(key for *_, key in found)
        rows, unused = list[Any](), list[Any]()
        for router_id, record, role, key in found:
            port = directory.port(*key)
            is_routers = role.via and any(
                a == role.address for a, _ in role.via.fixed_ips
            )
            port_id = role.via.id if role.via and is_routers else port and port["id"]
            name = (
                role.via.device
                if role.via and is_routers
                else port and records.port_name(port)
            )
            is_idle = directory.works and not (port or role.detail)
            (unused if is_idle else rows).append(
                (
                    *(
                        role.name,
                        base.label_of(router_id, record),
                        router_id,
                        name,
                        port_id,
                    ),
                    "on its subnet, but no port has it"
                    if is_idle
                    else role.detail or None,
                    record["role"],
                    project_of(port) or project_of(record["payload"]),
                )
            )
        if not found:
            self.exit_status = 1
            self.warn(
                f"No router of ours on this node has {ip.show(address)}; "
                "`openstack router find` looks everywhere"
            )
        header = (
            "Role",
            "Router",
            "Router ID",
            "Port",
            "Port ID",
            "Detail",
            "HA Role",
            "Project",
        )
        # Many tenants have the same subnet, and few of them that address.
        return header, rows or unused
