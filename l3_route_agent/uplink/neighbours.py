"""Finds which of the host's gateways answer, by having the kernel resolve them anew.

ARP and ND show that frames pass both ways, and no gateway filters them as it may ping.
"""

import socket
import time
from collections.abc import Collection

from pyroute2.netlink import rtnl

from l3_route_agent.dataplane import netlink
from l3_route_agent.dataplane.netlink import Message, Netlink
from l3_route_agent.dataplane.policy import NEIGHBOUR_HEADER
from l3_route_agent.model import ip

_NDA_DST = 1
_RESOLVE_NOW = 0x01
_REACHABLE, _PERMANENT = 0x02, 0x80
_POLL_SECONDS = 0.05


def answering(device: str, gateways: Collection[bytes], seconds: float) -> set[bytes]:
    index = socket.if_nametoindex(device)

    def messages(kind: int, flags: int, addresses: set[bytes]) -> list[Message]:
        return [
            Message(
                kind,
                netlink.CREATE if flags else 0,
                NEIGHBOUR_HEADER.pack(ip.family(address), index, 0, flags, 0)
                + netlink.attribute(_NDA_DST, address),
            )
            for address in addresses
        ]

    deadline = time.monotonic() + seconds
    with Netlink() as kernel:
        # An operator's static entry is not ours to delete, and tells nothing.
        silent = set(gateways) - _in_state(kernel, index, _PERMANENT)
        asked = set(silent)
        # Those that have no entry are refused, which is as good.
        kernel.batch(messages(rtnl.RTM_DELNEIGH, 0, silent))
        while silent and time.monotonic() < deadline:
            kernel.write(*messages(rtnl.RTM_NEWNEIGH, _RESOLVE_NOW, silent))
            time.sleep(_POLL_SECONDS)
            silent -= _in_state(kernel, index, _REACHABLE)
    return asked - silent


def _in_state(kernel: Netlink, index: int, wanted: int) -> set[bytes]:
    found = set()
    for body in kernel.dump(rtnl.RTM_GETNEIGH, bytes(NEIGHBOUR_HEADER.size)):
        _, device, state, _, _ = NEIGHBOUR_HEADER.unpack_from(body)
        if device == index and state & wanted:
            found.add(netlink.attributes(body, NEIGHBOUR_HEADER.size)[_NDA_DST])
    return found
