"""What IPv6 neighbour discovery has taught the current namespace."""

import socket

from pyroute2.netlink import rtnl
from pyroute2.netlink.rtnl.ndmsg import NUD_NOARP, NUD_PERMANENT

from l3_route_agent.dataplane import codec, links, policy, routing
from l3_route_agent.dataplane.netlink import Message, Netlink


def forget() -> None:
    """The kernel forgets IPv4's neighbours by itself, with a device's last address."""
    with Netlink() as connection:
        removals = _removals(connection, links.router_names())
    for cause in routing.send(removals, lambda message, _: message).values():
        raise OSError(f"cannot remove what IPv6 has learned: {cause}")


def _removals(connection: Netlink, devices: dict[int, str]) -> list[Message]:
    found = []
    query = codec.ADDRESS_HEADER.pack(socket.AF_INET6, 0, 0, 0, 0)
    for body in connection.dump(rtnl.RTM_GETADDR, query):
        index = codec.ADDRESS_HEADER.unpack_from(body)[-1]
        if index in devices and not codec.decode_address(body, devices):
            found.append(Message(rtnl.RTM_DELADDR, 0, body))
    query = codec.ROUTE_HEADER.pack(
        socket.AF_INET6, 0, 0, 0, 0, rtnl.rt_proto["ra"], 0, 0, 0
    )
    for body in connection.dump_matching(rtnl.RTM_GETROUTE, query):
        found.append(Message(rtnl.RTM_DELROUTE, 0, body))
    query = policy.NEIGHBOUR_HEADER.pack(socket.AF_INET6, 0, 0, 0, 0)
    for body in connection.dump(rtnl.RTM_GETNEIGH, query):
        _, index, state, _, _ = policy.NEIGHBOUR_HEADER.unpack_from(body)
        if index in devices and not state & (NUD_NOARP | NUD_PERMANENT):
            found.append(Message(rtnl.RTM_DELNEIGH, 0, body))
    return found
