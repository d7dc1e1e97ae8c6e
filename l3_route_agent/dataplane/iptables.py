"""Whether iptables, in the current namespace, sets the marks that arm our table."""

import ctypes
import hashlib
import re
import socket
import struct
from collections.abc import Container
from pathlib import Path
from typing import NamedTuple

from l3_route_agent.dataplane import libc, programs
from l3_route_agent.model import ip, marks
from l3_route_agent.plan.conntrack import Exemption

_MARKS_V6 = {("filter", "FORWARD"): marks.FORWARD}
_MARKS_V4 = _MARKS_V6 | {
    ("nat", "PREROUTING"): marks.DNAT,
    ("nat", "OUTPUT"): marks.DNAT,
    ("nat", "POSTROUTING"): marks.SNAT,
}
_JUMP = re.compile(r"-A (\S+) (?:.* )?-j (.+)")
_IPT_SO_GET_INFO = 64
_LegacyInfo = ctypes.c_char * struct.calcsize("32s13I")


def mark_target(bit: int) -> str:
    """As iptables-save prints it."""
    return f"MARK --set-xmark {bit:#x}/{bit:#x}"


class Summary(NamedTuple):
    # For each mark, whether a built-in chain leads to the rule that sets it.
    armed: list[bool]
    # Of all iptables' rules.
    digest: bytes
    # What iptables-save printed, and then ip6tables-save.
    saved: list[str]


def read(use_ipv6: bool) -> Summary:
    saved = [programs.run("iptables-save")]
    found = _reachable(saved[0], _MARKS_V4)
    if use_ipv6:
        saved.append(programs.run("ip6tables-save"))
        found += _reachable(saved[1], _MARKS_V6)
    lines = "".join(saved).splitlines()
    rules = "\n".join(each for each in lines if each.startswith(("*", "-A")))
    return Summary(found, hashlib.sha256(rules.encode()).digest(), saved)


def exemptions() -> list[Exemption]:
    """The rules that let packets out of the gateway with no SNAT, as VPNaaS's do."""
    rules = programs.run("iptables-save", "--table", "nat").splitlines()
    return [
        Exemption(_prefix("-s", rule), _prefix("-d", rule))
        for rule in rules
        if rule.endswith(("-j ACCEPT", "-j RETURN")) and " ! -o " not in rule
    ]


def _prefix(option: str, rule: str) -> ip.Prefix:
    found = re.search(rf"(?<!!) {option} ([\d.]+/\d+) ", rule)
    return ip.parse_prefix(found[1]) if found else ip.DEFAULT_V4


def _reachable(saved: str, wanted: dict[tuple[str, str], int]) -> list[bool]:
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

    return [leads_to(*start, mark_target(bit)) for start, bit in wanted.items()]


class LegacyTables:
    """The legacy backend has no events and no counter, but its tables have sizes.

    This goes on reading the namespace that it was made in, and keeps it alive.
    """

    def __init__(self, only: Container[bytes] | None = None) -> None:
        self._handles: list[tuple[socket.socket, int, list[bytes]]] = []
        for listing, family, level in (
            ("ip_tables_names", socket.AF_INET, socket.IPPROTO_IP),
            ("ip6_tables_names", socket.AF_INET6, socket.IPPROTO_IPV6),
        ):
            path = Path("/proc/thread-self/net", listing)
            # Asking about a table that is not listed would create it.
            listed = path.read_bytes().split() if path.exists() else []
            if tables := [name for name in listed if only is None or name in only]:
                self._handles.append(
                    (socket.socket(family, socket.SOCK_DGRAM), level, tables)
                )

    def shape(self) -> tuple[bytes, ...]:
        # socket.getsockopt cannot pass the table's name in.
        shape = []
        for handle, level, tables in self._handles:
            for table in tables:
                info = _LegacyInfo()
                info.value = table
                size = ctypes.byref(ctypes.c_uint(len(info)))
                result = libc.library.getsockopt(
                    handle.fileno(), level, _IPT_SO_GET_INFO, info, size
                )
                libc.check(result, "read an iptables table")
                shape.append(info.raw)
        return tuple(shape)

    def close(self) -> None:
        for handle, _, _ in self._handles:
            handle.close()
