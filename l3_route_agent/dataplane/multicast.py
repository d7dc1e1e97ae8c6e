"""Who listens for VRRP in the current namespace."""

import socket
from pathlib import Path

from l3_route_agent.dataplane import netlink

# As the kernel prints it.
_GROUP = f"{netlink.number(socket.inet_aton('224.0.0.18')):08X}"


def vrrp_indexes() -> set[int]:
    """Of the devices that have joined its group."""
    found, index = set(), 0
    _, *lines = Path("/proc/thread-self/net/igmp").read_bytes().splitlines()
    for line in lines:
        first = line.split()[0]
        if not line.startswith(b"\t"):
            index = int(first)
        elif first.decode() == _GROUP:
            found.add(index)
    return found
