"""The ``health`` command, and what other commands say of health."""

import argparse
import time
from collections.abc import Iterator

from l3_route_agent.cli import base, records
from l3_route_agent.cli.base import Table
from l3_route_agent.model import faults
from l3_route_agent.model.faults import OPERATOR, Cause, Condition
from l3_route_agent.model.payload import project_of
from l3_route_agent.model.status import Sync
from l3_route_agent.state import State

PAUSED, FAILING, UNREACHED = "paused", "failing", "unreached"
# After this long, a pause counts as forgotten.
_PAUSE_SECONDS = 3600
REMEDIES: dict[str, str] = {
    Cause.PORT_LOST: "It is restored once the server answers, unless it is paused.",
    Cause.PORT_UNWIRED: "See the L2 agent's log, and the port's binding_vif_type.",
    Cause.WRONG_VLAN: "Set the port's tag in OVS back, or restart the L2 agent.",
    Cause.ADDRESS_CLAIMED: "Find that MAC on the network, and take the address off it.",
    Cause.UPSTREAM_SILENT: "Check the upstream router, and the VLAN and uplink to it.",
    Cause.GATEWAY_DISABLED: "Enable the port.",
    Cause.CONNECTION_CAP: "`top --by vm` shows whose they are.",
    Cause.TABLE_FULL: "`top --by vm` shows whose they are.",
    Cause.NO_LIVE_NEXTHOP: "`routes` shows what is behind each nexthop.",
    Cause.VM_SILENT: "Start the VM, or mend its network.",
    Cause.ROUTE_PENDING: "Attach the nexthop's subnet, or enable its port.",
    Condition.AGENT_STOPPED: "Start it. Routers forward, but get no update or repair.",
    Condition.AGENT_UNRESPONSIVE: "Restart it. It is frozen, or of an earlier release.",
    Condition.BROKER_LOST: "Mend the broker, or the way to it. A full sync follows.",
    Condition.SERVER_SILENT: "Check neutron-server's RPC workers, and the broker.",
    Condition.CONNTRACK_FULL: "See `top`. Raise net.netfilter.nf_conntrack_max.",
    Condition.NEIGHBOURS_FULL: "Raise the host's sysctl neigh.default.gc_thresh3.",
    Condition.STATE_FOLDER_FULL: "Free some space. Routers are not affected.",
    FAILING: "Mend the cause. A step is retried, and a refused update is not.",
    UNREACHED: "Wait for `ready`.",
    PAUSED: "`resume` it.",
}


def health_of(state: State, record: records.Record, agent_is_away: bool) -> str:
    if agent_is_away or record["run"] != state.read_progress()["run"]:
        return faults.UNKNOWN
    return faults.health_of(records.faults_of(record))


def pause_of(state: State, router_id: str) -> tuple[str, bool] | None:
    """Its wording, and whether it counts as forgotten."""
    if (since := state.paused.added_at(router_id)) is None:
        return None
    seconds = max(0, time.time() - since)
    hours, minutes = divmod(int(seconds) // 60, 60)
    age = f"{hours} h " * bool(hours) + f"{minutes} min"
    return f"repair has been paused for {age}", seconds > _PAUSE_SECONDS


class Health(base.Lister):
    """List what keeps traffic from flowing, or the agent from working, with remedies.

    Exits with 1 if any of it is the operator's to mend, and 2 if it cannot tell.
    """

    failure_status = 2
    brief = "Router", "Owner", "Cause", "Reason", "Remedy"
    below = "Reason", "Remedy"

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser = super().get_parser(prog_name)
        parser.add_argument(
            "router", nargs="?", help=f"{base.ROUTER_HELP} (default: all)"
        )
        return parser

    def table(self, parsed_args: argparse.Namespace) -> Table:
        state, chosen = self.state(), None
        if parsed_args.router is not None:
            chosen = base.find_router(parsed_args.router, state)
        known = (
            [(chosen, state.records.read(chosen))]
            if chosen
            else list(self.each_record(state))
        )
        rows = [
            ("this node", None, None, OPERATOR, *each)
            for each in self.conditions.items()
        ]
        self.exit_status = int(bool(rows))
        found = [
            (
                base.label_of(router_id, record),
                router_id,
                project_of(record["payload"]),
                *each,
            )
            for router_id, record in known
            for each in self._of_router(state, router_id, record)
        ]
        found.sort(key=lambda row: row[3] != OPERATOR)
        if not (rows or found):
            self.warn(
                f"All is well with the node, and {base.count(len(known), 'router')}"
            )
        header = "Router", "Router ID", "Project", "Owner", "Cause", "Reason", "Remedy"
        return header, [(*row, REMEDIES[row[4]]) for row in (*rows, *found)]

    def _of_router(
        self, state: State, router_id: str, record: records.Record
    ) -> Iterator[tuple[str, str, str]]:
        if health_of(state, record, self.agent_is_away) != faults.UNKNOWN:
            for cause, owner, reason in records.faults_of(record):
                self.exit_status |= owner == OPERATOR
                yield owner, cause.value, reason
        elif not self.agent_is_away:
            self.exit_status = 1
            yield OPERATOR, UNREACHED, "the agent has not reached it since it started"
        if record["sync"] == Sync.FAILING:
            self.exit_status = 1
            yield OPERATOR, FAILING, str(record["last_error"])
        if pause := pause_of(state, router_id):
            self.exit_status |= pause[1]
            yield OPERATOR, PAUSED, pause[0]
