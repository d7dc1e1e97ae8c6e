"""Reads all that the kernel holds for one router."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

from l3_route_agent.dataplane import (
    gates,
    links,
    namespaces,
    netlink,
    nexthops,
    nftables,
    routing,
    sysctls,
)
from l3_route_agent.dataplane.netlink import Netlink
from l3_route_agent.model import names
from l3_route_agent.model.kernel import Elements, Observed, RuleOptions


class _Version(NamedTuple):
    """The kernel's own proof that netfilter has not changed."""

    namespace: int | None
    generation: int
    legacy_shape: tuple[bytes, ...]


# Finding the gates takes two processes, so the answer stands while its version does.
_gates: dict[str, tuple[_Version, gates.Gates]] = {}


def observe(
    namespace: str,
    devices: Sequence[str],
    sysctl_names: Sequence[str],
    options: RuleOptions,
    use_ipv6: bool,
) -> Observed | None:
    """None if the namespace does not exist."""
    stranded = frozenset(
        filter(links.exists, map(links.require_router_device, devices))
    )
    try:
        with (
            Netlink() as host,
            namespaces.entered(namespace),
            Netlink() as inside,
            Netlink(netlink.NETFILTER) as netfilter,
        ):
            found_links, device_names = links.read(inside, host)
            own = {i: n for i, n in device_names.items() if names.is_router_device(n)}
            rules = nftables.read_rules(netfilter)
            elements: Elements | None = None
            if rules:
                elements = nftables.read_elements(netfilter)
            found_gates = _read_gates(namespace, netfilter, use_ipv6)
            singles, groups = nexthops.read(inside, device_names)
            return Observed(
                sysctls=sysctls.read(sysctl_names),
                links=found_links,
                stranded=stranded,
                addresses=routing.read_addresses(inside, own),
                routes=routing.read_routes(inside, device_names),
                elements=elements,
                rules_intact=nftables.are_ours(rules, options),
                armed=all(found_gates.open),
                iptables_digest=found_gates.digest,
                nexthops=singles,
                groups=groups,
            )
    except namespaces.NamespaceMissing:
        return None


def forget(namespace: str) -> None:
    _gates.pop(namespace, None)


def note_own_transaction(namespace: str) -> None:
    """A write to our table leaves iptables as it was."""
    if known := _gates.get(namespace):
        version, found = known
        _gates[namespace] = version._replace(generation=version.generation + 1), found


def _read_gates(namespace: str, netfilter: Netlink, use_ipv6: bool) -> gates.Gates:
    with contextlib.closing(gates.LegacyTables()) as legacy:
        generation = nftables.generation(netfilter)
        version = _Version(namespaces.identity(namespace), generation, legacy.shape())
    known = _gates.get(namespace)
    if known is None or known[0] != version:
        untouched = version.generation == 1 and not version.legacy_shape
        found = gates.Gates([False], b"") if untouched else gates.read(use_ipv6)
        known = _gates[namespace] = version, found
    return known[1]
