"""The ``trace`` command."""

import argparse
import contextlib
import errno
import socket
from collections.abc import Iterator, Mapping

from l3_route_agent.cli import base, kernel, records
from l3_route_agent.cli.base import CommandError, Table
from l3_route_agent.cli.directory import Directory
from l3_route_agent.dataplane import lookups, namespaces, neighbours, nftables, programs
from l3_route_agent.diagnosis import journey, roles
from l3_route_agent.diagnosis.firewall import Firewall
from l3_route_agent.diagnosis.steps import Dropped, Step
from l3_route_agent.diagnosis.trace import Tracer
from l3_route_agent.diagnosis.updates import at_most
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.forwards import PROTOCOLS
from l3_route_agent.model.kernel import BridgePort, Neighbour, Packet, Way
from l3_route_agent.model.payload import parse_router
from l3_route_agent.state import State

_UNSEEN = (
    "connections that are already tracked, IPsec, OVS flows, security groups, and what "
    "the hosts themselves do"
)
_EXIT_STATUSES = {"passes": 0, "dropped": 1, "uncertain": 2}


class _Namespace:
    """Answers a tracer's questions."""

    def __init__(self, name: str, directory: Directory) -> None:
        self._name, self._directory = name, directory
        self._saved: dict[int, Firewall] = {}

    def look_up(self, packet: Packet, ingress: str | None) -> Way:
        with namespaces.entered(self._name):
            return lookups.look_up(packet, ingress)

    def neighbours(
        self, device: str, sources: Mapping[bytes, bytes | None]
    ) -> Mapping[bytes, Neighbour]:
        with self._asking(device):
            return neighbours.find(device, sources)

    def rival(self, device: str, source: bytes, address: bytes) -> bytes | None:
        with self._asking(device):
            return neighbours.rival(device, source, address)

    def firewall(self, version: int) -> Firewall:
        if version not in self._saved:
            with namespaces.entered(self._name):
                program = "iptables-save" if version == 4 else "ip6tables-save"
                self._saved[version] = Firewall(programs.run(program))
        return self._saved[version]

    def other_tables(self) -> list[str]:
        with namespaces.entered(self._name):
            return nftables.others_that_drop()

    def describe(self, network_id: str | None, address: bytes) -> str:
        port = self._directory.port(network_id, address)
        return f"port {records.port_name(port)}, {port['status']}" if port else ""

    @contextlib.contextmanager
    def _asking(self, device: str) -> Iterator[None]:
        try:
            with namespaces.entered(self._name):
                yield
        except OSError as error:
            if error.errno != errno.EADDRNOTAVAIL:
                raise
            raise Dropped(f"the router's own address on {device} is missing") from None


def tracer_for(
    desired: Desired, rows: Mapping[str, BridgePort], directory: Directory
) -> Tracer:
    observed = kernel.observe(desired)
    if observed is None:
        raise CommandError(
            f"{desired.namespace} is missing; see `list` and the agent's log"
        )
    return Tracer(desired, observed, rows, _Namespace(desired.namespace, directory))


class Trace(base.Lister):
    """Follow a new connection's first packet through a router, and then its reply.

    It asks the kernel, and the next hosts by ARP or ND. Exits with 1 if either packet
    is dropped, and 2 if it cannot tell.
    """

    failure_status = 2
    brief = "Step", "Result"

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser = super().get_parser(prog_name)
        parser.add_argument(
            "router",
            nargs="?",
            help=f"{base.ROUTER_HELP} (default: as the addresses tell)",
        )
        parser.add_argument("source", help="the address that the packet arrives with")
        parser.add_argument("destination", help="the address that it is sent to")
        parser.add_argument(
            "--proto", type=str.lower, choices=sorted(PROTOCOLS), default="tcp"
        )
        for option, default in (("--port", 80), ("--source-port", 40000)):
            parser.add_argument(
                option,
                type=base.port_number,
                default=default,
                help="default: %(default)s",
            )
        # Or an option between the router and the addresses would leave one over.
        parser.parse_args = parser.parse_intermixed_args  # type: ignore[method-assign]
        return parser

    def table(self, parsed_args: argparse.Namespace) -> Table:
        packet, state = _packet(parsed_args), self.state()
        if is_named := parsed_args.router is not None:
            router_id = base.find_router(parsed_args.router, state)
        else:
            router_id = self._router_for(packet, state)
        record = state.records.read(router_id)
        self.warn_if_stale(state, record)
        parts = records.parts_of(record).namespaces
        rows = kernel.bridge_rows(self.app.configuration, parts)
        directory = Directory(state, self.warn)
        trace = journey.follow([tracer_for(p, rows, directory) for p in parts], packet)
        verdict, why = "passes", ""
        if trace.dropped and not trace.is_unsound:
            verdict, why = "dropped", trace.dropped
        elif trace.doubts:
            verdict, why = "uncertain", trace.doubts[0]
        self.exit_status = _EXIT_STATUSES[verdict]
        steps = [
            *[Step("router", base.label_of(router_id, record))] * (not is_named),
            *trace.steps,
            Step("not looked at", _UNSEEN),
            Step("verdict", verdict + f": {why}" * bool(why)),
        ]
        return ("Step", "Result", "Verdict"), [(*each, verdict) for each in steps]

    def _router_for(self, packet: Packet, state: State) -> str:
        known = dict(self.each_record(state))
        routers = {i: parse_router(record["payload"]) for i, record in known.items()}
        match roles.entered_by(packet, routers):
            case []:
                raise CommandError(
                    "no router on this node has either address; name one, or ask "
                    "`openstack router find`"
                )
            case [router_id]:
                return router_id
            case several:
                labels = (base.label_of(each, known[each]) for each in several)
                listed = ", ".join(at_most(5, labels, len(several)))
                raise CommandError(
                    f"the addresses fit several routers; name one of {listed}"
                )


def _packet(arguments: argparse.Namespace) -> Packet:
    source, destination = map(
        base.parse_address, (arguments.source, arguments.destination)
    )
    if len(source) != len(destination):
        raise CommandError("the source and the destination must be of one IP version")
    if arguments.proto == "icmp":
        protocol = socket.IPPROTO_ICMP if len(source) == 4 else socket.IPPROTO_ICMPV6
        return Packet(source, destination, protocol)
    protocol = PROTOCOLS[arguments.proto]
    return Packet(source, destination, protocol, arguments.source_port, arguments.port)
