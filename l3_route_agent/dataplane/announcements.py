"""Gratuitous ARP and unsolicited neighbour advertisements."""

import contextlib
import errno
import socket
from collections.abc import Iterator, Sequence

from pyroute2.netlink.rtnl.ndmsg import NUD_INCOMPLETE

from l3_route_agent.dataplane import frames, links, lookups, policy, probes, routing
from l3_route_agent.dataplane.netlink import Netlink
from l3_route_agent.model import ip, names, watches
from l3_route_agent.model.kernel import Address
from l3_route_agent.model.router import FixedIp

# The port went away, or its queue is full: the repeats are for this.
_LOST_FRAME = (errno.ENETDOWN, errno.ENXIO, errno.ENODEV, errno.ENOBUFS, errno.EAGAIN)
_MOST_QUESTIONS = 8


def announce(addresses: Sequence[Address]) -> None:
    """Skips what the current namespace no longer holds: it may have moved on."""
    with Netlink() as connection:
        held = _held(connection, addresses)
        present = [
            (device, address)
            for device, address, length in addresses
            if (device, address, length) in held
            or _is_proxied(connection, device, address)
        ]
    with probes.raw_socket(socket.AF_PACKET) as sender:
        for device, address in present:
            with _unless_lost():
                sender.bind((device, 0))
                for frame in _frames(device, sender.getsockname()[4], address):
                    sender.send(frame)


def repeat_macs(addresses: Sequence[Address]) -> None:
    """Sends a frame from each port that has one of these addresses by now.

    It goes to a new MAC each time, so no datapath has a flow for it, and ovs-vswitchd
    learns at once. An answer that went to the former node would leave the kernel
    waiting for a second, so its questions for neighbours are repeated too.
    """
    with Netlink() as connection:
        held = [a for a in addresses if lookups.is_local(connection, a.address)]
        if not held:
            return
        found = policy.read_entries(connection, links.router_names(), NUD_INCOMPLETE)
        unresolved = [entry[:2] for entry in found][:_MOST_QUESTIONS]
    with probes.raw_socket(socket.AF_PACKET) as sender:
        for device in {links.require_router_device(a.device) for a in held}:
            with _unless_lost():
                sender.bind((device, 0))
                mac = sender.getsockname()[4]
                sender.send(frames.reverse_arp(mac, frames.random_mac()))
                own = [FixedIp(*each[1:]) for each in held if each.device == device]
                for target in (t for d, t in unresolved if d == device):
                    if source := watches.nearest(own, target):
                        sender.send(frames.probe(mac, source.address, target, b""))


def broadcast(devices: Sequence[str], mac: bytes) -> None:
    """From a MAC of the node's own, so a standby may."""
    with probes.raw_socket(socket.AF_PACKET) as sender:
        for device in map(links.require_router_device, devices):
            with _unless_lost():
                sender.bind((device, 0))
                if len(mac) != 6 or mac == sender.getsockname()[4]:
                    raise ValueError("a standby sends from a MAC of the node's own")
                sender.send(frames.reverse_arp(mac))


@contextlib.contextmanager
def _unless_lost() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _LOST_FRAME:
            raise


def _frames(device: str, mac: bytes, address: bytes) -> list[bytes]:
    found = frames.announcement(mac, address)
    if device.startswith(names.GATEWAY_PREFIX) and ip.is_link_local_v6(address):
        # A standby has learned no default route, and the kernel does not ask for one.
        found.append(frames.router_solicitation(mac, address))
    return found


def _held(connection: Netlink, addresses: Sequence[Address]) -> set[Address]:
    """IPv4 addresses come by the thousand, so they are asked about one by one."""
    held = set()
    for device, address, length in addresses:
        index = len(address) == 4 and lookups.holder_index(connection, address)
        if index and socket.if_indextoname(index) == links.require_router_device(
            device
        ):
            held.add(Address(device, address, length))
    if any(len(address) == 16 for _, address, _ in addresses):
        live = routing.read_addresses(connection, links.router_names(), socket.AF_INET6)
        held.update(each for each, is_permanent in live.items() if is_permanent)
    return held


def _is_proxied(connection: Netlink, device: str, address: bytes) -> bool:
    """A fip namespace answers for what it routes to a veth pair."""
    if not links.require_router_device(device).startswith(names.AGENT_GATEWAY_PREFIX):
        return False
    index = lookups.egress_index(connection, address)
    return index is not None and names.is_pair_end(socket.if_indextoname(index))
