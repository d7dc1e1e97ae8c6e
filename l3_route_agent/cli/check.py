"""The ``check`` command."""

import argparse
import time
from collections.abc import Iterator, Mapping, Sequence

from l3_route_agent.cli import base, kernel, records
from l3_route_agent.cli.base import CommandError, Table
from l3_route_agent.diagnosis.findings import Finding, findings
from l3_route_agent.model import ip, routes
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.kernel import BridgePort
from l3_route_agent.plan import ports
from l3_route_agent.state import RECORD_DELAY_SECONDS, State

_DIFFERS, _CANNOT_TELL = 1, 2


class Check(base.Lister):
    """Show how the kernel and OVS differ from what Neutron last asked for.

    Exits with 0 if they match, 1 if they do not, and 2 if it cannot tell.
    """

    failure_status = _CANNOT_TELL

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser: argparse.ArgumentParser = super().get_parser(prog_name)
        parser.add_argument(
            "router", nargs="?", help=f"{base.ROUTER_HELP} (default: all of ours)"
        )
        return parser

    def table(self, parsed_args: argparse.Namespace) -> Table:
        base.require_root("check enters namespaces")
        state = self.state()
        self.warn_if_stale(state)
        chosen = sorted(state.records.ids())
        only: Sequence[Desired] = ()
        if parsed_args.router is not None:
            chosen = [base.find_router(parsed_args.router, state)]
            only = records.parts_of(state.records.read(chosen[0])).namespaces
        elif not chosen and base.hosted_routers():
            raise CommandError(
                "the agent has recorded none of this node's routers; see `doctor`"
            )
        elif others := set(base.hosted_routers()).difference(chosen):
            self.warn(f"Not ours, and not checked: {', '.join(sorted(others))}")
        rows = kernel.bridge_rows(self.app.configuration, only)
        stamps = {each: state.records.stamp(each) for each in chosen}
        found = {each: self._compare(each, state, rows) for each in chosen}
        if any(found.values()) and state.agent_runs():
            # A change that the agent has just made is in the kernel before its record.
            time.sleep(2 * RECORD_DELAY_SECONDS)
            for each in chosen:
                if found[each] and state.records.stamp(each) != stamps[each]:
                    found[each] = self._compare(each, state, rows)
        if any(found.values()):
            self.exit_status = _DIFFERS
        table = [(router, *each) for router, some in found.items() for each in some]
        return ("Router", "Object", "Difference"), table

    def _compare(
        self, router_id: str, state: State, rows: Mapping[str, BridgePort]
    ) -> list[Finding]:
        try:
            return list(_check(state.records.read(router_id), rows))
        except Exception as error:
            self.warn(f"Cannot check router {router_id}: {error}")
            self.exit_status = _CANNOT_TELL
            return []


def _check(record: records.Record, rows: Mapping[str, BridgePort]) -> Iterator[Finding]:
    first, *others = records.parts_of(record).namespaces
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
    for subject, cause in desired.router.problems:
        yield Finding(subject, f"is not installed: {cause}")
    for (prefix, nexthop), (state, reason) in desired.selection.verdicts.items():
        if state is routes.State.REFUSED:
            yield Finding(
                f"route {prefix} via {ip.show(nexthop)}", f"is refused: {reason}"
            )
