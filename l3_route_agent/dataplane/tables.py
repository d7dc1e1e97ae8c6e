"""How full the kernel's tables of connections and of neighbours are."""

import contextlib
import socket
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from pyroute2.netlink import rtnl

from l3_route_agent.dataplane import conntrack, namespaces, netlink, nftables
from l3_route_agent.dataplane.netlink import Netlink

_LIMIT = Path("/proc/sys/net/netfilter/nf_conntrack_max")
_THRESHOLD, _CONFIG, _STATS = 4, 5, 7
_ENTRIES, _TIMES_FULL = struct.Struct("=4xI"), struct.Struct("=80xQ")
_VERSIONS: dict[int, int] = {socket.AF_INET: 4, socket.AF_INET6: 6}
HOST = "the host's namespace"


class NeighbourTable(NamedTuple):
    """All namespaces share it. Permanent entries count here, but not to its limit."""

    entries: int
    limit: int
    times_full: int


class Usage(NamedTuple):
    # The kernel applies it to each namespace by itself.
    conntrack_limit: int
    connections: dict[str, int]
    # By namespace: the new connections that its cap has refused.
    refused: dict[str, int]
    # By IP version.
    neighbours: dict[int, NeighbourTable]


def read(is_capped: Mapping[str, bool]) -> Usage:
    """Call it in the host's namespace."""
    limit = int(_LIMIT.read_text())
    usage = Usage(limit, {HOST: conntrack.count()}, {}, _neighbour_tables())
    for namespace, capped in is_capped.items():
        with (
            contextlib.suppress(namespaces.NamespaceMissing),
            namespaces.entered(namespace),
        ):
            usage.connections[namespace] = conntrack.count()
            if capped:
                usage.refused[namespace] = nftables.read_refused()
    return usage


def _neighbour_tables() -> dict[int, NeighbourTable]:
    tables = {}
    with Netlink() as connection:
        for body in connection.dump(rtnl.RTM_GETNEIGHTBL, bytes(4)):
            found = netlink.attributes(body, 4)
            if _STATS in found and body[0] in _VERSIONS:
                tables[_VERSIONS[body[0]]] = NeighbourTable(
                    _ENTRIES.unpack_from(found[_CONFIG])[0],
                    netlink.number(found[_THRESHOLD]),
                    _TIMES_FULL.unpack_from(found[_STATS])[0],
                )
    return tables
