"""Edits by hand, chosen from whatever a namespace holds, and what must come back."""

import json
import re

from functional.node import kernel_state
from functional.sandbox.stack import EXTENSION

_VERSIONS = ("-4", "-6")
_STRAY = "172.22.0.1"
_STRAY_MAC = "02:00:00:22:00:01"
_PAIR_ENDS = ("rfp-", "fpr-")
# The kernel's own, and what it has learned from advertisements.
_NOT_OURS = re.compile(r"table local|^fe80::/64|proto ra")
_KERNELS_RULES = (0, 32766, 32767)


def contents(namespace):
    """By the standard tools, and without what a repair may number afresh."""
    return {
        # A new veth pair has new MACs.
        "links": {
            name: (mtu, is_up, [a for a in addresses if not a[0].startswith("fe80")])
            if name.startswith(_PAIR_ENDS)
            else (mac, mtu, is_up, addresses)
            for name, (mac, mtu, is_up, addresses) in kernel_state.links(
                namespace
            ).items()
        },
        "routes": [
            each
            for each in kernel_state.routes(namespace, "all")
            if not _NOT_OURS.search(each)
        ],
        "rules": kernel_state.rules(namespace),
        "neighbours": [
            re.sub(r"(dev (rfp|fpr)-\S+).*", r"\1", each)
            for each in kernel_state.permanent_neighbours(namespace)
        ],
        "nftables": kernel_state.has_our_table(namespace)
        and kernel_state.our_table(namespace),
        "iptables": sorted(
            rule for v in (4, 6) for rule in kernel_state.iptables_rules(namespace, v)
        ),
    }


def possible(namespace, name):
    """{kind of edit: its commands}. Some end the namespace's traffic for a while."""
    found = {}
    for find in (_devices, _routing, _netfilter):
        for kind, command in find(namespace):
            found.setdefault(kind, []).append(command)
    return found | {"delete the namespace": [f"ip netns delete {name}"]}


def _devices(namespace):
    for link in namespace.ip("address"):
        if (device := link["ifname"]) == "lo":
            continue
        yield "set a device down", f"ip link set {device} down"
        yield "delete a device", f"ip link delete {device}"
        yield "change an MTU", f"ip link set {device} mtu 1300"
        yield "flush a device's addresses", f"ip -4 address flush dev {device}"
        yield "change a MAC", f"ip link set {device} address {_STRAY_MAC}"
        if not device.startswith(_PAIR_ENDS):
            yield "unplug a port", f"ovs-vsctl del-port {device}"
        for each in link["addr_info"]:
            if each["scope"] == "global" and not each.get("dynamic"):
                cidr = f"{each['local']}/{each['prefixlen']}"
                yield "delete an address", f"ip address delete {cidr} dev {device}"


def _routing(namespace):
    for version in _VERSIONS:
        for each in namespace.ip(version, "route", "show", "table", "all"):
            table, prefix = each.get("table", "main"), each["dst"]
            if table == "local" or prefix == "fe80::/64":
                continue
            route = f"{prefix} table {table} metric {each.get('metric', 0)}"
            kind = each.get("type", "unicast")
            yield (
                "delete a route",
                f"ip {version} route delete {kind} {route} scope nowhere",
            )
        for each in namespace.ip(version, "rule"):
            if (priority := each["priority"]) not in _KERNELS_RULES:
                yield "delete a rule", f"ip {version} rule delete priority {priority}"
    for each in namespace.ip("nexthop"):
        yield "delete a nexthop object", f"ip nexthop delete id {each['id']}"
    for each in namespace.ip("neigh", "show", "nud", "permanent"):
        yield "delete a neighbour", f"ip neigh delete {each['dst']} dev {each['dev']}"
    for each in namespace.ip("link"):
        if (device := each["ifname"]).startswith(("qr-", "sg-")):
            yield "add a route", f"ip route add {_STRAY} dev {device} proto static"


def _netfilter(namespace):
    for entry in json.loads(namespace.run("nft", "-j", "list", "ruleset"))["nftables"]:
        ((kind, each),) = entry.items()
        if kind == "table" and each["name"] == EXTENSION:
            yield "flush the ruleset", "nft flush ruleset"
            yield "delete our table", f"nft delete table {each['family']} {EXTENSION}"
        elif each.get("table") == EXTENSION and (kind == "chain" or "elem" in each):
            place = f"{each['family']} {EXTENSION} {each['name']}"
            yield f"flush an nftables {kind}", f"nft flush {kind} {place}"
    for program in ("iptables", "ip6tables"):
        saved = namespace.run(f"{program}-save")
        for table in re.findall(r"^\*(\w+)", saved, re.MULTILINE):
            yield "flush an iptables table", f"{program} --table {table} --flush"
