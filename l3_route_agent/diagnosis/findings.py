"""Words each step that the agent would take as a fault of the object that it mends."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from l3_route_agent.model import ip, nat
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.kernel import BridgePort, GroupSetting, Observed
from l3_route_agent.plan import ports, steps
from l3_route_agent.plan.preview import preview
from l3_route_agent.plan.weights import GroupTable

_MISSING, _STRAY = "is missing", "should not be there"
_REPLACED = "is replaced by the "
_IPTABLES_OFF = "does not hand packets to our table"
_REMOVING = (
    *(steps.Unplug, steps.RemoveAddresses, steps.Routes),
    *(steps.Rules, steps.Neighbours, steps.Limits),
)


class Finding(NamedTuple):
    subject: str
    fault: str

    def as_change(self) -> tuple[str, str, str]:
        """What the agent would do about it: an action, its object, and any detail."""
        subject, fault = self
        if fault == _STRAY:
            return "remove", subject, ""
        if fault.startswith(_MISSING):
            return "add", subject, "by keepalived" * fault.endswith("keepalived")
        if fault.startswith(_REPLACED):
            return "change", fault.removeprefix(_REPLACED), f"becomes the {subject}"
        if fault == _IPTABLES_OFF:
            return (
                "change",
                subject,
                "stock's NAT and scope rules give way to our table",
            )
        return "change", subject, f"it {fault}"


def findings(
    desired: Desired,
    observed: Observed | None,
    rows: Mapping[str, BridgePort],
    saved_memory: Mapping[str, Any],
) -> list[Finding]:
    """Empty if the agent would write nothing, and waits for nothing."""
    if observed is None:
        return [Finding("namespace", _MISSING)]
    planned, result = preview(desired, observed, rows, saved_memory)
    found = [
        *(
            (f"port {d}", ports.port_fault(d, observed, rows))
            for d in sorted(result.lost)
        ),
        *(each for step in planned for each in _word(step, desired, observed, rows)),
        *((each, f"{_MISSING}: see keepalived") for each in result.awaited),
    ]
    return list(dict.fromkeys(Finding(str(s), str(fault)) for s, fault in found))


def removals(
    step: steps.Step,
    desired: Desired,
    observed: Observed,
    rows: Mapping[str, BridgePort],
) -> Iterator[str]:
    """The objects that a step takes away, or puts others in the place of."""
    found = _word(step, desired, observed, rows) if isinstance(step, _REMOVING) else ()
    for subject, fault in found:
        if fault == _STRAY:
            yield str(subject)
        elif fault.startswith(_REPLACED):
            yield fault.removeprefix(_REPLACED)


def _word(
    step: steps.Step,
    desired: Desired,
    observed: Observed,
    rows: Mapping[str, BridgePort],
) -> Iterator[tuple[object, str]]:
    match step:
        case steps.Plug(plugging):
            yield from _port_settings(plugging, observed, rows)
        case steps.Unplug(stale):
            yield from ((f"port {name}", _STRAY) for name in stale.links + stale.rows)
        case steps.Sysctls(values):
            for name, value in values.items():
                if (found := observed.sysctls[name]) != value:
                    yield f"sysctl net/{name}", f"is {found}, not {value}"
        case steps.Table():
            yield from _table(step, observed)
        case steps.RestoreIptables():
            yield "iptables", _IPTABLES_OFF
        case steps.VerifyIptables(_, verified) if verified:
            yield "iptables", "has other rules than the agent last found right"
        case steps.AddAddresses(addresses):
            yield from ((each, _MISSING) for each in addresses)
        case steps.RemoveAddresses(addresses):
            yield from ((each, _STRAY) for each in addresses)
        case steps.Routes(changes):
            every = reversed(
                (*observed.routes, *observed.policy.routes, *observed.pins.routes)
            )
            in_place = {(route.table, *route[:3]): route for route in every}
            for install, route in changes:
                rival = in_place.get((route.table, *route[:3]))
                fault = f"{_REPLACED}{rival}" if rival else _MISSING
                yield route, fault if install else _STRAY
        case steps.Limits(limits):
            policing = {(h, *limit[:2]): limit for h, limit in observed.limits}
            for install, limit, handle in limits:
                if install and handle:
                    terms = policing[handle, limit.device, limit.direction].terms
                    yield limit, f"is {terms}, not {limit.terms}"
                else:
                    yield limit, _MISSING if install else _STRAY
        case steps.Batch(changes):
            for each in changes:
                subject = str(each).removeprefix("stray ")
                yield subject, _MISSING if each.install else _STRAY
        case steps.AddNexthops(wanted):
            for _, leg in wanted:
                yield f"nexthop object for {ip.show(leg.nexthop)}", _MISSING
        case steps.Steer(table, _, settings, _, rules):
            yield from ((rule, _MISSING if adds else _STRAY) for adds, rule in rules)
            for each in settings:
                yield f"nexthop group {each.number}", _group(each, table)
        case steps.DeleteNexthops(numbers):
            yield from ((f"nexthop object {number}", _STRAY) for number in numbers)


def _port_settings(
    plugging: ports.Plugging, observed: Observed, rows: Mapping[str, BridgePort]
) -> Iterator[tuple[str, str]]:
    """A repair plugs no port, so each of these has its device and its row."""
    mtus = {pair.device: pair.mtu for pair, _ in plugging.join}
    for name, mac, mtu in plugging.configure:
        mtus[name] = mtu
        if (found := observed.links[name].mac) != mac:
            yield f"port {name}", f"has the MAC {found.hex(':')}, not {mac.hex(':')}"
    for name, mtu in mtus.items():
        link = observed.links[name]
        for other in {link.mtu, link.peer_mtu} - {None, mtu} if mtu else ():
            yield f"port {name}", f"has the MTU {other}, not {mtu}"
    for wanted in plugging.write_rows:
        found_labels, labels = (
            f"{r.port_id} {r.mac}" for r in (rows[wanted.name], wanted)
        )
        yield f"port {wanted.name}", f"is labelled {found_labels} in OVS, not {labels}"


def _table(step: steps.Table, observed: Observed) -> Iterator[tuple[str, str]]:
    change = step.change
    if observed.elements is None:
        yield "nftables table", f"{_MISSING}, or lacks a set"
        return
    if change.rebuild:
        yield "nftables table", "has other rules than ours"
    for name, added in change.add.items():
        live = observed.elements[name]
        for key in sorted({*change.delete.get(name, live), *added}, key=nat.show):
            subject = f"nftables {name} {nat.show(key)}"
            if key not in live or key not in added:
                yield subject, _STRAY if key in live else _MISSING
            elif live[key] != added[key]:
                yield (
                    subject,
                    f"maps to {nat.show(live[key])}, not {nat.show(added[key])}",
                )


def _group(wanted: GroupSetting, table: GroupTable) -> str:
    group = table.groups[wanted.number]
    lacking = wanted.weights.keys() - group.weights.keys()
    if lacking:
        legs = sorted(leg for leg, number in table.ids.items() if number in lacking)
        return "lacks " + ", ".join(ip.show(leg.nexthop) for leg in legs)
    if group.weights.keys() != wanted.weights.keys():
        return "has a member that it should not"
    if group.weights != wanted.weights:
        return "has other weights than its routes"
    return f"has the idle time {group.idle_seconds} s, not {wanted.idle_seconds} s"
