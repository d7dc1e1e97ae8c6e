"""Why a router that is programmed carries no traffic, and whose business that is."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from enum import StrEnum
from typing import NamedTuple

from l3_route_agent.model import names
from l3_route_agent.model.kernel import BridgePort
from l3_route_agent.model.route_states import RouteState
from l3_route_agent.model.router import Port
from l3_route_agent.model.routes import State

OK, DEGRADED, UNKNOWN = "ok", "degraded", "unknown"
OPERATOR, TENANT = "operator", "tenant"
_MOST_ALIKE = 20


class Cause(StrEnum):
    """In the order in which one may explain the next."""

    PORT_LOST = "port_lost"
    PORT_UNWIRED = "port_unwired"
    WRONG_VLAN = "wrong_vlan"
    ADDRESS_CLAIMED = "address_claimed"
    UPSTREAM_SILENT = "upstream_silent"
    GATEWAY_DISABLED = "gateway_disabled"
    CONNECTION_CAP = "connection_cap"
    TABLE_FULL = "table_full"
    NO_LIVE_NEXTHOP = "no_live_nexthop"
    VM_SILENT = "vm_silent"
    ROUTE_PENDING = "route_pending"


class Condition(StrEnum):
    """These concern the whole node, and are the operator's."""

    AGENT_STOPPED = "agent_stopped"
    AGENT_UNRESPONSIVE = "agent_unresponsive"
    BROKER_LOST = "broker_lost"
    SERVER_SILENT = "server_silent"
    CONNTRACK_FULL = "conntrack_full"
    NEIGHBOURS_FULL = "neighbours_full"
    STATE_FOLDER_FULL = "state_folder_full"


class Fault(NamedTuple):
    cause: Cause
    owner: str
    reason: str

    @property
    def degrades(self) -> bool:
        """Otherwise the router works, and something behind it does not."""
        return self.cause not in (Cause.VM_SILENT, Cause.ROUTE_PENDING)


def health_of(faults: Iterable[Fault]) -> str:
    return DEGRADED if any(each.degrades for each in faults) else OK


def in_order(faults: Iterable[Fault]) -> list[Fault]:
    """The operator's come first."""
    causes = list(Cause)
    return sorted(
        set(faults), key=lambda f: (f.owner != OPERATOR, causes.index(f.cause), f)
    )


def abridged(faults: Iterable[Fault]) -> list[Fault]:
    """For faults that are in order. A router may have thousands of one cause."""
    kept = []
    for (owner, cause), group in itertools.groupby(
        faults, lambda f: (f.owner, f.cause)
    ):
        alike = list(group)
        kept += alike[:_MOST_ALIKE]
        if more := len(alike[_MOST_ALIKE:]):
            kept.append(Fault(cause, owner, f"{more:,} more of the cause {cause}"))
    return kept


def row_of(device: str, rows: Mapping[str, BridgePort]) -> BridgePort | None:
    return rows.get(device) or rows.get(names.veth_peer(device))


def vlan_fault(row: BridgePort | None) -> str | None:
    if row and row.wired and row.wrong_tags:
        return "is on VLAN {}, and its network on {}".format(*row.wrong_tags)
    return None


def port_fault(
    port: Port, is_lost: bool, rows: Mapping[str, BridgePort]
) -> Fault | None:
    row, subject = row_of(port.device, rows), f"the port {port.device}"
    if not port.enabled:
        return Fault(
            Cause.GATEWAY_DISABLED, TENANT, f"{subject} is disabled in Neutron"
        )
    if is_lost or row is None:
        return Fault(Cause.PORT_LOST, OPERATOR, f"{subject} is missing or down")
    if not (row.wired or port.is_bindable):
        return Fault(
            Cause.PORT_UNWIRED, TENANT, f"{subject} has a vnic_type that OVS lacks"
        )
    if not row.wired:
        return Fault(Cause.PORT_UNWIRED, OPERATOR, f"{subject} is not wired")
    if fault := vlan_fault(row):
        return Fault(Cause.WRONG_VLAN, OPERATOR, f"{subject} {fault}")
    return None


def route_faults(states: Iterable[RouteState]) -> Iterator[Fault]:
    """The tenant's, even for a nexthop outside, or any tenant could page someone."""
    dead: dict[str, list[str]] = {}
    served = set()
    for each in states:
        if each.finding.state is State.NEXTHOP_DOWN:
            dead.setdefault(each.destination, []).append(each.nexthop)
        elif each.finding.state is State.PENDING and not each.finding.leg:
            reason = (
                f"the route to {each.destination} is pending: {each.finding.reason}"
            )
            yield Fault(Cause.ROUTE_PENDING, TENANT, reason)
        elif each.finding.state in (State.ACTIVE, State.STANDBY):
            served.add(each.destination)
    for prefix in dead.keys() - served:
        nexthops = ", ".join(sorted(set(dead[prefix])))
        reason = f"no nexthop for {prefix} answers: {nexthops}"
        yield Fault(Cause.NO_LIVE_NEXTHOP, TENANT, reason)
