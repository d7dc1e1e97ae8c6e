"""A router's kernel state as the standard tools show it, apart from our readers."""

import json
import re

from functional.node.agent import BRIDGE

_SYSCTLS = (
    r"forwarding$|accept_ra$|arp_|promote_secondaries|hash_policy|liberal|compat_mode"
    r"|send_redirects|nonlocal_bind|addr_gen_mode|tcp_loose"
)
_FILLED_BY_TRAFFIC = "sender_pins", "connections", "untracked_v4", "untracked_v6"


def snapshot(namespace, ovs):
    """Comparable between two builds of the same router."""
    sysctls = namespace.run("sysctl", "--all", "--pattern", _SYSCTLS)
    return {
        "links": links(namespace),
        "routes": routes(namespace),
        "rules": rules(namespace),
        "neighbours": permanent_neighbours(namespace),
        "nexthop objects": len(namespace.ip("nexthop")),
        "sysctls": sorted(sysctls.splitlines()),
        "nftables": our_table(namespace),
        "iptables": sorted(iptables_rules(namespace) + iptables_rules(namespace, 6)),
        "ovs": {
            name: ovs.vsctl("get", "Interface", name, "type", "external_ids")
            for name in ovs.ports(BRIDGE)
            if name.startswith(("qr-", "qg-", "tap"))
        },
    }


def links(namespace):
    return {
        link["ifname"]: (
            *(link["address"], link["mtu"], "UP" in link["flags"]),
            sorted((a["local"], a["prefixlen"]) for a in link["addr_info"]),
        )
        for link in namespace.ip("address")
    }


def rules(namespace):
    """Those of one priority match different packets, and stand in order of age."""
    return [
        sorted(namespace.run("ip", version, "rule").splitlines())
        for version in ("-4", "-6")
    ]


def permanent_neighbours(namespace):
    return sorted(namespace.run("ip", "neigh", "show", "nud", "permanent").splitlines())


def routes(namespace, table="main"):
    """With each group's id, which is arbitrary, replaced by its nexthops."""
    objects = {each["id"]: each for each in namespace.ip("nexthop")}

    def nexthops(match):
        members = [
            (objects[member["id"]], member.get("weight", 1))
            for member in objects.get(int(match[1]), {}).get("group", ())
        ]
        return "group " + ",".join(
            sorted(f"{m['gateway']}%{m['dev']}*{weight}" for m, weight in members)
        )

    return sorted(
        re.sub(r"nhid (\d+)", nexthops, line.strip())
        for version in ("-4", "-6")
        for line in namespace.run(
            "ip", "-oneline", version, "route", "show", "table", table
        ).splitlines()
    )


def iptables_rules(namespace, version=4):
    saved = namespace.run("iptables-save" if version == 4 else "ip6tables-save")
    return re.findall(r"^-A .*", saved, re.MULTILINE)


def has_our_table(namespace):
    return "l3_route_agent" in namespace.run("nft", "list", "tables")


def connections(namespace):
    return namespace.run("conntrack", "--dump").splitlines()


def our_table(namespace):
    listing = "nft", "--json", "--stateless", "list", "table", "inet", "l3_route_agent"
    return _sorted(json.loads(namespace.run(*listing)))


def _sorted(value, key=None):
    if isinstance(value, dict):
        varying = "handle", *["elem"] * (value.get("name") in _FILLED_BY_TRAFFIC)
        return {k: _sorted(v, k) for k, v in value.items() if k not in varying}
    if isinstance(value, list):
        items = [_sorted(item) for item in value]
        return sorted(items, key=json.dumps) if key == "elem" else items
    return value
