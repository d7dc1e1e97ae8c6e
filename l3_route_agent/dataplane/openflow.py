"""Our flows, through ovs-ofctl. Nearly all are on a gateway bridge."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from l3_route_agent.dataplane import programs
from l3_route_agent.model.uplink import BRIDGE_PREFIX, is_device_name
from l3_route_agent.plan import flows

_OURS = f"cookie={flows.COOKIE:#x}/-1"
# OVS gives a new bridge this flow, but does not bring it back once it is deleted.
_ORDINARY_SWITCH = "priority=0,actions=NORMAL"
_ABOVE_DEAD_PORTS = 3


def replace(bridge: str, uplink_ports: Sequence[int], steering: flows.FlowPlan) -> int:
    """In one bundle. Returns how many flows are now ours."""
    wanted = flows.entry_flows(uplink_ports) + flows.tables(steering)
    lines = [f"delete {_OURS}", *(f"add {f}" for f in (_ORDINARY_SWITCH, *wanted))]
    _ofctl("--bundle", "add-flows", _our_bridge(bridge), "-", text="\n".join(lines))
    return len(wanted)


def renew(bridge: str, uplink_ports: Sequence[int], expected: int) -> bool:
    """Renews the entry flows, unless some flow of ours is missing."""
    if count(bridge) != expected:
        return False
    _ofctl("add-flows", bridge, "-", text="\n".join(flows.entry_flows(uplink_ports)))
    return True


def count(bridge: str, table: int | None = None) -> int:
    match = _OURS if table is None else f"table={table},{_OURS}"
    reply = _ofctl("dump-aggregate", _our_bridge(bridge), match)
    return int(reply.rpartition("flow_count=")[2])


def incarnation(bridge: str) -> int:
    """Changes when the bridge, or ovs-vswitchd, starts anew."""
    path = run_folder() / f"{_our_bridge(bridge)}.mgmt"
    if not path.exists():
        _require_run_folder()
        raise FileNotFoundError(
            f"{path} is missing: ovs-vswitchd is stopped, or has another run folder"
        )
    return path.stat().st_ctime_ns


def local_vlans(physical: str) -> list[int]:
    """The VLANs of the integration bridge that the L2 agent leads out by this one."""
    if not is_device_name(physical):
        raise ValueError(f"{physical!r} is not a bridge's name")
    listing = _ofctl("--no-stats", "dump-flows", physical)
    return sorted(set(map(int, re.findall(r"\bdl_vlan=(\d+)", listing))))


def pass_ports(bridge: str, seconds: Mapping[int, int]) -> list[int]:
    """Lets each port of the integration bridge past the L2 agent's drop, for so long.

    With 0 seconds it ends that. Returns the ports that have such a drop.
    """
    if not is_device_name(bridge):
        raise ValueError(f"{bridge!r} is not a bridge's name")
    listing = _ofctl("--no-stats", "dump-flows", bridge, "table=0")
    usual = re.search(r"\bpriority=0 actions=(goto_table:\d+)$", listing, re.MULTILINE)
    lines = []
    for port, timeout in seconds.items():
        match = f"table=0,priority={_ABOVE_DEAD_PORTS},in_port={port:d}"
        if not timeout:
            lines.append(f"delete_strict {match},{_OURS}")
        elif usual:
            ours = f"cookie={flows.COOKIE:#x},hard_timeout={timeout:d}"
            lines.append(f"add {match},{ours},actions={usual[1]}")
    _ofctl("add-flows", bridge, "-", text="\n".join(lines))
    dropped = re.findall(r"\bpriority=2,in_port=(\d+) actions=drop", listing)
    return list(map(int, dropped))


def run_folder() -> Path:
    return Path(os.environ.get("OVS_RUNDIR", "/var/run/openvswitch"))


def sees_run_folder() -> bool:
    """ovsdb-server keeps sockets there too, even while ovs-vswitchd is stopped."""
    return any(each.is_socket() for each in run_folder().glob("*"))


def _require_run_folder() -> None:
    if not sees_run_folder():
        raise FileNotFoundError(
            f"{run_folder()} has none of OVS's sockets: if OVS runs, its run folder "
            "is not mounted here"
        )


def _our_bridge(name: str) -> str:
    if not (is_device_name(name) and name.startswith(BRIDGE_PREFIX)):
        raise ValueError(f"{name!r} is not a gateway bridge")
    return name


def _ofctl(*arguments: str, text: str = "") -> str:
    common = ("--protocols=OpenFlow14", "--no-names", "--timeout=20")
    try:
        return programs.run("ovs-ofctl", *common, *arguments, text=text)
    except programs.ProgramError:
        # It would say that there is no such bridge.
        _require_run_folder()
        raise
