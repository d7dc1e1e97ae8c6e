"""Router devices: reading, making, moving and setting them."""

import contextlib
import ctypes
import errno
import fcntl
import socket
import struct
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from pyroute2.netlink import rtnl
from pyroute2.netlink.rtnl.ifinfmsg import IFF_UP, ifinfmsg

from l3_route_agent.dataplane import namespaces, netlink, sysctls
from l3_route_agent.dataplane.netlink import Message, Netlink
from l3_route_agent.model import names
from l3_route_agent.model.kernel import Link
from l3_route_agent.model.policy import VethPair
from l3_route_agent.plan.ports import LinkSetting

LINK_HEADER = struct.Struct("=BxHiII")
IFLA_ADDRESS, IFLA_IFNAME, IFLA_MTU, IFLA_LINK, IFLA_LINKINFO = 1, 3, 4, 5, 18
_IFLA_STATS64, IFLA_LINK_NETNSID, _IFLA_TARGET_NETNSID, IFLA_INFO_KIND = 23, 37, 46, 1
_SIOCETHTOOL, _ETHTOOL_SRXCSUM, _ETHTOOL_STXCSUM = 0x8946, 0x15, 0x17
_LOOPBACK_INDEX = 1


class _Device(NamedTuple):
    number: int
    name: str
    mac: bytes
    mtu: int
    up: bool
    # The index of a veth's other end, if that is in another namespace.
    peer: int | None
    # How this namespace numbers that one.
    peer_namespace: bytes


def require_router_device(name: str) -> str:
    if not isinstance(name, str) or not names.is_router_device(name):
        raise ValueError(f"{name!r} is not a router's device")
    return name


class RouterIndexes(dict[str, int]):
    """The only devices that addresses and routes may be written to.

    Each is looked up as it is needed, since a fip namespace has hundreds.
    """

    def __missing__(self, name: str) -> int:
        if names.is_router_device(name):
            with contextlib.suppress(OSError):
                return self.setdefault(name, socket.if_nametoindex(name))
        raise KeyError(name)


def router_names() -> dict[int, str]:
    return {
        i: name for i, name in socket.if_nameindex() if names.is_router_device(name)
    }


def exists(name: str) -> bool:
    try:
        socket.if_nametoindex(name)
    except OSError:
        return False
    return True


def read(
    inside: Netlink, host: Netlink, only: Iterable[str] | None = None
) -> tuple[dict[str, Link], dict[int, str]]:
    """The router's links, and the name of every device by index."""
    if only is None:
        bodies = inside.dump(rtnl.RTM_GETLINK, bytes(LINK_HEADER.size))
        devices = list(map(_decode, bodies))
    else:
        devices = list(filter(None, (_find(inside, name) for name in only)))
    links = {}
    for device in devices:
        if names.is_router_device(device.name):
            is_pair_end = names.is_pair_end(device.name)
            peer = _far_end(device, inside) if is_pair_end else _peer(device, host)
            link = Link(device.name, device.mac, device.mtu, device.up)
            if peer:
                link = link._replace(
                    up=link.up and peer.up, peer_mtu=peer.mtu, peer_mac=peer.mac
                )
            links[device.name] = link
    return links, {device.number: device.name for device in devices}


def read_traffic(inside: Netlink) -> dict[str, tuple[int, int, int, int]]:
    """For each router device: packets received and sent, then bytes likewise."""
    traffic = {}
    for body in inside.dump(rtnl.RTM_GETLINK, bytes(LINK_HEADER.size)):
        found = netlink.attributes(body, LINK_HEADER.size)
        if names.is_router_device(name := netlink.text(found[IFLA_IFNAME])):
            traffic[name] = struct.unpack_from("=4Q", found[_IFLA_STATS64])
    return traffic


def bring_up_loopback() -> None:
    with Netlink() as inside:
        inside.write(_set(_LOOPBACK_INDEX, up=True))


class Editor:
    """Changes one router's links. Each device fails alone, into ``failures``."""

    def __init__(self, namespace: str, inside: Netlink, host: Netlink) -> None:
        self._namespace = namespace
        self._inside = inside
        self._host = host
        self.failures: dict[str, str] = {}

    def each(self, step: Callable[[Any], None], items: Iterable[Any]) -> None:
        for item in items:
            name = require_router_device(item if isinstance(item, str) else item[0])
            try:
                step(item)
            except OSError as error:
                self.failures.setdefault(name, str(error.strerror))

    def delete(self, name: str) -> None:
        if device := _find(self._inside, name):
            self._inside.write(_message(rtnl.RTM_DELLINK, index=device.number))

    def move_in(self, name: str) -> None:
        device = _get(self._host, name)
        with namespaces.opened(self._namespace) as descriptor:
            self._host.write(_set(device.number, IFLA_NET_NS_FD=descriptor))

    def create_veth(self, name: str, without_offload: bool) -> None:
        peer_name = names.veth_peer(name)
        # Its other end is in a namespace that was deleted, but is still held open.
        if (leftover := _find(self._host, peer_name)) and leftover.peer:
            self._host.write(_message(rtnl.RTM_DELLINK, index=leftover.number))
        self._make_pair(self._host, name)
        sysctls.disable_ipv6(peer_name)
        if without_offload:
            # The userspace datapath does not finish checksums.
            with namespaces.entered(self._namespace):
                _turn_off_checksum_offload(name)

    def join(self, pair: VethPair, anew: bool) -> None:
        name, peer_name = pair.device, names.veth_peer(pair.device)
        with namespaces.entered(pair.peer_namespace):
            beyond = Netlink()
        with beyond:
            if anew:
                self.delete(name)
                if leftover := _find(beyond, peer_name):
                    beyond.write(_message(rtnl.RTM_DELLINK, index=leftover.number))
                self._make_pair(beyond, name)
            mtu = {"IFLA_MTU": pair.mtu} if pair.mtu else {}
            for side, end in ((beyond, peer_name), (self._inside, name)):
                side.write(_set(_get(side, end).number, up=True, **mtu))

    def _make_pair(self, peers_side: Netlink, name: str) -> None:
        with namespaces.opened(self._namespace) as descriptor:
            inner = _attributes(IFLA_IFNAME=name, IFLA_NET_NS_FD=descriptor)
            info = _attributes(
                IFLA_INFO_KIND="veth", IFLA_INFO_DATA=_attributes(VETH_INFO_PEER=inner)
            )
            flags = netlink.CREATE | netlink.EXCLUSIVE
            peer_name = names.veth_peer(name)
            peers_side.write(
                _message(
                    rtnl.RTM_NEWLINK, flags, IFLA_IFNAME=peer_name, IFLA_LINKINFO=info
                )
            )

    def configure(self, setting: LinkSetting) -> None:
        device = _get(self._inside, setting.name)
        mtu = {"IFLA_MTU": setting.mtu} if setting.mtu else {}
        if peer := _peer(device, self._host):
            self._host.write(_set(peer.number, up=True, **mtu))
        if device.mac != setting.mac:
            # Down meanwhile, so that the link-local address follows the MAC.
            self._inside.write(
                _set(device.number, up=False),
                _set(device.number, IFLA_ADDRESS=setting.mac.hex(":")),
            )
        # Two messages: a port whose MTU is refused still comes up.
        self._inside.write(_set(device.number, **mtu), _set(device.number, up=True))


def _decode(body: bytes) -> _Device:
    _, _, index, flags, _ = LINK_HEADER.unpack_from(body)
    found = netlink.attributes(body, LINK_HEADER.size)
    kind = netlink.attributes(found.get(IFLA_LINKINFO, b"")).get(IFLA_INFO_KIND)
    has_peer = kind == b"veth\0" and IFLA_LINK_NETNSID in found
    return _Device(
        number=index,
        name=netlink.text(found[IFLA_IFNAME]),
        mac=found.get(IFLA_ADDRESS, b""),
        mtu=netlink.number(found[IFLA_MTU]),
        up=bool(flags & IFF_UP),
        peer=netlink.number(found[IFLA_LINK]) if has_peer else None,
        peer_namespace=found.get(IFLA_LINK_NETNSID, b""),
    )


def _get(connection: Netlink, name: str, elsewhere: bytes = b"") -> _Device:
    query = netlink.attribute(IFLA_IFNAME, name.encode() + b"\0")
    if elsewhere:
        query += netlink.attribute(_IFLA_TARGET_NETNSID, elsewhere)
    return _decode(connection.get(rtnl.RTM_GETLINK, bytes(LINK_HEADER.size) + query))


def _find(connection: Netlink, name: str, elsewhere: bytes = b"") -> _Device | None:
    try:
        return _get(connection, name, elsewhere)
    except OSError as error:
        # A namespace that is being deleted has lost its number.
        if error.errno != errno.ENODEV and not (
            elsewhere and error.errno == errno.EINVAL
        ):
            raise
        return None


def _far_end(pair: _Device, inside: Netlink) -> _Device | None:
    return _find(inside, names.veth_peer(pair.name), pair.peer_namespace)


def _peer(device: _Device, host: Netlink) -> _Device | None:
    peer = _find(host, names.veth_peer(device.name)) if device.peer else None
    return peer if peer and peer.number == device.peer else None


def _attributes(**values: object) -> dict[str, object]:
    return {"attrs": list(values.items())}


def _message(
    kind: int, flags: int = 0, index: int = 0, up: bool | None = None, **values: object
) -> Message:
    message = ifinfmsg()
    message.update(_attributes(**values), index=index)
    if up is not None:
        message.update(flags=IFF_UP if up else 0, change=IFF_UP)
    message.encode()
    return Message(kind, flags, bytes(message.data[16 : message["header"]["length"]]))


def _set(index: int, **values: Any) -> Message:
    return _message(rtnl.RTM_SETLINK, index=index, **values)


def _turn_off_checksum_offload(name: str) -> None:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        for command in (_ETHTOOL_SRXCSUM, _ETHTOOL_STXCSUM):
            value = ctypes.create_string_buffer(struct.pack("=II", command, 0))
            request = struct.pack("16sP16x", name.encode(), ctypes.addressof(value))
            fcntl.ioctl(handle, _SIOCETHTOOL, request)
