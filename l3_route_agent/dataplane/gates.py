"""Whether iptables, in the current namespace, sets the marks that arm our table."""

import ctypes
import re
import socket
import struct
from pathlib import Path

from l3_route_agent.dataplane import libc, programs
from l3_route_agent.model import nat

_GATES_V6 = {("mangle", "FORWARD"): nat.FORWARD_GATE}
_GATES_V4 = _GATES_V6 | {
    ("nat", "PREROUTING"): nat.DNAT_GATE,
    ("nat", "OUTPUT"): nat.DNAT_GATE,
    ("nat", "POSTROUTING"): nat.SNAT_GATE,
}
_JUMP = re.compile(r"-A (\S+) (?:.* )?-j (.+)")
_IPT_SO_GET_INFO = 64
_LEGACY_INFO = struct.Struct("32s13I")


def gate_target(bit: int) -> str:
    """As iptables-save prints it."""
    return f"MARK --set-xmark {bit:#x}/{bit:#x}"


def open_gates(use_ipv6: bool) -> list[bool]:
    """For each gate, whether a built-in chain leads to the rule that sets it."""
    found = _reachable(programs.run("iptables-save"), _GATES_V4)
    if use_ipv6:
        found += _reachable(programs.run("ip6tables-save"), _GATES_V6)
    return found


def _reachable(saved: str, gates: dict[tuple[str, str], int]) -> list[bool]:
    targets: dict[tuple[str, str], list[str]] = {}
    table = ""
    for line in saved.splitlines():
        if line.startswith("*"):
            table = line[1:]
        elif jump := _JUMP.fullmatch(line):
            targets.setdefault((table, jump[1]), []).append(jump[2])

    def leads_to(table: str, chain: str, goal: str) -> bool:
        return any(
            target == goal or leads_to(table, target, goal)
            for target in targets.get((table, chain), ())
        )

    return [leads_to(*start, gate_target(bit)) for start, bit in gates.items()]


def legacy_shape() -> tuple[bytes, ...]:
    """The sizes of the legacy backend's tables, which has no events and no counter."""
    shape = []
    for listing, family, level in (
        ("ip_tables_names", socket.AF_INET, socket.IPPROTO_IP),
        ("ip6_tables_names", socket.AF_INET6, socket.IPPROTO_IPV6),
    ):
        path = Path("/proc/thread-self/net", listing)
        # Asking about a table that is not listed would create it.
        for table in path.read_bytes().split() if path.exists() else ():
            shape.append(_legacy_info(family, level, table))
    return tuple(shape)


def _legacy_info(family: int, level: int, table: bytes) -> bytes:
    # socket.getsockopt cannot pass the table's name in.
    info = ctypes.create_string_buffer(table, _LEGACY_INFO.size)
    size = ctypes.c_uint(_LEGACY_INFO.size)
    with socket.socket(family, socket.SOCK_DGRAM) as handle:
        arguments = handle.fileno(), level, _IPT_SO_GET_INFO, info, ctypes.byref(size)
        libc.check(libc.library.getsockopt(*arguments), "read an iptables table")
    return info.raw
