"""The ``trace`` command."""

import argparse
import socket
from collections.abc import Mapping

from l3_route_agent.cli import base, kernel, records
from l3_route_agent.cli.base import CommandError, Table
from l3_route_agent.dataplane import lookups, namespaces
from l3_route_agent.diagnosis import journey
from l3_route_agent.diagnosis.trace import Step, Tracer
from l3_route_agent.model import ip
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.forwards import PROTOCOLS
from l3_route_agent.model.kernel import BridgePort, Packet, Way
from l3_route_agent.model.routes import State

_UNSEEN = (
    "other extensions' iptables rules (firewall, VPN), connections "
    "that are already tracked, security groups, OVS flows, whether the next host is "
    "there, and the reply's way back"
)


def _address(text: str) -> bytes:
    try:
        return ip.parse_address(text.strip())
    except ValueError as error:
        raise CommandError(f"{text!r} {error}; give one such as 10.0.0.5") from None


def _port(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 65536:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 1 to 65535")
    return int(text)


def tracer_for(
    desired: Desired, record: records.Record, rows: Mapping[str, BridgePort]
) -> Tracer:
    observed = kernel.observe(desired)
    if observed is None:
        raise CommandError(
            f"{desired.namespace} is missing; see `list` and the agent's log"
        )

    def look_up(packet: Packet, ingress: str | None) -> Way:
        with namespaces.entered(desired.namespace):
            return lookups.look_up(packet, ingress)

    notes: dict[bytes, tuple[bool, str]] = {}
    for route in record["routes"]:
        if route["device"]:
            port_id = records.nexthop_port_id(route)
            what = f"port {port_id}: " * bool(port_id) + str(records.behind(route))
            address = ip.parse_address(route["nexthop"])
            dead = (
                route["state"] == State.NEXTHOP_DOWN or notes.get(address, (False,))[0]
            )
            notes[address] = dead, what
    return Tracer(desired, observed, rows, look_up, notes)


class Trace(base.RouterCommand, base.Lister):
    """Follow a new connection's first packet through a router, by asking the kernel.

    Exits with 1 if the packet is dropped, and 2 if it cannot tell.
    """

    failure_status = 2

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser = super().get_parser(prog_name)
        parser.add_argument("source", help="the address that the packet arrives with")
        parser.add_argument("destination", help="the address that it is sent to")
        parser.add_argument(
            "--proto", type=str.lower, choices=sorted(PROTOCOLS), default="tcp"
        )
        parser.add_argument("--port", type=_port, default=80, help="default: 80")
        parser.add_argument(
            "--source-port",
            type=_port,
            default=40000,
            help="default: 40000",
        )
        return parser

    def table(self, parsed_args: argparse.Namespace) -> Table:
        packet = _packet(parsed_args)
        state, router_id = self.locate(parsed_args.router)
        record = state.records.read(router_id)
        self.warn_if_stale(state, record)
        parts = records.parts_of(record).namespaces
        rows = kernel.bridge_rows(self.app.configuration, parts)
        trace = journey.follow(
            [tracer_for(each, record, rows) for each in parts], packet
        )
        self.exit_status = (
            self.failure_status if trace.uncertain else int(trace.dropped)
        )
        return ("Step", "Result"), [*trace.steps, Step("not looked at", _UNSEEN)]


def _packet(arguments: argparse.Namespace) -> Packet:
    source, destination = _address(arguments.source), _address(arguments.destination)
    if len(source) != len(destination):
        raise CommandError("the source and the destination must be of one IP version")
    if arguments.proto == "icmp":
        protocol = socket.IPPROTO_ICMP if len(source) == 4 else socket.IPPROTO_ICMPV6
        return Packet(source, destination, protocol)
    protocol = PROTOCOLS[arguments.proto]
    return Packet(source, destination, protocol, arguments.source_port, arguments.port)
