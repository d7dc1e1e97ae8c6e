"""Reads all that the kernel holds for one router."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from l3_route_agent.dataplane import (
    gates,
    links,
    namespaces,
    netlink,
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
_armed: dict[str, tuple[_Version, bool]] = {}


def observe(
    namespace: str,
    devices: Sequence[str],
    sysctl_names: Sequence[str],
    options: RuleOptions,
    use_ipv6: bool,
) -> Observed | None:
    """None if the namespace does not exist."""
    expected_rules = nftables.expected_rules(options)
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
            return Observed(
                sysctls=sysctls.read(sysctl_names),
                links=found_links,
                stranded=stranded,
                addresses=routing.read_addresses(inside, own),
                routes=routing.read_routes(inside, device_names),
                elements=elements,
                rules_intact=rules == expected_rules,
                armed=_is_armed(namespace, netfilter, use_ipv6),
            )
    except namespaces.NamespaceMissing:
        return None


def forget(namespace: str) -> None:
    _armed.pop(namespace, None)


@contextlib.contextmanager
def own_transaction(namespace: str) -> Iterator[None]:
    """Around one write to our table, which leaves the gates as they were."""
    yield
    if known := _armed.get(namespace):
        version, armed = known
        _armed[namespace] = version._replace(generation=version.generation + 1), armed


def _is_armed(namespace: str, netfilter: Netlink, use_ipv6: bool) -> bool:
    version = _Version(
        namespaces.identity(namespace),
        nftables.generation(netfilter),
        gates.legacy_shape(),
    )
    known_version, armed = _armed.get(namespace, (None, False))
    if known_version != version:
        untouched = version.generation == 1 and not version.legacy_shape
        armed = not untouched and all(gates.open_gates(use_ipv6))
        _armed[namespace] = version, armed
    return armed
