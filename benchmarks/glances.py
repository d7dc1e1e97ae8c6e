"""Looks at the kernel that are quick enough to take while the clock runs."""

import errno
import socket

from pyroute2.netlink import rtnl

from functional.sandbox import hosts
from l3_route_agent.dataplane import codec, lookups, netlink
from l3_route_agent.model import ip


def _asking(namespace, question):
    try:
        with hosts.entered(namespace.namespace), netlink.Netlink() as connection:
            return question(connection)
    except OSError as error:
        # It does not exist, or has no namespace behind it yet.
        if error.errno not in (errno.ENOENT, errno.EINVAL):
            raise
        return False


def holds(namespace, address):
    return _asking(namespace, lambda c: lookups.is_local(c, ip.parse_address(address)))


def routes_via(namespace, prefix, nexthop=None):
    """With no `nexthop`, through any."""

    def question(connection):
        query = codec.ROUTE_HEADER.pack(socket.AF_INET, 32, *[0] * 7)
        query += netlink.attribute(codec.RTA_DST, ip.parse_prefix(prefix).network)
        try:
            reply = connection.get(rtnl.RTM_GETROUTE, query)
        except OSError as error:
            if error.errno != errno.ENETUNREACH:
                raise
            return False
        gateway = codec.decode_gateway(
            netlink.attributes(reply, codec.ROUTE_HEADER.size)
        )
        return bool(gateway) and nexthop in (None, ip.show(gateway))

    return _asking(namespace, question)
