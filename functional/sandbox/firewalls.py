"""Turns a test host into a stateful firewall with one port, and makes it hang."""

import json

_STATEFUL = """
table inet firewall {
    counter connections {}
    chain forward {
        type filter hook forward priority 0;
        ct state invalid drop
        ct status & confirmed == 0 meta l4proto tcp counter name connections
    }
}"""
_HUNG = """
table inet hung {
    chain arriving {
        type filter hook prerouting priority 0; policy drop;
        icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } accept
    }
}"""


def make_firewall(host, routes):
    """It passes only the TCP connections of which it sees both directions."""
    host.run("nft", "-f", "-", stdin=_STATEFUL)
    host.set_sysctls(
        {
            "net/ipv4/ip_forward": 1,
            "net/ipv6/conf/all/forwarding": 1,
            "net/netfilter/nf_conntrack_tcp_loose": 0,
            **{f"net/ipv4/conf/{each}/send_redirects": 0 for each in ("all", "eth0")},
        }
    )
    for prefix, nexthop in routes.items():
        host.run("ip", "route", "add", prefix, "via", nexthop)
    return host


def connections_seen(host):
    listed = host.run(
        *["nft", "--json", "list", "counter", "inet", "firewall", "connections"]
    )
    return json.loads(listed)["nftables"][-1]["counter"]["packets"]


def hang(host):
    """It still answers ARP and neighbour discovery."""
    host.run("nft", "-f", "-", stdin=_HUNG)


def unhang(host):
    host.run("nft", "delete", "table", "inet", "hung")
