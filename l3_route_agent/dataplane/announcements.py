"""Gratuitous ARP and unsolicited neighbour advertisements."""

import errno
import socket
from collections.abc import Iterable

from l3_route_agent.dataplane import frames, links, lookups, routing
from l3_route_agent.dataplane.netlink import Netlink
from l3_route_agent.model import names
from l3_route_agent.model.kernel import Address

# The port went away, or its queue is full: the repeats are for this.
_LOST_FRAME = (errno.ENETDOWN, errno.ENXIO, errno.ENODEV, errno.ENOBUFS, errno.EAGAIN)


def announce(addresses: Iterable[Address]) -> None:
    """Skips what the current namespace no longer holds: it may have moved on."""
    with Netlink() as connection:
        indexes = links.router_indexes()
        # IPv4 addresses come by the thousand, and are asked about one by one.
        held_v6 = routing.read_addresses(
            connection, links.router_names(), socket.AF_INET6
        )
        present = [
            (device, address)
            for device, address, length in addresses
            if held_v6.get(Address(device, address, length))
            or (
                len(address) == 4
                and lookups.is_held(connection, address, indexes.get(device))
            )
            or _is_proxied(connection, device, address)
        ]
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0) as sender:
        sender.setblocking(False)
        for device, address in present:
            try:
                sender.bind((device, 0))
                for frame in frames.announcement(sender.getsockname()[4], address):
                    sender.send(frame)
            except OSError as error:
                if error.errno not in _LOST_FRAME:
                    raise


def _is_proxied(connection: Netlink, device: str, address: bytes) -> bool:
    """A fip namespace answers for what it routes to a joint."""
    if not links.require_router_device(device).startswith(names.AGENT_GATEWAY_PREFIX):
        return False
    index = lookups.egress_index(connection, address)
    return index is not None and names.is_joint(socket.if_indextoname(index))
