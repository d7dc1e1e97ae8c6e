"""Reads all that the kernel holds in one namespace."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from l3_route_agent.dataplane import (
    iptables,
    limits,
    links,
    multicast,
    namespaces,
    netlink,
    nexthops,
    nftables,
    policy,
    routing,
    sysctls,
)
from l3_route_agent.dataplane.netlink import Netlink
from l3_route_agent.model import names, shares
from l3_route_agent.model.kernel import (
    MAIN_TABLE,
    PIN_TABLES,
    Elements,
    Observed,
    ObservedPins,
    ObservedPolicy,
    RuleOptions,
    Survey,
)


class _Version(NamedTuple):
    """The kernel's own proof that netfilter has not changed."""

    namespace: int | None
    generation: int
    legacy_shape: tuple[bytes, ...]


# Finding the marks takes two processes, so the answer stands while its version does.
_summaries: dict[str, tuple[_Version, iptables.Summary]] = {}


def observe(namespace: str, survey: Survey) -> Observed | None:
    """None if the namespace does not exist."""
    stranded = _stranded(survey)
    try:
        with Netlink() as host, namespaces.entered(namespace), Netlink() as inside:
            extent = _extent(inside, survey)
            rules = extent.rules if extent else policy.read_rules(inside)
            found_links, device_names = links.read(
                inside, host, extent.devices if extent else None
            )
            own = {i: n for i, n in device_names.items() if names.is_router_device(n)}
            options = survey.rule_options and RuleOptions(*survey.rule_options)
            pin_rules = [each for each in rules if each.table in PIN_TABLES]
            all_tables = survey.policy or bool(pin_rules or (options and options.pins))
            routes = (
                routing.read_some_routes(inside, device_names, extent.tables)
                if extent
                else routing.read_routes(inside, device_names, all_tables)
            )
            others = [r for r in routes if r.table != MAIN_TABLE] if all_tables else []
            found_policy = ObservedPolicy([], [], {})
            if survey.policy:
                found_policy = ObservedPolicy(
                    [each for each in rules if each.table not in PIN_TABLES],
                    [each for each in others if each.table not in PIN_TABLES],
                    policy.read_neighbours(inside, own),
                )
            if others:
                routes = [route for route in routes if route.table == MAIN_TABLE]
            return Observed(
                sysctls.read(survey.sysctls),
                found_links,
                stranded,
                routing.read_some_addresses(inside, own)
                if extent
                else routing.read_addresses(inside, own),
                routes,
                *_read_netfilter(namespace, options, survey.use_ipv6),
                *nexthops.read(inside, device_names),
                found_policy,
                [
                    each
                    for index, device in own.items()
                    if device in survey.limited
                    for each in limits.read(inside, device, index)
                ],
                ObservedPins(pin_rules, [r for r in others if r.table in PIN_TABLES]),
                [own[index] for index in multicast.vrrp_indexes() & own.keys()]
                if options and options.vrrp_subnet
                else [],
            )
    except namespaces.NamespaceMissing:
        return None


def _extent(inside: Netlink, survey: Survey) -> shares.Extent | None:
    if survey.tables is None:
        return None
    rules = policy.read_some_rules(inside, survey.devices, survey.tables)
    return shares.extent(set(survey.devices), survey.tables, rules)


def _stranded(survey: Survey) -> frozenset[str]:
    devices = list(map(links.require_router_device, survey.devices))
    stranded = {
        each for each in devices if not names.is_pair_end(each) and links.exists(each)
    }
    if survey.peer_namespace:
        veth_pairs = set(filter(names.is_pair_end, devices))
        with (
            contextlib.suppress(namespaces.NamespaceMissing),
            namespaces.entered(survey.peer_namespace),
        ):
            veth_pairs = {
                each for each in veth_pairs if not links.exists(names.veth_peer(each))
            }
        stranded |= veth_pairs
    return frozenset(stranded)


def _read_netfilter(
    namespace: str, options: RuleOptions | None, use_ipv6: bool
) -> tuple[Elements | None, bool, bool, bytes]:
    """The elements, whether the rules are intact and armed, and iptables' digest."""
    if options is None:
        return None, True, True, b""
    with Netlink(netlink.NETFILTER) as netfilter:
        rules = nftables.read_rules(netfilter)
        elements = nftables.read_elements(netfilter, options) if rules else None
        found = _read_iptables(namespace, netfilter, use_ipv6)
    intact = nftables.are_ours(rules, options)
    return elements, intact, all(found.armed), found.digest


def forget(namespace: str) -> None:
    _summaries.pop(namespace, None)


@contextlib.contextmanager
def own_transaction(namespace: str) -> Iterator[None]:
    """A write to our table leaves iptables as it was."""
    known = _summaries.get(namespace)
    yield
    # One that was read meanwhile may count this write already.
    if known and _summaries.get(namespace) is known:
        version, found = known
        _summaries[namespace] = (
            version._replace(generation=version.generation + 1),
            found,
        )


def exact_iptables(namespace: str, use_ipv6: bool) -> iptables.Summary:
    """A legacy table can change and keep its shape, so it is read again."""
    known = _summaries.get(namespace)
    if known and known[0].legacy_shape:
        forget(namespace)
    with namespaces.entered(namespace), Netlink(netlink.NETFILTER) as netfilter:
        return _read_iptables(namespace, netfilter, use_ipv6)


def _read_iptables(
    namespace: str, netfilter: Netlink, use_ipv6: bool
) -> iptables.Summary:
    with contextlib.closing(iptables.LegacyTables()) as legacy:
        generation = nftables.generation(netfilter)
        version = _Version(namespaces.identity(namespace), generation, legacy.shape())
    known = _summaries.get(namespace)
    if known is None or known[0] != version or len(known[1].saved) != 1 + use_ipv6:
        untouched = version.generation == 1 and not version.legacy_shape
        nothing = iptables.Summary([False], b"", [""] * (1 + use_ipv6))
        found = nothing if untouched else iptables.read(use_ipv6)
        known = _summaries[namespace] = version, found
    return known[1]
