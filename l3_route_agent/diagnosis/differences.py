"""How the kernel and OVS differ from what is desired, in words, object by object."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from l3_route_agent.model import ip, nat
from l3_route_agent.model.candidates import Candidates, weights_of
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.health import Health
from l3_route_agent.model.kernel import (
    BUCKETS,
    BridgePort,
    Group,
    Leg,
    Link,
    Observed,
    Route,
)
from l3_route_agent.model.policy import Policy
from l3_route_agent.model.router import Port
from l3_route_agent.plan import (
    addresses,
    groups,
    guards,
    owners,
    policy,
    ports,
    routes,
    sysctls,
)


class Difference(NamedTuple):
    subject: str
    finding: str


def differences(
    desired: Desired,
    observed: Observed | None,
    rows: Mapping[str, BridgePort],
    lent: frozenset[bytes] = frozenset(),
) -> list[Difference]:
    """Empty exactly when a newly started agent would write nothing."""
    if observed is None:
        return [Difference("namespace", "is missing")]
    desired = owners.in_role(desired, observed)
    awaited = owners.awaited(desired, observed)
    observed = owners.own_part(desired, observed)
    stale = addresses.stale_addresses(desired, observed, lent)
    missing = addresses.missing_addresses(desired.addresses + desired.aliases, observed)
    return [
        *_ports(desired, observed, rows),
        *(
            Difference(
                f"sysctl net/{name}", f"is {observed.sysctls[name]}, not {value}"
            )
            for name, value in sysctls.plan_sysctls(desired.sysctls, observed).items()
        ),
        *(Difference(str(address), "is missing") for address in missing),
        *(Difference(str(address), "should not be there") for address in stale),
        *_netfilter(desired, observed),
        *(Difference(str(each), "is missing: see keepalived") for each in awaited),
        *_routes(desired, observed),
        *_policy(desired.policy, observed),
    ]


def _ports(
    desired: Desired, observed: Observed, rows: Mapping[str, BridgePort]
) -> Iterator[Difference]:
    for port in desired.router.ports:
        fault = ports.port_fault(port.device, observed, rows)
        for finding in [fault] if fault else _port_settings(port, observed, rows):
            yield Difference(f"port {port.device}", finding)
    for device, _, _, mtu in desired.policy.joints:
        fault = ports.port_fault(device, observed, rows)
        for finding in [fault] if fault else _mtus(observed.links[device], mtu):
            yield Difference(f"port {device}", finding)
    keep = frozenset(desired.devices)
    stale = ports.plan_unplugging(desired.namespace, keep, observed.links, rows)
    for name in dict.fromkeys(stale.links + stale.rows):
        yield Difference(f"port {name}", "should not be there")


def _port_settings(
    port: Port, observed: Observed, rows: Mapping[str, BridgePort]
) -> Iterator[str]:
    link, mac = observed.links[port.device], port.mac.hex(":")
    if link.mac != port.mac:
        yield f"has the MAC {link.mac.hex(':')}, not {mac}"
    yield from _mtus(link, port.mtu)
    row = rows[ports.row_name(link.name, link.is_veth)]
    if (row.port_id, row.mac) != (port.id, mac):
        yield f"is labelled {row.port_id} {row.mac} in OVS, not {port.id} {mac}"


def _mtus(link: Link, wanted: int | None) -> Iterator[str]:
    for mtu in {link.mtu, link.peer_mtu} - {None, wanted} if wanted else ():
        yield f"has the MTU {mtu}, not {wanted}"


def _policy(wanted: Policy, observed: Observed) -> Iterator[Difference]:
    tables = policy.choose_tables(wanted, observed, lambda _: Health.UNKNOWN)
    changes: list[Any] = [
        *policy.plan_neighbours(wanted, observed),
        *policy.plan_tables(policy.table_routes(wanted, tables), observed),
        *policy.plan_rules(wanted, observed),
    ]
    for change in changes:
        finding = "is missing" if change.install else "should not be there"
        yield Difference(str(change).removeprefix("stray "), finding)


def _netfilter(desired: Desired, observed: Observed) -> Iterator[Difference]:
    if not desired.elements:
        return
    if not observed.armed:
        yield Difference("iptables", "does not hand packets to our table")
    if observed.elements is None:
        yield Difference("nftables table", "is missing, or lacks a set")
        return
    if not observed.rules_intact:
        yield Difference("nftables table", "has other rules than ours")
    for name, wanted in desired.elements.items():
        live = observed.elements[name]
        changed = {key for key, _ in wanted.items() ^ live.items()}
        for key in sorted(changed, key=nat.show):
            yield Difference(
                f"nftables {name} {nat.show(key)}", _element(key, wanted, live)
            )


def _element(key: Any, wanted: Mapping[Any, Any], live: Mapping[Any, Any]) -> str:
    if key not in live:
        return "is missing"
    if key not in wanted:
        return "should not be there"
    return f"maps to {nat.show(live[key])}, not {nat.show(wanted[key])}"


def _routes(desired: Desired, observed: Observed) -> Iterator[Difference]:
    """A leg that is out of use is no difference: health may have taken it out."""
    selection = desired.selection
    live = groups.live_routes(selection.ecmp, observed)
    classic = selection.ecmp
    if desired.settings.use_groups:
        classic = {
            p: selection.ecmp[p]
            for p, route in live.items()
            if route.legs and not desired.virtual
        }
    ecmp = {p: each for p, each in selection.ecmp.items() if p not in classic}
    ids = groups.nexthop_ids(observed)
    for leg in sorted({c.leg for each in ecmp.values() for c in each} - ids.keys()):
        yield Difference(f"nexthop object for {ip.show(leg.gateway)}", "is missing")

    # That equal groups have yet to merge is no difference.
    usable = groups.with_objects(ecmp, ids)
    plan = groups.plan_groups(usable, live, observed, ids, True, merge=False)
    for number, candidates in plan.candidates_of.items():
        group = observed.groups.get(number)
        if fault := group and _group_fault(group, candidates, ids):
            yield Difference(f"nexthop group {number}", fault)
    for number in groups.stale_objects(observed, plan, ids):
        yield Difference(f"nexthop object {number}", "should not be there")

    shapes = groups.shape_routes(
        selection, plan, classic, live, observed, lambda _: Health.UNKNOWN
    )
    served = guards.presumably_served(desired, observed)
    closed = guards.closed_routes(desired, observed, served)
    wanted = routes.wanted_routes(desired, closed, shapes)
    in_place: dict[tuple[Any, ...], Route] = {
        r[:3]: r for r in reversed(observed.routes)
    }
    for install, route in routes.plan_routes(desired, observed, wanted):
        finding = "is missing" if install else "should not be there"
        if install and route[:3] in in_place:
            finding = f"is replaced by the {in_place[route[:3]]}"
        yield Difference(str(route), finding)


def _group_fault(
    group: Group, candidates: Candidates, ids: Mapping[Leg, int]
) -> str | None:
    members = [each for each in candidates if ids[each.leg] in group.weights]
    if len(members) < len(group.weights):
        return "has a member that it should not"
    if len({each.tier for each in members}) > 1:
        return "mixes nexthops of different distances"
    wanted = {ids[leg]: weight for leg, weight in weights_of(members).items()}
    # A fresh copy's weights are its bucket counts.
    if group.weights != wanted and sum(group.weights.values()) != BUCKETS:
        return "has other weights than its routes"
    return None
