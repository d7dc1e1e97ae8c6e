"""Which ports to plug, mend and unplug."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from l3_route_agent.model import names
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.kernel import BridgePort, Link, Observed
from l3_route_agent.model.policy import VethPair
from l3_route_agent.model.router import Port


class LinkSetting(NamedTuple):
    """A device's wanted state. It is brought up, and an MTU of 0 is left alone."""

    name: str
    mac: bytes
    mtu: int


@dataclass
class Plugging:
    """Steps, in the order of the fields."""

    # OVS makes a lost internal device again only for a new row.
    drop_rows: list[str] = field(default_factory=list)
    drop_links: list[str] = field(default_factory=list)
    create_veths: list[str] = field(default_factory=list)
    write_rows: list[BridgePort] = field(default_factory=list)
    move_in: list[str] = field(default_factory=list)
    configure: list[LinkSetting] = field(default_factory=list)
    # Each with whether to make its pair anew.
    join: list[tuple[VethPair, bool]] = field(default_factory=list)
    # No step: those of the above that come up afresh, without what others put on them.
    reset: set[str] = field(default_factory=set)

    def __bool__(self) -> bool:
        return any(vars(self).values())

    @property
    def devices(self) -> set[str]:
        """Those that it makes or changes."""
        return {*(s.name for s in self.configure), *(j.device for j, _ in self.join)}


@dataclass
class Unplugging:
    rows: list[str]
    links: list[str]

    def __bool__(self) -> bool:
        return bool(self.rows or self.links)

    def __str__(self) -> str:
        return "stray port " + ", ".join(self.links or self.rows)


def row_name(device: str, is_veth: bool) -> str:
    return names.veth_peer(device) if is_veth else device


def port_fault(
    device: str, observed: Observed, rows: Mapping[str, BridgePort]
) -> str | None:
    """Why a port can carry nothing, as far as that is ours to mend."""
    link = observed.links.get(device)
    if link and device in observed.stranded and names.is_pair_end(device):
        return "does not lead to the fip namespace"
    if device in observed.stranded and not names.is_pair_end(device):
        return "is outside the router's namespace"
    if link is None:
        return "is missing"
    if not link.up:
        return "is down"
    if not names.is_pair_end(device) and row_name(device, link.is_veth) not in rows:
        return "is not on the integration bridge"
    return None


def lost_devices(
    desired: Desired, observed: Observed, rows: Mapping[str, BridgePort]
) -> frozenset[str]:
    return frozenset(d for d in desired.devices if port_fault(d, observed, rows))


def wired_devices(observed: Observed, rows: Mapping[str, BridgePort]) -> frozenset[str]:
    return frozenset(
        link.name
        for link in observed.links.values()
        if names.is_pair_end(link.name)
        or ((row := rows.get(row_name(link.name, link.is_veth))) and row.wired)
    )


def plan_plugging(
    desired: Desired,
    observed: Observed,
    rows: Mapping[str, BridgePort],
    leave_alone: frozenset[str] = frozenset(),
) -> Plugging:
    plugging = Plugging()
    for port in desired.router.ports:
        if port.device not in leave_alone:
            _plan_port(port, desired, observed, rows, plugging)
    for pair in desired.policy.veth_pairs:
        if pair.peer_namespace and pair.device not in leave_alone:
            _plan_veth_pair(pair, observed, plugging)
    return plugging


def _plan_veth_pair(pair: VethPair, observed: Observed, plugging: Plugging) -> None:
    link = observed.links.get(pair.device)
    anew = link is None or pair.device in observed.stranded
    if link is None or anew or not link.up:
        plugging.reset.add(pair.device)
    elif _has_mtu(link, pair.mtu):
        return
    plugging.join.append((pair, anew))


def _plan_port(
    port: Port,
    desired: Desired,
    observed: Observed,
    rows: Mapping[str, BridgePort],
    plugging: Plugging,
) -> None:
    device = port.device
    link = observed.links.get(device)
    stranded = device in observed.stranded
    if link and not link.is_veth and (stranded or device not in rows):
        # A userspace datapath leaves its old tap behind, and no longer reads it.
        plugging.drop_links.append(device)
        link = None

    # A working port keeps its form when ovs_use_veth changes.
    is_veth = link.is_veth if link else desired.settings.use_veth
    row = rows.get(row_name(device, is_veth))
    if link is None:
        # Every host uses a distributed port's MAC. Sent under the old tag, before the
        # L2 agent's flows hide it, it would draw other hosts' VMs to this one.
        is_on_every_host = desired.distributed and not desired.is_shared
        if row and (is_veth or is_on_every_host or not stranded):
            plugging.drop_rows.append(row.name)
            row = None
        if (other_form := row_name(device, not is_veth)) in rows:
            plugging.drop_rows.append(other_form)
        (plugging.create_veths if is_veth else plugging.move_in).append(device)

    mac = port.mac.hex(":")
    if row is None or (row.port_id, row.mac) != (port.id, mac):
        name = row_name(device, is_veth)
        owner = names.owner(desired.namespace)
        plugging.write_rows.append(BridgePort(name, port.id, mac, owner))
    if link is None or not _is_configured(link, port):
        plugging.configure.append(LinkSetting(device, port.mac, port.mtu or 0))
    if link is None or not link.up or link.mac != port.mac:
        plugging.reset.add(device)


def _is_configured(link: Link, port: Port) -> bool:
    return link.up and link.mac == port.mac and _has_mtu(link, port.mtu)


def _has_mtu(link: Link, mtu: int | None) -> bool:
    return not mtu or (link.mtu == mtu and link.peer_mtu in (None, mtu))


def plan_unplugging(
    namespace: str,
    keep: frozenset[str],
    links: Mapping[str, Link],
    rows: Mapping[str, BridgePort],
    port_ids: Container[str] = (),
) -> Unplugging:
    """Every port of the namespace but the devices to keep, with or without a device.

    ``port_ids`` finds those that stock plugged, which lack our label.
    """
    stale = [link for link in links.values() if link.name not in keep]
    kept_rows = keep | {names.veth_peer(device) for device in keep}
    stale_rows = {row_name(link.name, link.is_veth) for link in stale}
    owner = names.owner(namespace)
    stale_rows.update(
        row.name
        for row in rows.values()
        if row.owner == owner or row.port_id in port_ids
    )
    return Unplugging(
        rows=sorted(name for name in stale_rows - kept_rows if name in rows),
        links=sorted(link.name for link in stale),
    )
