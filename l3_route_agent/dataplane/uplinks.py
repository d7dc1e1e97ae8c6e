"""The host's own devices: reading them, and readying one to be an uplink."""

import contextlib
import socket
from collections.abc import Mapping
from pathlib import Path

from pyroute2.netlink import rtnl
from pyroute2.netlink.rtnl.ifinfmsg import IFF_UP

from l3_route_agent.dataplane import codec, links, netlink
from l3_route_agent.dataplane.netlink import Message, Netlink
from l3_route_agent.model import ip
from l3_route_agent.model.uplink import Device, is_device_name

_IFLA_MASTER = 10
_NIC_KINDS = ("", "bond", "team", "vlan")
_ETHERNET = 1
_OVS_MASTER = "ovs-system"

# The userspace datapath leaves the host's stack a copy of each frame, and it must
# neither answer nor configure itself. With no address, any rp_filter drops all.
_DEAF = {"ipv4/rp_filter": 1, "ipv6/disable_ipv6": 1}


def read_devices() -> dict[str, Device]:
    with Netlink() as host:
        raw_links = host.dump(rtnl.RTM_GETLINK, bytes(links.LINK_HEADER.size))
        raw_addresses = host.dump(rtnl.RTM_GETADDR, bytes(codec.ADDRESS_HEADER.size))
    addresses: dict[int, list[str]] = {}
    for body in raw_addresses:
        family, length, _, _, index = codec.ADDRESS_HEADER.unpack_from(body)
        found = netlink.attributes(body, codec.ADDRESS_HEADER.size)
        if family in (socket.AF_INET, socket.AF_INET6):
            address = found.get(codec.IFA_LOCAL) or found[codec.IFA_ADDRESS]
            if not ip.is_link_local_v6(address):
                addresses.setdefault(index, []).append(f"{ip.show(address)}/{length}")

    details = {
        links.LINK_HEADER.unpack_from(body): netlink.attributes(
            body, links.LINK_HEADER.size
        )
        for body in raw_links
    }
    name_of = {
        header[2]: netlink.text(found[links.IFLA_IFNAME])
        for header, found in details.items()
    }
    lower_of = {
        header[2]: netlink.number(found[links.IFLA_LINK])
        for header, found in details.items()
        if links.IFLA_LINK in found and links.IFLA_LINK_NETNSID not in found
    }
    uppers: dict[int, list[str]] = {}
    for upper, lower in lower_of.items():
        # The ends of a veth name each other.
        if lower_of.get(lower) != upper:
            uppers.setdefault(lower, []).append(name_of[upper])

    devices = {}
    for (_, kind, index, flags, _), found in details.items():
        master = name_of.get(netlink.number(found.get(_IFLA_MASTER, bytes(4))), "")
        info = netlink.attributes(found.get(links.IFLA_LINKINFO, b""))
        devices[name_of[index]] = Device(
            mac=found.get(links.IFLA_ADDRESS, b"").hex(":"),
            is_ethernet=kind == _ETHERNET,
            up=bool(flags & IFF_UP),
            master="" if master == _OVS_MASTER else master,
            uppers=tuple(uppers.get(index, ())),
            addresses=tuple(addresses.get(index, ())),
            is_nic=netlink.text(info.get(links.IFLA_INFO_KIND, b"")) in _NIC_KINDS,
        )
    return devices


def ready(name: str) -> None:
    """Raises a device that the host does not use, for OVS alone to listen on."""
    if not is_device_name(name):
        raise ValueError(f"{name!r} is not a device's name")
    device = read_devices().get(name)
    # A DPDK port or an OVS bond has no device.
    if device:
        if device.addresses:
            raise ValueError(f"the host has addresses on {name}")
        deafen(name)
        bring_up(name)


def deafen(name: str) -> None:
    write_settings(name, _DEAF)


def bring_up(name: str, attributes: bytes = b"") -> None:
    header = links.LINK_HEADER.pack(0, 0, socket.if_nametoindex(name), IFF_UP, IFF_UP)
    with Netlink() as host:
        host.write(Message(rtnl.RTM_SETLINK, 0, header + attributes))


def setting_path(device: str, setting: str) -> Path:
    """``setting`` is a family and a name, such as ipv4/rp_filter."""
    family, name = setting.split("/")
    return Path("/proc/sys/net", family, "conf", device, name)


def write_settings(device: str, values: Mapping[str, int]) -> None:
    for setting, value in values.items():
        path = setting_path(device, setting)
        # A kernel booted without IPv6 lacks some.
        with contextlib.suppress(FileNotFoundError):
            if int(path.read_text()) != value:
                path.write_text(str(value))
