"""The commands that print what the agent has recorded."""

import argparse
import time
from collections.abc import Iterator, Sequence
from typing import Any

from cliff import columns, show

from l3_route_agent.cli import base, health, records
from l3_route_agent.cli.base import Table
from l3_route_agent.diagnosis.updates import at_most
from l3_route_agent.model import faults, forwards, gateway_api, ip, route_api
from l3_route_agent.model.faults import Condition
from l3_route_agent.model.limits import limit_of
from l3_route_agent.model.parts import kind_of
from l3_route_agent.model.payload import by_key, floating_ip_subject, project_of
from l3_route_agent.model.router import BandwidthRule, Forward, Port, Router
from l3_route_agent.model.status import Sync
from l3_route_agent.state import RecordError, State

_REASONS_IN_LIST = 3


def _sync(state: State, router_id: str, record: records.Record) -> str:
    if router_id in state.paused:
        return "paused"
    reached = record["run"] == state.read_progress()["run"]
    return str(record["sync"] if reached else Sync.WAITING)


def _health(
    command: base.Command, state: State, router_id: str, record: records.Record
) -> dict[str, Any]:
    verdict = health.health_of(state, record, command.agent_is_away)
    found = [] if verdict == faults.UNKNOWN else records.faults_of(record)
    reasons = [f"{each.owner}: {each.reason}" for each in found]
    causes = [each.cause.value for each in found]
    if pause := health.pause_of(state, router_id):
        reasons.append(f"{faults.OPERATOR}: {pause[0]}")
        causes.append(health.PAUSED)
    return {
        "Health": verdict,
        "Reasons": base.printable(reasons),
        "Causes": list(dict.fromkeys(causes)),
    }


class List(base.Lister):
    """List the routers on this node."""

    brief = "ID", "Name", "Role", "State", "Health", "Reason"
    below = "Last Error", "Reason"

    def table(self, parsed_args: argparse.Namespace) -> Table:
        state = self.state()
        self.warn_if_stale(state)
        recorded = state.records.ids()
        if drained := list(filter(state.drained_at, recorded)):
            what = "This node is" if state.is_node_drained else None
            what = what or f"Of this node's routers, {len(drained):,} are"
            self.warn(f"{what} drained; `undrain` ends that")
        header = (
            "ID",
            "Name",
            "Kind",
            "Role",
            "State",
            "Ports",
            "Floating IPs",
            "Routes",
            "Updated",
            "Seconds",
            "Last Error",
            "Health",
            "Reason",
            "Causes",
            "Project",
            "Node",
        )
        rows = []
        for router_id in sorted({*base.hosted_routers(), *recorded}):
            row: dict[str, Any] = {"State": "not ours"}
            if router_id in recorded:
                row = self._row(state, router_id)
            row["Node"] = list(map(str, self.conditions))
            rows.append([router_id, *map(row.get, header[1:])])
        return header, rows

    def _row(self, state: State, router_id: str) -> dict[str, Any]:
        try:
            record = state.records.read(router_id)
        except RecordError as error:
            unknown = dict.fromkeys(("State", "Health"), faults.UNKNOWN)
            return unknown | dict.fromkeys(("Last Error", "Reason"), str(error))
        payload, found = (
            record["payload"] or {},
            _health(self, state, router_id, record),
        )
        reasons = found["Reasons"]
        if record["sync"] == Sync.FAILING:
            reasons = [record["last_error"], *reasons]
        return found | {
            "Reason": "; ".join(at_most(_REASONS_IN_LIST, reasons, len(reasons)))
            or None,
            "Project": project_of(payload),
            "Name": base.name_of(record),
            "Kind": kind_of(payload).value if payload else None,
            "Role": record["role"],
            "State": _sync(state, router_id, record),
            "Ports": len(payload.get("_interfaces") or ())
            + len(gateway_api.ports_of(payload)),
            "Floating IPs": len(payload.get("_floatingips") or ()),
            "Routes": len(payload.get("routes") or ())
            + len(payload.get(route_api.PAYLOAD_KEY) or ()),
            "Updated": record["updated_at"],
            "Seconds": record["seconds"],
            "Last Error": record["last_error"],
        }


class _Lines(columns.FormattableColumn):
    """Objects: whole in JSON and YAML, and one to a line in a table, without ids."""

    def human_readable(self) -> str:
        return "\n".join(
            base.printable(_words(each)) for each in self.machine_readable()
        )


def _words(value: Any) -> str:
    if isinstance(value, dict):
        shown = [each for key, each in value.items() if each and not key.endswith("id")]
        return "  ".join(map(_words, shown))
    return " ".join(value) if isinstance(value, list) else str(value)


class Show(base.RouterCommand, show.ShowOne):
    """Show a router's ports, gateway, SNAT, floating IPs, forwards and limits."""

    def produce_output(self, parsed_args: argparse.Namespace, *table: Any) -> Any:
        if parsed_args.formatter == "table":
            self.formatter = base.Formatter()
        return super().produce_output(parsed_args, *table)

    def take_action(
        self, parsed_args: argparse.Namespace
    ) -> tuple[Sequence[str], Sequence[Any]]:
        if parsed_args.formatter == "shell":
            raise base.CommandError(
                "a router's name would run as code in that format; use -f value"
            )
        state, router_id = self.locate(parsed_args.router)
        record = state.records.read(router_id)
        self.warn_if_stale(state, record)
        router, parts = records.parts_of(record)
        gateway = [port for each in parts for port in each.router.gateways]
        others = [
            port
            for each in parts
            for port in (
                *each.router.interfaces,
                each.router.vrrp and each.router.vrrp.port,
            )
            if port
        ]
        found = _health(self, state, router_id, record)
        fields = {
            "id": router_id,
            "name": base.printable(base.name_of(record)),
            "kind": kind_of(record["payload"]).value,
            "role": record["role"],
            "state": _sync(state, router_id, record),
            "updated": record["updated_at"],
            "seconds": record["seconds"],
            "last_error": base.printable(record["last_error"]),
            "gateway": _Lines([_port(port, record) for port in gateway]),
            "snat": bool(router.gateway and router.snat),
            "ports": _Lines([_port(port, record) for port in others]),
            "floating_ips": _Lines(list(_floating_ips(router, record))),
            "port_forwards": _Lines(list(map(_forward, router.forwards))),
            "limits": _Lines(list(map(_limit, router.bandwidth_rules or ()))),
            "problems": _Lines(
                [{"object": s, "cause": c} for s, c in record["problems"]]
            ),
            "project_id": base.printable(project_of(record["payload"])),
            "health": found["Health"],
            "reasons": _Lines(found["Reasons"]),
            "causes": found["Causes"],
            "node": list(map(str, self.conditions)),
        }
        return list(fields), list(fields.values())


def _port(port: Port, record: records.Record) -> dict[str, Any]:
    return {
        "id": port.id,
        "device": port.device,
        "addresses": [
            f"{ip.show(address)}/{length}" for address, length in port.fixed_ips
        ],
        "state": record["ports"].get(port.device, "unknown")
        if port.enabled
        else "disabled",
    }


def _floating_ips(router: Router, record: records.Record) -> Iterator[dict[str, Any]]:
    usable = {each.id: each for each in router.floating_ips}
    causes = dict(record["problems"])
    described = by_key(record["payload"].get("_floatingips") or ())
    is_shared = record["role"] == "standby" or record["payload"].get("distributed")
    elsewhere = "on another node" if is_shared else "unknown"
    for floating_ip_id in router.reported_statuses:
        found, raw = usable.get(floating_ip_id), described.get(floating_ip_id, {})
        address = router.floating_addresses.get(floating_ip_id)
        status = record["floating_ips"].get(floating_ip_id, elsewhere)
        reason = (
            "the gateway or the VM's interface is not working"
            if status == "DOWN"
            else None
        )
        if floating_ip_id in router.forwarded_ids and not address:
            reason = "none of its port forwards is usable"
        yield {
            "id": floating_ip_id,
            "address": address and ip.show(address),
            "fixed_address": found and ip.show(found.fixed_address),
            "status": status,
            "reason": causes.get(floating_ip_subject(floating_ip_id), reason),
            "port_id": raw.get("port_id"),
            "port": (raw.get("port_details") or {}).get("name") or None,
        }


def _forward(forward: Forward) -> dict[str, Any]:
    return {
        "id": forward.id,
        "protocol": forwards.PROTOCOL_NAMES[forward.protocol],
        "external": forwards.show_end(forward.address, forward.ports),
        "internal": forwards.show_end(forward.fixed_address, forward.fixed_ports),
    }


def _limit(rule: BandwidthRule) -> dict[str, Any]:
    return {
        "address": ip.show(rule.address),
        "direction": rule.direction,
        "limit": limit_of("", rule).terms,
        "policy_id": rule.policy_id,
    }


class Routes(base.RouterCommand, base.Lister):
    """List a router's extra routes, with their states and what their nexthops are."""

    brief = "Destination", "Nexthop", "Distance", "State", "Share", "Reason", "Behind"
    below = "Reason", "Behind"

    def table(self, parsed_args: argparse.Namespace) -> Table:
        state, router_id = self.locate(parsed_args.router)
        record = state.records.read(router_id)
        self.warn_if_stale(state, record)
        plain = (
            "destination",
            "nexthop",
            "distance",
            "weight",
            "state",
            "reason",
            "share",
            "router_port",
        )
        header = [
            "ID",
            *(key.replace("_", " ").title() for key in plain),
            "Nexthop Port",
            "Behind",
        ]
        return header, [
            [
                route.get("id"),
                *map(route.get, plain),
                records.nexthop_port_id(route),
                records.behind(route),
            ]
            for route in record["routes"]
        ]


class Ready(base.Command):
    """Exit with 0 once the agent's first full sync is in the kernel, and 1 before."""

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser: argparse.ArgumentParser = super().get_parser(prog_name)
        base.add_wait_option(parser, "it")
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> int:
        deadline = time.monotonic() + parsed_args.wait
        while (obstacle := self._obstacle()) and time.monotonic() < deadline:
            time.sleep(0.1)
        self.say(f"Not ready: {obstacle}" if obstacle else "Ready")
        return 1 if obstacle else 0

    def _obstacle(self) -> str | None:
        state = State(self.app.configuration.state_path)
        found = state.consult_agent()
        if Condition.AGENT_STOPPED in found:
            return "no agent with the extension is running; `doctor` may say why"
        for each in (
            Condition.AGENT_UNRESPONSIVE,
            Condition.BROKER_LOST,
            Condition.SERVER_SILENT,
        ):
            if each in found:
                return found[each]
        waiting = state.read_progress()["waiting"]
        if waiting is None:
            return "the server has not listed this node's routers yet"
        if waiting:
            return f"routers still to be built: {len(waiting)}, such as {waiting[0]}"
        return None
