"""What stands behind a nexthop's address, by Neutron's account.

It is for people only: forwarding follows ARP and ND.
"""

import ipaddress
from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Any, NamedTuple

from l3_route_agent.model import ip


class Kind(StrEnum):
    PORT = "port"
    VIRTUAL = "virtual IP"
    UNKNOWN = "unknown to Neutron"
    UNRESOLVED = "not looked up yet"


class NeutronPort(NamedTuple):
    id: str
    device_id: str
    device_owner: str
    status: str
    host: str
    network_id: str
    addresses: frozenset[bytes]
    # What else it may send from: its allowed address pairs.
    pairs: tuple[ip.Prefix, ...]
    name: str = ""


class Resolution(NamedTuple):
    kind: Kind = Kind.UNRESOLVED
    port: NeutronPort | None = None
    holders: tuple[NeutronPort, ...] = ()


def parse_pair(text: str) -> ip.Prefix:
    network = ipaddress.ip_network(text, strict=False)
    return ip.Prefix(network.network_address.packed, network.prefixlen)


def parse_port(raw: Mapping[str, Any]) -> NeutronPort:
    return NeutronPort(
        id=raw["id"],
        name=raw.get("name") or "",
        device_id=raw.get("device_id") or "",
        device_owner=raw.get("device_owner") or "",
        status=raw.get("status") or "",
        host=raw.get("binding:host_id") or "",
        network_id=raw["network_id"],
        addresses=frozenset(
            ip.parse_address(f["ip_address"]) for f in raw["fixed_ips"]
        ),
        pairs=tuple(
            parse_pair(pair["ip_address"])
            for pair in raw.get("allowed_address_pairs") or ()
        ),
    )


def resolve(
    addresses: Iterable[bytes], ports: Iterable[NeutronPort]
) -> dict[bytes, Resolution]:
    """For addresses and ports of one network."""
    ordered = sorted(ports, key=lambda port: port.id)
    owners = {address: port for port in ordered for address in port.addresses}
    claims: dict[ip.Prefix, list[NeutronPort]] = {}
    for port in ordered:
        for pair in port.pairs:
            claims.setdefault(pair, []).append(port)
    shapes = {(len(network), length) for network, length in claims}

    resolutions = {}
    for address in addresses:
        owner = owners.get(address)
        if owner and owner.host:
            resolutions[address] = Resolution(Kind.PORT, owner)
            continue
        # Appliances allow 0.0.0.0/0 in order to forward; that claims no address.
        holders = {
            port.id: port
            for size, length in shapes
            if size == len(address) and length
            for port in claims.get(ip.prefix_of(address, length), ())
        }
        kind = Kind.VIRTUAL if holders else Kind.PORT if owner else Kind.UNKNOWN
        resolutions[address] = Resolution(
            kind, owner, tuple(holders[i] for i in sorted(holders))
        )
    return resolutions
