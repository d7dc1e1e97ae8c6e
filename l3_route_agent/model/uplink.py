"""A gateway bridge, which stands between an uplink and a physical bridge."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

BRIDGE_PREFIX = "gw-"
_LONGEST_NAME = 15
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,14}")


class GatewayError(Exception):
    """Its text gives the cause and the remedy."""


def is_device_name(text: object) -> bool:
    return isinstance(text, str) and _NAME.fullmatch(text) is not None


class Pair(NamedTuple):
    physical: str
    uplink: str

    def __str__(self) -> str:
        return f"{self.physical}:{self.uplink}"

    @property
    def bridge(self) -> str:
        name = BRIDGE_PREFIX + self.physical
        if len(name) > _LONGEST_NAME:
            return name[:9] + hashlib.sha256(name.encode()).hexdigest()[:6]
        return name

    @property
    def patches(self) -> dict[str, tuple[str, str]]:
        """Each patch port's bridge and peer."""
        ours, theirs = f"{self.bridge}-down", f"{self.bridge}-up"
        return {ours: (self.bridge, theirs), theirs: (self.physical, ours)}


def parse_pairs(items: Iterable[str]) -> list[Pair]:
    pairs = []
    for item in filter(None, items):
        parts = [part.strip() for part in item.strip("\"'").split(":")]
        if len(parts) != 2 or not all(map(is_device_name, parts)):
            raise GatewayError(
                f"gateway_uplinks has {item!r}; write a physical bridge and an "
                "uplink, such as br-ex:eth1, with commas between pairs"
            )
        pairs.append(Pair(*parts))
    seen = set()
    for name in (name for pair in pairs for name in (*pair, pair.bridge)):
        if name in seen:
            raise GatewayError(
                f"gateway_uplinks needs the name {name} twice; give each bridge one "
                "uplink of its own, which may be a bond"
            )
        seen.add(name)
    return pairs


class Device(NamedTuple):
    """A network device of the host."""

    mac: str
    is_ethernet: bool = True
    up: bool = True
    # The Linux bridge or bond that it is in.
    master: str = ""
    # VLAN devices and the like, on top of it.
    uppers: tuple[str, ...] = ()
    # All but link-local ones, as text.
    addresses: tuple[str, ...] = ()
    # Hardware, or a bond or VLAN over it.
    is_nic: bool = False


class SwitchBridge(NamedTuple):
    datapath_type: str
    # Empty if OVS chooses it.
    mac: str = ""
    # Only on a bridge of ours.
    pair: Pair | None = None
    home: str = ""


class SwitchPort(NamedTuple):
    """A Port row, or an Interface row of an OVS bond."""

    bridge: str
    peer: str = ""
    bond: str = ""


class Switch(NamedTuple):
    bridges: Mapping[str, SwitchBridge]
    ports: Mapping[str, SwitchPort]


class Wiring(NamedTuple):
    """All that OVSDB holds of one pair."""

    datapath_type: str
    physical_exists: bool
    physical_mac: str
    built: bool
    patched: bool
    bridge_mac: str
    # The device that the host's addresses came from, and go back to.
    home: str
    uplink_in: str


class Layout(NamedTuple):
    wiring: Wiring
    # The device with the host's addresses, if the uplink carries any.
    holder: str


class Move(NamedTuple):
    pair: Pair
    before: Layout
    after: Layout

    @property
    def moves_host(self) -> bool:
        return self.before.holder != self.after.holder

    def undone(self) -> "Move":
        return Move(self.pair, self.after, self.before)
