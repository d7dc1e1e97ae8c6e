"""Plans the building and the removal of a gateway bridge, or says why it cannot."""

import hashlib
from collections.abc import Iterator, Mapping

from l3_route_agent.model.uplink import (
    Device,
    GatewayError,
    Layout,
    Move,
    Pair,
    Switch,
    SwitchBridge,
    SwitchPort,
    Wiring,
)

Devices = Mapping[str, Device]


def plan_setup(pair: Pair, switch: Switch, devices: Devices, datapath: str) -> Move:
    _check_names(pair, switch, devices)
    _check_uplink(pair, switch, devices)
    wiring = read_wiring(pair, switch, datapath)
    holder = _holder(pair, wiring, devices)
    wanted = wiring._replace(
        physical_exists=True, built=True, patched=True, uplink_in=pair.bridge
    )
    if holder not in ("", pair.bridge):
        mac = wiring.bridge_mac or devices[holder].mac
        wanted = wanted._replace(bridge_mac=mac, home=holder)
        if holder == pair.physical:
            wanted = wanted._replace(physical_mac=_another_mac(mac))
    return Move(pair, Layout(wiring, holder), Layout(wanted, holder and pair.bridge))


def stranded_pairs(switch: Switch, devices: Devices) -> list[Pair]:
    """Those whose host has its addresses where they do not work, as after a reboot."""
    return sorted(
        bridge.pair
        for bridge in switch.bridges.values()
        if bridge.pair and _addresses(devices, bridge.home)
    )


def plan_repair(pair: Pair, switch: Switch, devices: Devices, datapath: str) -> Move:
    """What the agent may do unasked: nothing that could interrupt any traffic."""
    move = plan_setup(pair, switch, devices, datapath)
    uplink_in = move.before.wiring.uplink_in
    if move.moves_host:
        use = f"carries the host's addresses, on {move.before.holder}"
    elif uplink_in == pair.physical:
        use = f"is in {pair.physical}"
    elif not uplink_in and (uppers := devices[pair.uplink].uppers):
        use = f"carries {', '.join(uppers)}"
    else:
        return move
    raise GatewayError(
        f"{pair.uplink} {use}; `l3-route-agent gateway setup` moves an uplink in use"
    )


def plan_teardown(pair: Pair, switch: Switch, devices: Devices) -> Move:
    """The uplink goes into the physical bridge, unless it is the host's own again."""
    wiring = read_wiring(pair, switch, switch.bridges[pair.bridge].datapath_type)
    if strays := sorted(
        name
        for name, port in switch.ports.items()
        if port.bridge == pair.bridge
        and not port.bond
        and name not in (pair.bridge, pair.uplink, *pair.patches)
    ):
        raise GatewayError(
            f"{pair.bridge} has ports that are not ours ({', '.join(strays)}); "
            "move them first"
        )
    wanted = wiring._replace(built=False, patched=False, bridge_mac="", home="")
    holder = pair.bridge if _addresses(devices, pair.bridge) else ""
    home = holder and (wiring.home or pair.physical)
    if home == pair.physical:
        wanted = wanted._replace(physical_mac=devices[holder].mac)
    if home == pair.uplink or _addresses(devices, pair.uplink):
        wanted = wanted._replace(uplink_in="")
    elif wiring.uplink_in == pair.bridge:
        wanted = wanted._replace(uplink_in=pair.physical, physical_exists=True)
    return Move(pair, Layout(wiring, holder), Layout(wanted, home))


def read_wiring(pair: Pair, switch: Switch, datapath: str) -> Wiring:
    absent = SwitchBridge(datapath)
    physical = switch.bridges.get(pair.physical, absent)
    ours = switch.bridges.get(pair.bridge, absent)
    return Wiring(
        # Patch ports join only bridges of one datapath.
        datapath_type=(ours if physical is absent else physical).datapath_type,
        physical_exists=physical is not absent,
        physical_mac=physical.mac,
        built=ours is not absent,
        patched=all(
            switch.ports.get(name) == SwitchPort(*ends)
            for name, ends in pair.patches.items()
        ),
        bridge_mac=ours.mac,
        home=ours.home,
        uplink_in=switch.ports.get(pair.uplink, SwitchPort("")).bridge,
    )


def describe(move: Move, devices: Devices) -> Iterator[str]:
    pair, (old, source), (new, target) = move
    if new.physical_exists and not old.physical_exists:
        yield f"create the bridge {pair.physical}"
    if new.built and not old.built:
        yield f"create the bridge {pair.bridge}"
    if new.patched and not old.patched:
        yield f"patch {pair.bridge} to {pair.physical}"
    if new.uplink_in and old.uplink_in != new.uplink_in:
        origin = f" from {old.uplink_in}" if old.uplink_in else ""
        yield f"move {pair.uplink}{origin} into {new.uplink_in}"
    if move.moves_host:
        addresses = ", ".join(devices[source].addresses)
        yield f"move {addresses}, with routes and MAC, from {source} to {target}"
    if old.built and not new.built:
        yield f"delete the bridge {pair.bridge}"


def _check_names(pair: Pair, switch: Switch, devices: Devices) -> None:
    ours = switch.bridges.get(pair.bridge)
    if ours and ours.pair and ours.pair != pair:
        raise GatewayError(
            f"{pair.bridge} was built for {ours.pair}; "
            "run `l3-route-agent gateway teardown` first"
        )
    taken = [pair.bridge] if ours and not ours.pair else []
    taken += (
        name
        for name in (pair.physical, pair.bridge)
        if name not in switch.bridges and (name in devices or name in switch.ports)
    )
    taken += (
        name
        for name, (bridge, _) in pair.patches.items()
        if name in switch.ports and switch.ports[name].bridge != bridge
    )
    if taken:
        raise GatewayError(
            f"the name {taken[0]} is taken by a bridge, port or device that is not "
            "ours; rename or remove that"
        )


def _check_uplink(pair: Pair, switch: Switch, devices: Devices) -> None:
    name = pair.uplink
    port, device = switch.ports.get(name), devices.get(name)
    if port and port.bond:
        raise GatewayError(f"{name} is in the bond {port.bond}; name that instead")
    if port and port.bridge not in (pair.physical, pair.bridge):
        raise GatewayError(f"{name} is in the bridge {port.bridge}; take it out first")
    if port:
        return
    if device is None:
        raise GatewayError(f"this host has no device {name}; `ip link` lists them")
    if device.master:
        raise GatewayError(
            f"{name} is in {device.master}; take it out, or name that instead"
        )
    if not device.is_ethernet:
        raise GatewayError(f"{name} is not an Ethernet device; name one that is")
    for other, found in switch.ports.items():
        leads_out = found.bond or (other in devices and devices[other].is_nic)
        if found.bridge == pair.physical and leads_out:
            raise GatewayError(
                f"{pair.physical} has the uplink {found.bond or other}, and a second "
                "could make a loop; name that one, or take it out"
            )


def _holder(pair: Pair, wiring: Wiring, devices: Devices) -> str:
    candidates = [pair.uplink]
    # Otherwise, addresses on the physical bridge are not reached through the uplink.
    if pair.physical in (wiring.uplink_in, wiring.home):
        candidates.append(pair.physical)
    holders = [name for name in candidates if _addresses(devices, name)]
    if len(holders) > 1:
        raise GatewayError(
            f"both {pair.uplink} and {pair.physical} have addresses; remove those "
            "that the host does not use"
        )
    if holders:
        return holders[0]
    return pair.bridge if _addresses(devices, pair.bridge) else ""


def _addresses(devices: Devices, name: str) -> tuple[str, ...]:
    return devices[name].addresses if name in devices else ()


def _another_mac(mac: str) -> str:
    """Locally administered, and the same at each boot."""
    return "02:" + hashlib.sha256(mac.encode()).digest()[:5].hex(":")
