"""The ``top`` command."""

import argparse
import collections
import contextlib
import dataclasses
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from l3_route_agent.cli import base, directory, records
from l3_route_agent.cli.base import CommandError, Table
from l3_route_agent.dataplane import conntrack, counters, namespaces, netlink, sampling
from l3_route_agent.model import ip, names, reach
from l3_route_agent.model.payload import parse_router, project_of

_MEASURES = "Connections", "Sent Mbit/s", "Received Mbit/s"
# Each dump walks the table that all namespaces share.
_ROUTERS_FOR_VMS = 10
_SAMPLES_PER_SECOND = 2000
_LONGEST_SECONDS = 60


@dataclasses.dataclass
class _Load:
    """As the VMs see it. All but the connections are for a second."""

    connections: int = 0
    sent: float = 0
    received: float = 0
    packets: float = 0

    def add(self, other: "_Load") -> None:
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)

    @property
    def traffic(self) -> float:
        return self.sent + self.received

    def cells(self) -> tuple[int, float, float]:
        return (
            self.connections,
            round(self.sent * 8e-6, 2),
            round(self.received * 8e-6, 2),
        )


class Top(base.Lister):
    """Show connections and traffic by router, project or VM, the busiest first."""

    brief: Sequence[str] = "Router", "Port", "Address", *_MEASURES

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser = super().get_parser(prog_name)
        parser.add_argument(
            "router", nargs="?", help=f"{base.ROUTER_HELP} (default: all)"
        )
        parser.add_argument(
            "--by", choices=("router", "project", "vm"), default="router"
        )
        parser.add_argument(
            "--order", choices=("connections", "traffic"), default="connections"
        )
        parser.add_argument("--limit", type=int, default=20, help="rows (default: 20)")
        parser.add_argument(
            "--seconds",
            type=base.seconds,
            default=1,
            help="how long to measure (default: 1)",
        )
        return parser

    def table(self, parsed_args: argparse.Namespace) -> Table:
        base.require_root("top enters namespaces")
        if not (0 < parsed_args.seconds <= _LONGEST_SECONDS and parsed_args.limit > 0):
            raise CommandError(
                f"--limit must be above 0, and --seconds too, up to {_LONGEST_SECONDS}"
            )
        self._arguments, state = parsed_args, self.state()
        self.warn_if_stale(state)
        if parsed_args.router is None:
            known = dict(self.each_record(state))
        else:
            router_id = base.find_router(parsed_args.router, state)
            known = {router_id: state.records.read(router_id)}
        loads = _measure(known, parsed_args.seconds)
        if parsed_args.by == "vm":
            return self._by_vm(known, loads, directory.Directory(state, self.warn))
        totals = collections.defaultdict[tuple[str, ...], _Load](_Load)
        for namespace, load in loads.items():
            record = known[router_id := names.router_id(namespace)]
            key: tuple[str, ...] = (project_of(record["payload"]),)
            if parsed_args.by == "router":
                key = base.label_of(router_id, record), router_id, *key
            totals[key].add(load)
        header = ["Router", "Router ID"] * (parsed_args.by == "router") + ["Project"]
        if parsed_args.by == "project":
            self.brief = "Project", *_MEASURES
        return [*header, *_MEASURES], [
            (*k, *totals[k].cells()) for k in self._first(totals)
        ]

    def _first(self, loads: Mapping[Any, _Load]) -> list[Any]:
        def rank(key: Any) -> tuple[float, float]:
            return getattr(loads[key], self._arguments.order), loads[key].traffic

        return sorted(loads, key=rank, reverse=True)[: self._arguments.limit]

    def _by_vm(
        self,
        known: Mapping[str, records.Record],
        loads: dict[str, _Load],
        ports: directory.Directory,
    ) -> Table:
        busiest = self._first(loads)[:_ROUTERS_FOR_VMS]
        if len(loads) > len(busiest):
            self.warn(
                f"Only the {len(busiest)} busiest routers are covered; name any other"
            )
        routers = {
            each: parse_router(known[each]["payload"])
            for each in map(names.router_id, busiest)
        }
        seconds, vms = (
            self._arguments.seconds,
            collections.defaultdict[Any, _Load](_Load),
        )
        rates = {
            n: max(1, int(loads[n].packets / _SAMPLES_PER_SECOND)) for n in busiest
        }
        for (namespace, address, is_sent), size in sampling.sample(
            rates, seconds
        ).items():
            load = (
                _Load(sent=size / seconds)
                if is_sent
                else _Load(received=size / seconds)
            )
            if not ip.is_multicast(address) and not ip.is_link_local_v6(address):
                vms[namespace, address].add(load)
        for namespace in busiest:
            router = routers[names.router_id(namespace)]
            for address, count in _ends(namespace).items():
                if reach.is_inside(router, address) or (namespace, address) in vms:
                    vms[namespace, address].connections += count
        totals = collections.defaultdict[Any, _Load](_Load)
        for (namespace, address), load in vms.items():
            # A distributed router's packets may cross both of its namespaces here.
            total = totals[names.router_id(namespace), address]
            vars(total).update(
                {n: max(v, getattr(total, n)) for n, v in vars(load).items()}
            )
        first = self._first(totals)
        keys = {each: directory.key_within(routers[each[0]], each[1]) for each in first}
        ports.load(keys.values())
        rows = []
        for router_id, address in first:
            port, record = ports.port(*keys[router_id, address]), known[router_id]
            rows.append(
                (
                    *(base.label_of(router_id, record), router_id),
                    *(
                        port and records.port_name(port),
                        port and port["id"],
                        ip.show(address),
                    ),
                    project_of(port) or project_of(record["payload"]),
                    *totals[router_id, address].cells(),
                )
            )
        return (
            "Router",
            "Router ID",
            "Port",
            "Port ID",
            "Address",
            "Project",
            *_MEASURES,
        ), rows


def _measure(router_ids: Iterable[str], seconds: float) -> dict[str, _Load]:
    """By namespace."""
    own = [name for each in router_ids for name in names.own_namespaces(each)]
    before = _read(own)
    time.sleep(seconds)
    loads = {}
    for namespace, (ended, after) in _read(before).items():
        began, earlier = before[namespace]
        load = loads[namespace] = _Load(after.connections)
        for device in filter(names.is_inner, after.devices.keys() & earlier.devices):
            pairs = zip(after.devices[device], earlier.devices[device], strict=True)
            rates = [max(0, new - old) / (ended - began) for new, old in pairs]
            load.add(_Load(0, rates[2], rates[3], rates[0] + rates[1]))
    return loads


def _read(wanted: Iterable[str]) -> dict[str, tuple[float, counters.Counters]]:
    found = {}
    for each in wanted:
        with contextlib.suppress(namespaces.NamespaceMissing), namespaces.entered(each):
            found[each] = time.monotonic(), counters.read(per_floating_ip=False)
    return found


def _ends(namespace: str) -> collections.Counter[bytes]:
    """How many connections each address is the real caller or callee of."""
    with namespaces.entered(namespace), netlink.Netlink(netlink.NETFILTER) as table:
        return collections.Counter(
            end.address
            for each in conntrack.read_all(table)
            for end in (each.source, each.new_destination)
        )
