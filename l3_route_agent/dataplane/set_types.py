"""The type of each of our nftables sets, for nft's text and for netlink."""

import functools
import operator
import socket
import struct
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from l3_route_agent.dataplane import links, netlink
from l3_route_agent.model.nat import Set

# The attributes of an element.
ELEMENT_KEY, ELEMENT_VALUE = 1, 2


class _Type(NamedTuple):
    name: str
    # For struct. The kernel pads each part of a concatenation to four bytes.
    form: str
    show: Callable[[Any], str]
    # None if struct's value is the one that we use.
    decode: Callable[[Any], Any] | None = None


_VERSIONS: dict[int, int] = {socket.AF_INET: 4, socket.AF_INET6: 6}
_ADDRESS = _Type("ipv4_addr", "4s", socket.inet_ntoa)
_ADDRESS_V6 = _Type(
    "ipv6_addr", "16s", functools.partial(socket.inet_ntop, socket.AF_INET6)
)
_MAC = _Type("ether_addr", "6s2x", lambda mac: bytes(mac).hex(":"))
_PROTOCOL = _Type("inet_proto", "B3x", "{:d}".format)
_PORT = _Type("inet_service", "H2x", "{:d}".format)
_MARK = _Type("mark", "4s", "{:#x}".format, netlink.number)
_DEVICE = _Type(
    "ifname", "16s", lambda name: f'"{links.require_router_device(name)}"', netlink.text
)
_VERSION = _Type("nf_proto", "B3x", {4: "ipv4", 6: "ipv6"}.__getitem__, _VERSIONS.get)


class Parts(NamedTuple):
    """The type of a key or a value. One of several parts is a tuple."""

    types: tuple[_Type, ...]

    @property
    def form(self) -> str:
        return "".join(each.form for each in self.types)

    def declare(self) -> str:
        return " . ".join(each.name for each in self.types)

    def show(self, value: Any) -> str:
        parts = value if len(self.types) > 1 else (value,)
        return " . ".join(t.show(p) for t, p in zip(self.types, parts, strict=True))

    def columns(self, values: Collection[Any]) -> list[list[Any]]:
        if len(self.types) == 1:
            return [list(values)]
        return [[each[n] for each in values] for n in range(len(self.types))]

    def decode(self, data: bytes) -> Any:
        # A part that stands alone is not padded.
        raw = struct.unpack(">" + self.form, data + bytes(-len(data) % 4))
        parts = [
            t.decode(part) if t.decode else part
            for t, part in zip(self.types, raw, strict=True)
        ]
        return tuple(parts) if len(parts) > 1 else parts[0]


class Schema(NamedTuple):
    key: Parts
    value: Parts | None = None
    counts: bool = False
    # Packets change it too.
    dynamic: bool = False

    @property
    def is_plain(self) -> bool:
        """Whether struct alone can encode and decode its elements."""
        types = (*self.key.types, *(self.value.types if self.value else ()))
        return not (self.counts or any(each.decode for each in types))

    def declare(self, name: str, counting: bool) -> str:
        if self.value:
            return (
                f"map {name} {{ type {self.key.declare()} : {self.value.declare()}; }}"
            )
        counter = "counter; " if self.counts and counting else ""
        flags = "flags dynamic; " * self.dynamic
        return f"set {name} {{ type {self.key.declare()}; {flags}{counter}}}"

    def show_element(self, key: Any, value: Any) -> str:
        shown = self.key.show(key)
        return f"{shown} : {self.value.show(value)}" if self.value else shown


class Layout:
    """An element of a plain set, as netlink has it: its parts are behind headers."""

    def __init__(self, key: Parts, value: Parts | None) -> None:
        def headers(kind: int, parts: Parts) -> bytes:
            size = struct.calcsize(">" + parts.form)
            return struct.pack("=4H", size + 8, kind, size + 4, 1)

        self._key, self._value = key, value
        self._whole = struct.Struct(
            f">12s{key.form}" + (f"8s{value.form}" if value else "")
        )
        self._before_key = struct.pack("=HH", self._whole.size, 1)
        self._before_key += headers(ELEMENT_KEY, key)
        self._before_value = value and headers(ELEMENT_VALUE, value)
        split = len(key.types) + 1
        self._key_of = operator.itemgetter(*range(1, split))
        self._value_of = value and operator.itemgetter(
            *range(split + 1, split + 1 + len(value.types))
        )

    def encode(self, elements: Mapping[Any, Any]) -> list[bytes]:
        columns: list[list[Any]] = [
            [self._before_key] * len(elements),
            *self._key.columns(elements),
        ]
        if self._value:
            columns.append([self._before_value] * len(elements))
            columns += self._value.columns(elements.values())
        encoded = list(map(self._whole.pack, *columns))
        # struct would pad or cut an address of another size.
        if self.decode(b"".join(encoded)) != elements:
            raise ValueError("an element does not have its set's type")
        return encoded

    def decode(self, data: bytes) -> dict[Any, Any] | None:
        """None if an element is repeated, or has more, such as a comment."""
        if len(data) % self._whole.size:
            return None
        rows = list(self._whole.iter_unpack(data))
        if any(row[0] != self._before_key for row in rows):
            return None
        keys = map(self._key_of, rows)
        if self._value_of:
            elements = dict(zip(keys, map(self._value_of, rows), strict=True))
        else:
            elements = dict.fromkeys(keys)
        return elements if len(elements) == len(rows) else None


layout_of = functools.cache(Layout)


def _of(*types: _Type) -> Parts:
    return Parts(types)


_ONE_ADDRESS, _FORWARDED_PORT = _of(_ADDRESS), _of(_ADDRESS, _PROTOCOL, _PORT)
SCHEMAS: dict[str, Schema] = {
    Set.FLOATING_TO_FIXED: Schema(_ONE_ADDRESS, _ONE_ADDRESS),
    Set.FIXED_TO_FLOATING: Schema(_ONE_ADDRESS, _ONE_ADDRESS),
    Set.FORWARDED: Schema(_ONE_ADDRESS),
    Set.FORWARDED_PORTS: Schema(_FORWARDED_PORT, _of(_ADDRESS, _PORT)),
    Set.FORWARDED_BLOCKS: Schema(_FORWARDED_PORT, _ONE_ADDRESS),
    Set.FORWARDED_ICMP: Schema(_ONE_ADDRESS, _ONE_ADDRESS),
    Set.GATEWAY_SOURCE: Schema(_of(_VERSION), _ONE_ADDRESS),
    Set.HAIRPIN_SOURCE: Schema(_of(_VERSION), _ONE_ADDRESS),
    Set.PORT_SCOPE: Schema(_of(_VERSION, _DEVICE), _of(_MARK)),
    Set.GUARDED_EXITS: Schema(_of(_VERSION, _DEVICE)),
    Set.ALLOWED_EXITS: Schema(_of(_VERSION, _DEVICE, _MARK)),
    Set.ROUTED_SCOPE: Schema(_of(_MARK)),
    Set.CROSSING_FLOATING: Schema(_ONE_ADDRESS, _of(_MARK)),
    Set.CROSSING_FIXED: Schema(_ONE_ADDRESS),
    Set.OUTER_PORTS: Schema(_of(_DEVICE)),
    Set.HIDDEN_PORTS: Schema(_of(_DEVICE)),
    Set.COUNT_RECEIVED: Schema(_ONE_ADDRESS, counts=True),
    Set.COUNT_SENT: Schema(_ONE_ADDRESS, counts=True),
    Set.ROUTED_OUTSIDE: Schema(_ONE_ADDRESS),
    Set.STANDBY: Schema(_of(_VERSION), dynamic=True),
    Set.FLOATING_SOURCES: Schema(_of(_DEVICE, _ADDRESS), _ONE_ADDRESS),
    Set.GATEWAY_SOURCES: Schema(_of(_DEVICE), _ONE_ADDRESS),
    Set.ROUTED_EXITS: Schema(_of(_DEVICE, _MARK)),
    Set.CROSSING_EXITS: Schema(_of(_DEVICE, _ADDRESS)),
    Set.GATEWAY_PINS: Schema(_of(_DEVICE), _of(_MARK)),
    Set.OWNER_PINS: Schema(_ONE_ADDRESS, _of(_MARK)),
    Set.OWN_LEG_PINS: Schema(_of(_MARK, _MARK), _of(_MARK)),
    Set.FOREIGN_PINS: Schema(_of(_DEVICE, _MARK)),
    Set.FLOATING_PINS: Schema(_ONE_ADDRESS, _of(_MARK)),
    Set.NEXTHOP_PINS_V4: Schema(_of(_DEVICE, _ADDRESS), _of(_MARK)),
    Set.NEXTHOP_PINS_V6: Schema(_of(_DEVICE, _ADDRESS_V6), _of(_MARK)),
    Set.SENDER_PINS: Schema(_of(_VERSION, _DEVICE, _MAC), _of(_MARK)),
    Set.SAME_PINS: Schema(_of(_MARK, _MARK)),
}
