"""Route and address messages.

pyroute2 takes a hundred times longer than the kernel over these, and they come by
the thousand. The tests hold this codec equal to pyroute2's.
"""

import socket
import struct
from collections.abc import Mapping, Sequence

from l3_route_agent.dataplane.netlink import attribute, attributes, number, u32
from l3_route_agent.model import ip
from l3_route_agent.model.kernel import MAIN_TABLE, UNICAST, Address, Leg, Route

ROUTE_HEADER = struct.Struct("=BBBBBBBBI")
ADDRESS_HEADER = struct.Struct("=BBBBI")
LEG_HEADER = struct.Struct("=HBBI")

RTA_DST, RTA_OIF, RTA_GATEWAY, RTA_PRIORITY, _RTA_PREFSRC = 1, 4, 5, 6, 7
RTA_MULTIPATH, RTA_VIA, RTA_NH_ID = 9, 18, 30
IFA_ADDRESS, IFA_LOCAL, _IFA_BROADCAST = 1, 2, 4
_ADDRESS_THEN_LOCAL_V4 = struct.pack("=4H", 8, IFA_ADDRESS, 8, IFA_LOCAL)
_IFA_F_NODAD, _IFA_F_DADFAILED, _IFA_F_PERMANENT = 0x02, 0x08, 0x80
_IFA_FLAGS, _IFA_F_STABLE_PRIVACY = 8, 0x800
RTA_TABLE = 15
# Default, main and local.
BUILT_IN_TABLES = (253, MAIN_TABLE, 255)
_SCOPE_UNIVERSE, _SCOPE_LINK = 0, 253
_RTM_F_CLONED = 0x200


def encode_route(route: Route, indexes: Mapping[str, int]) -> bytes:
    network, length, metric, legs, kind, protocol, source, group, table = route
    family = ip.family(network)
    on_link = len(legs) == 1 and not legs[0][1]
    scope = _SCOPE_LINK if on_link else _SCOPE_UNIVERSE
    body = ROUTE_HEADER.pack(family, length, 0, 0, MAIN_TABLE, protocol, scope, kind, 0)
    body += attribute(RTA_DST, network)
    if table != MAIN_TABLE:
        # It overrides the header's, which has only a byte.
        body += attribute(RTA_TABLE, u32(table))
    if metric:
        body += attribute(RTA_PRIORITY, u32(metric))
    if source:
        body += attribute(_RTA_PREFSRC, source)
    if group:
        body += attribute(RTA_NH_ID, u32(group))
    return body + _encode_legs(legs, family, indexes)


def _encode_legs(legs: Sequence[Leg], family: int, indexes: Mapping[str, int]) -> bytes:
    if len(legs) == 1:
        device, gateway, _ = legs[0]
        out = attribute(RTA_OIF, u32(indexes[device]))
        return out + _encode_gateway(gateway, family)
    nexthops = b""
    for device, gateway, weight in legs:
        via = _encode_gateway(gateway, family)
        nexthops += LEG_HEADER.pack(8 + len(via), 0, weight - 1, indexes[device]) + via
    return attribute(RTA_MULTIPATH, nexthops) if legs else b""


def _encode_gateway(gateway: bytes, family: int) -> bytes:
    if not gateway:
        return b""
    gateway_family = ip.family(gateway)
    if gateway_family == family:
        return attribute(RTA_GATEWAY, gateway)
    return attribute(RTA_VIA, struct.pack("=H", gateway_family) + gateway)


def decode_route(
    body: bytes, names: Mapping[int, str], all_tables: bool = False
) -> Route | None:
    """None for what is no plain IP route, or is in a table that was not asked for."""
    family, length, source_length, tos, table, protocol, _, kind, flags = (
        ROUTE_HEADER.unpack_from(body)
    )
    if table != MAIN_TABLE and (table in BUILT_IN_TABLES or not all_tables):
        return None
    if source_length or tos or flags & _RTM_F_CLONED:
        return None
    if family not in (socket.AF_INET, socket.AF_INET6):
        return None
    found = attributes(body, ROUTE_HEADER.size)
    legs: tuple[Leg, ...] = ()
    group = 0
    if RTA_NH_ID in found:
        group = number(found[RTA_NH_ID])
    elif kind == UNICAST and RTA_MULTIPATH in found:
        legs = _decode_nexthops(found[RTA_MULTIPATH], names)
    elif kind == UNICAST:
        index = number(found[RTA_OIF]) if RTA_OIF in found else 0
        legs = (Leg(names.get(index, ""), decode_gateway(found)),)
    return Route(
        found.get(RTA_DST) or bytes(4 if family == socket.AF_INET else 16),
        length,
        number(found[RTA_PRIORITY]) if RTA_PRIORITY in found else 0,
        legs,
        kind,
        protocol,
        found.get(_RTA_PREFSRC, b""),
        group,
        number(found[RTA_TABLE]) if RTA_TABLE in found else table,
    )


def _decode_nexthops(data: bytes, names: Mapping[int, str]) -> tuple[Leg, ...]:
    legs = []
    offset = 0
    while offset < len(data):
        length, _, extra_weight, index = LEG_HEADER.unpack_from(data, offset)
        found = attributes(data[offset + LEG_HEADER.size : offset + length])
        legs.append(Leg(names.get(index, ""), decode_gateway(found), extra_weight + 1))
        offset += (length + 3) & ~3
    return tuple(sorted(legs))


def decode_gateway(found: Mapping[int, bytes]) -> bytes:
    return found.get(RTA_GATEWAY) or found.get(RTA_VIA, b"")[2:]


def encode_address(entry: Address, indexes: Mapping[str, int]) -> bytes:
    device, address, length = entry
    family = ip.family(address)
    # Neutron has made the address unique; detection would only delay it.
    flags = _IFA_F_NODAD if family == socket.AF_INET6 else 0
    body = ADDRESS_HEADER.pack(family, length, flags, _SCOPE_UNIVERSE, indexes[device])
    body += attribute(IFA_LOCAL, address) + attribute(IFA_ADDRESS, address)
    if family == socket.AF_INET and length < 31:
        broadcast = int.from_bytes(address) | (0xFFFF_FFFF >> length)
        body += attribute(_IFA_BROADCAST, broadcast.to_bytes(4))
    return body


def decode_address(
    body: bytes, names: Mapping[int, str]
) -> tuple[Address, bool] | None:
    """A permanent address of a named device, and whether it is usable; else None."""
    family, length, flags, _, index = ADDRESS_HEADER.unpack_from(body)
    if family not in (socket.AF_INET, socket.AF_INET6):
        return None
    if index not in names or not flags & _IFA_F_PERMANENT:
        return None
    # Where the kernel puts it for IPv4, which spares reading its five other attributes.
    address = body[20:24]
    if body[8:12] + body[16:20] != _ADDRESS_THEN_LOCAL_V4:
        found = attributes(body, ADDRESS_HEADER.size)
        address = found.get(IFA_LOCAL) or found[IFA_ADDRESS]
        # With some addr_gen_mode, the kernel's link-local address looks like any other.
        if number(found.get(_IFA_FLAGS, bytes(4))) & _IFA_F_STABLE_PRIVACY:
            return None
    return Address(names[index], address, length), not flags & _IFA_F_DADFAILED
