"""The ``check`` command."""

import argparse
import collections
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from l3_route_agent.cli import base, health, kernel, records
from l3_route_agent.cli.base import CommandError, Table
from l3_route_agent.diagnosis.findings import Finding, findings
from l3_route_agent.model import faults, ip, routes
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.faults import Condition
from l3_route_agent.model.kernel import BridgePort
from l3_route_agent.model.parts import Parts
from l3_route_agent.model.router import Settings
from l3_route_agent.plan import ports
from l3_route_agent.state import RECORD_DELAY_SECONDS, State

_DIFFERS, _CANNOT_TELL = 1, 2

# From a router's record to what should hold. None if it should not be here.
PartsOf = Callable[[str, records.Record], Parts | None]


class Check(base.Lister):
    """Show how the kernel and OVS differ from what Neutron last asked for.

    Exits with 0 if they match, 1 if they do not, and 2 if it cannot tell.
    """

    failure_status = _CANNOT_TELL
    below = ("Difference",)

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser: argparse.ArgumentParser = super().get_parser(prog_name)
        parser.add_argument(
            "router", nargs="?", help=f"{base.ROUTER_HELP} (default: all of ours)"
        )
        parser.add_argument(
            "--server",
            action="store_true",
            help="compare with what the server wants now, and not with the last update",
        )
        return parser

    def table(self, parsed_args: argparse.Namespace) -> Table:
        base.require_root("check enters namespaces")
        state = self.state()
        self.warn_if_stale(state)
        is_full = Condition.STATE_FOLDER_FULL in self.conditions
        if is_full and self.agent_is_away and not parsed_args.server:
            raise CommandError("the records may be out of date; use --server")
        chosen, one = sorted(state.records.ids()), None
        only: Sequence[Desired] = ()
        if parsed_args.router is not None:
            chosen = [one := base.find_router(parsed_args.router, state)]
            if not parsed_args.server:
                only = records.parts_of(state.records.read(one)).namespaces
        elif not chosen and base.hosted_routers():
            raise CommandError(
                "the agent has recorded none of this node's routers; see `doctor`"
            )
        elif others := set(base.hosted_routers()).difference(chosen):
            self.warn(f"Not ours, and not checked: {', '.join(sorted(others))}")
        self._rows = kernel.bridge_rows(self.app.configuration, only)
        self._checked: dict[str, tuple[Parts, records.Record]] = {}
        if parsed_args.server:
            found = self._compare_with_server(state, chosen, one)
        else:
            found = self._compare_all(state, chosen, lambda _, r: records.parts_of(r))
        if any(found.values()):
            self.exit_status = _DIFFERS
        elif not self.exit_status:
            self._sum_up("the server" if parsed_args.server else "the last updates")
        self._warn_if_degraded(state)
        table = [(router, *each) for router, some in found.items() for each in some]
        return ("Router", "Object", "Difference"), table

    def _compare_with_server(
        self, state: State, chosen: list[str], one: str | None
    ) -> dict[str, list[Finding]]:
        # Imported here: the messaging libraries are slow to load.
        from l3_route_agent.cli import server, wanted

        conf = self.app.configuration
        with server.connected(conf) as connection:
            payloads = connection.routers(one)

            def parts_of(router_id: str, record: records.Record) -> Parts | None:
                # The first comparison used this one up, so a second asks again.
                payload = payloads.pop(router_id, None) or connection.routers(
                    router_id
                ).get(router_id)
                settings = Settings.from_json(record["settings"])
                source = wanted.Wanted(connection, conf.agent.extensions, settings)
                return source.parts_of(payload) if payload else None

            absent = sorted(payloads.keys() - {*base.hosted_routers(), *chosen})
            found = self._compare_all(state, chosen, parts_of)
        missing = Finding("router", "is missing: the server has it on this node")
        return found | {each: [missing] for each in absent}

    def _compare_all(
        self, state: State, chosen: list[str], parts_of: PartsOf
    ) -> dict[str, list[Finding]]:
        stamps = {each: state.records.stamp(each) for each in chosen}
        found = {each: self._compare(each, state, parts_of) for each in chosen}
        if any(found.values()) and not self.agent_is_away:
            # A change that the agent has just made is in the kernel before its record.
            time.sleep(2 * RECORD_DELAY_SECONDS)
            state.consult_agent()
            for each in filter(found.get, chosen):
                if (
                    state.records.stamp(each) != stamps[each]
                    or each in state.records.unwritten
                ):
                    found[each] = self._compare(each, state, parts_of)
        return found

    def _compare(
        self, router_id: str, state: State, parts_of: PartsOf
    ) -> list[Finding]:
        try:
            record = state.records.read(router_id)
            if (parts := parts_of(router_id, record)) is None:
                return [
                    Finding(
                        "router",
                        "should not be there: the server does not have it here",
                    )
                ]
            self._checked[router_id] = parts, record
            return list(_check(parts, record, self._rows))
        except Exception as error:
            self.warn(f"Cannot check router {router_id}: {error}")
            self.exit_status = _CANNOT_TELL
            return []

    def _sum_up(self, source: str) -> None:
        counts = collections.Counter[str](router=len(self._checked))
        for parts, _ in self._checked.values():
            own = [each.router for each in parts.namespaces if not each.is_shared]
            counts["port"] += sum(len(each.ports) for each in own)
            counts["floating IP"] += sum(len(each.floating_addresses) for each in own)
            counts["extra route"] += len(parts.router.routes) + len(
                parts.router.resources.valid
            )
        listed = ", ".join(base.count(number, noun) for noun, number in counts.items())
        self.warn(f"The kernel and OVS match {source}: {listed}")

    def _warn_if_degraded(self, state: State) -> None:
        for router_id, (_, record) in self._checked.items():
            if health.health_of(state, record, self.agent_is_away) != faults.UNKNOWN:
                for fault in records.faults_of(record)[:1]:
                    label = base.label_of(router_id, record)
                    self.warn(f"Router {label}: {fault.reason}; see `health`")


def _check(
    parts: Parts, record: records.Record, rows: Mapping[str, BridgePort]
) -> Iterator[Finding]:
    first, *others = parts.namespaces
    if record["refused_update"]:
        yield Finding("last update", f"was refused: {record['refused_update']}")
    yield from _check_namespace(first, rows, record)
    for desired in others:
        for subject, finding in _check_namespace(desired, rows, record):
            yield Finding(f"{desired.namespace}: {subject}", finding)


def _check_namespace(
    desired: Desired, rows: Mapping[str, BridgePort], record: records.Record
) -> Iterator[Finding]:
    observed = kernel.observe(desired)
    yield from findings(desired, observed, rows, records.memory_of(record, desired))
    if observed:
        working = ports.wired_devices(observed, rows) | ports.lost_devices(
            desired, observed, rows
        )
        for port in desired.router.ports:
            if port.enabled and port.device not in working:
                yield Finding(f"port {port.device}", "is not wired: see the L2 agent")
            elif fault := faults.vlan_fault(faults.row_of(port.device, rows)):
                yield Finding(f"port {port.device}", fault)
    for subject, cause in desired.router.problems:
        yield Finding(subject, f"is not installed: {cause}")
    for (prefix, nexthop), (state, reason) in desired.selection.verdicts.items():
        if state is routes.State.REFUSED:
            yield Finding(
                f"route {prefix} via {ip.show(nexthop)}", f"is refused: {reason}"
            )
