"""Carries the host's addresses and routes from one device to another.

They are kept as the kernel dumped them, with only the device changed, so that every
attribute goes along: tables, metrics, sources, MTUs, lifetimes and the rest.
"""

import errno
import socket
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pyroute2.netlink import NLM_F_APPEND, rtnl

from l3_route_agent.dataplane import codec, links, netlink, uplinks
from l3_route_agent.dataplane.netlink import Message, Netlink, attribute
from l3_route_agent.model import ip
from l3_route_agent.model.kernel import UNICAST
from l3_route_agent.model.uplink import GatewayError

_SETTINGS = (
    *("ipv4/forwarding", "ipv4/rp_filter", "ipv4/accept_redirects"),
    *("ipv4/arp_ignore", "ipv4/arp_announce", "ipv4/proxy_arp"),
    *("ipv6/forwarding", "ipv6/accept_ra", "ipv6/autoconf", "ipv6/use_tempaddr"),
    "ipv6/disable_ipv6",
)
_IFA_LABEL, _IFA_FLAGS = 3, 8
_GLOBAL_SCOPE = 0
_NO_DAD, _PERMANENT = 0x02, 0x80
# Manage temporary addresses; no prefix route.
_KEPT_FLAGS = 0x100 | 0x200

_RTA_CACHEINFO, _RTA_EXPIRES = 12, 23
_ONLINK = 4
_TICKS_PER_SECOND = 100
_FAMILIES = (socket.AF_INET, socket.AF_INET6)


@dataclass(frozen=True)
class Host:
    index: int
    mtu: bytes
    settings: dict[str, int]
    addresses: Sequence[bytes]
    routes: Sequence[bytes]

    @property
    def gateways(self) -> set[bytes]:
        """Of the default routes, or of all routes if the device has no default."""
        found = [
            (body[1], gateway)
            for body in self.routes
            for index, gateway in _legs(body)
            if index == self.index and gateway
        ]
        defaults = {gateway for length, gateway in found if length == 0}
        return defaults or {gateway for _, gateway in found}


def read(device: str) -> Host:
    """Refuses what some other program keeps on this very device."""
    index = socket.if_nametoindex(device)
    with Netlink() as kernel:
        link = kernel.get(rtnl.RTM_GETLINK, links.LINK_HEADER.pack(0, 0, index, 0, 0))
        addresses = kernel.dump(rtnl.RTM_GETADDR, bytes(codec.ADDRESS_HEADER.size))
        routes = kernel.dump(rtnl.RTM_GETROUTE, bytes(codec.ROUTE_HEADER.size))
    paths = {name: uplinks.setting_path(device, name) for name in _SETTINGS}
    host = Host(
        index=index,
        mtu=netlink.attributes(link, links.LINK_HEADER.size)[links.IFLA_MTU],
        settings={
            n: int(path.read_text()) for n, path in paths.items() if path.exists()
        },
        addresses=[
            body
            for body in addresses
            if body[0] in _FAMILIES
            and codec.ADDRESS_HEADER.unpack_from(body)[4] == index
        ],
        routes=[body for body in routes if _is_movable_route(body, index)],
    )
    _check(device, host)
    return host


def hold(device: str, host: Host) -> None:
    """Gives a device the addresses. The old one may still have them too."""
    index = socket.if_nametoindex(device)
    # An address put back on the uplink comes with the settings that deafen that.
    if not _has_static_address(index):
        uplinks.write_settings(device, host.settings)
    uplinks.bring_up(device, attribute(links.IFLA_MTU, host.mtu))
    flags = netlink.CREATE | netlink.EXCLUSIVE
    _write(
        [Message(rtnl.RTM_NEWADDR, flags, _address(a, index)) for a in host.addresses],
        errno.EEXIST,
    )


def give_up(device: str, host: Host) -> None:
    index = socket.if_nametoindex(device)
    _write(
        [Message(rtnl.RTM_DELROUTE, 0, _route(r, host, index)) for r in host.routes]
        + [Message(rtnl.RTM_DELADDR, 0, _address(a, index)) for a in host.addresses],
        errno.ESRCH,
        errno.EADDRNOTAVAIL,
    )
    uplinks.deafen(device)


def route(device: str, host: Host) -> None:
    index = socket.if_nametoindex(device)
    # A gateway may be reachable only by one of the on-link routes.
    ordered = sorted(host.routes, key=lambda body: any(g for _, g in _legs(body)))
    flags = netlink.CREATE | NLM_F_APPEND
    _write(
        [Message(rtnl.RTM_NEWROUTE, flags, _route(r, host, index)) for r in ordered],
        errno.EEXIST,
    )


def _has_static_address(index: int) -> bool:
    with Netlink() as kernel:
        addresses = kernel.dump(rtnl.RTM_GETADDR, bytes(codec.ADDRESS_HEADER.size))
    return any(
        device == index and flags & _PERMANENT and scope == _GLOBAL_SCOPE
        for _, _, flags, scope, device in map(
            codec.ADDRESS_HEADER.unpack_from, addresses
        )
    )


def _write(messages: Sequence[Message], *already_so: int) -> None:
    with Netlink() as kernel:
        for refusal in kernel.batch(messages).values():
            if refusal.code not in already_so:
                raise OSError(*refusal)


def _check(device: str, host: Host) -> None:
    for body in host.addresses:
        family, length, flags, _, _ = codec.ADDRESS_HEADER.unpack_from(body)
        # The kernel renews what it learned from advertisements, on any device.
        learned = family == socket.AF_INET6 and length < 128
        if not (flags & _PERMANENT or (learned and host.settings["ipv6/accept_ra"])):
            found = netlink.attributes(body, codec.ADDRESS_HEADER.size)
            address = ip.show(found.get(codec.IFA_LOCAL) or found[codec.IFA_ADDRESS])
            raise GatewayError(
                f"{address} on {device} is leased, and nothing would renew it once it "
                "has moved; give the host a static address"
            )
    if any(codec.RTA_NH_ID in _attributes(body) for body in host.routes):
        raise GatewayError(
            f"routes over {device} use nexthop objects, which cannot move; stop the "
            "program that made them, and add plain routes"
        )


def _address(body: bytes, index: int) -> bytes:
    family, length, _, scope, _ = codec.ADDRESS_HEADER.unpack_from(body)
    found = netlink.attributes(body, codec.ADDRESS_HEADER.size)
    flags = netlink.number(found[_IFA_FLAGS]) & _KEPT_FLAGS
    found[_IFA_FLAGS] = struct.pack("=I", flags | _NO_DAD * (family == socket.AF_INET6))
    found.pop(_IFA_LABEL, None)
    header = codec.ADDRESS_HEADER.pack(family, length, 0, scope, index)
    return header + b"".join(attribute(*each) for each in found.items())


def _attributes(body: bytes) -> dict[int, bytes]:
    return netlink.attributes(body, codec.ROUTE_HEADER.size)


def _is_movable_route(body: bytes, index: int) -> bool:
    """The kernel makes local, multicast and link-local ones for each device."""
    family, *_, kind, _ = codec.ROUTE_HEADER.unpack_from(body)
    return (
        family in _FAMILIES
        and kind == UNICAST
        and not ip.is_link_local_v6(_attributes(body).get(codec.RTA_DST, b""))
        and any(device == index for device, _ in _legs(body))
    )


def _multipath(data: bytes) -> Iterator[tuple[int, int, int, bytes]]:
    """Each leg's flags, weight, device and attributes."""
    while data:
        length, flags, hops, index = codec.LEG_HEADER.unpack_from(data)
        yield flags, hops, index, data[codec.LEG_HEADER.size : length]
        data = data[length:]


def _legs(body: bytes) -> list[tuple[int, bytes]]:
    found = _attributes(body)
    legs = [
        (index, netlink.attributes(rest))
        for _, _, index, rest in _multipath(found.get(codec.RTA_MULTIPATH, b""))
    ] or [(netlink.number(found.get(codec.RTA_OIF, bytes(4))), found)]
    return [
        (index, leg.get(codec.RTA_GATEWAY) or leg.get(codec.RTA_VIA, b"")[2:])
        for index, leg in legs
    ]


def _route(body: bytes, host: Host, index: int) -> bytes:
    family, length, *middle, protocol, scope, kind, flags = (
        codec.ROUTE_HEADER.unpack_from(body)
    )
    found = _attributes(body)
    if codec.RTA_OIF in found:
        found[codec.RTA_OIF] = struct.pack("=I", index)
    if codec.RTA_MULTIPATH in found:
        found[codec.RTA_MULTIPATH] = b"".join(
            codec.LEG_HEADER.pack(
                codec.LEG_HEADER.size + len(rest),
                leg_flags & _ONLINK,
                hops,
                index if device == host.index else device,
            )
            + rest
            for leg_flags, hops, device, rest in _multipath(found[codec.RTA_MULTIPATH])
        )
    if ticks := struct.unpack_from("=8xi", found.pop(_RTA_CACHEINFO, bytes(12)))[0]:
        found[_RTA_EXPIRES] = struct.pack("=I", max(1, ticks // _TICKS_PER_SECOND))
    if protocol == rtnl.rt_proto["ra"] and length == 0 and family == socket.AF_INET6:
        # Left in its place, it would make the kernel discard the next advertisement.
        metric = netlink.number(found[codec.RTA_PRIORITY]) + 1
        found[codec.RTA_PRIORITY] = struct.pack("=I", metric)
    header = codec.ROUTE_HEADER.pack(
        family, length, *middle, protocol, scope, kind, flags & _ONLINK
    )
    return header + b"".join(attribute(*each) for each in found.items())
