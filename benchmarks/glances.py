"""Checks of a result, nearly all quick enough to make while the clock runs."""

import collections
import errno
import re
import socket

from pyroute2.netlink import rtnl

from functional.sandbox import hosts
from l3_route_agent.dataplane import codec, lookups, netlink
from l3_route_agent.model import ip
from l3_route_agent.model.status import Sync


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


def in_sync(running):
    """Our passes never raise, so one that failed would otherwise look fast."""
    return running.services is None or all(
        result.sync is Sync.IN_SYNC
        for router in running.router_info.values()
        for result in router._status.results.values()
    )


def assert_translated(namespace, floating_ips):
    """Too slow for the clock. Each VM is named once for each direction."""
    rules = namespace.run("iptables-save") + namespace.run("nft", "list", "maps")
    named = collections.Counter(re.findall(r"[\d.]{7,}", rules))
    assert all(named[each["fixed_ip_address"]] >= 2 for each in floating_ips)


def shared_namespaces(router):
    ports = router.get("_floatingip_agent_interfaces", ())
    return [hosts.Namespace(f"fip-{port['network_id']}") for port in ports]
