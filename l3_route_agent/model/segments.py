"""Floating IPs on routed provider networks.

A payload lists only the subnets of the gateway's own segment. A floating IP outside
them is from another segment, where it cannot work, or from a ``network:routed`` subnet.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from l3_route_agent.model import ip
from l3_route_agent.model.fields import OBSTACLE_KEY
from l3_route_agent.model.forwards import FLOATING_IPS_KEY
from l3_route_agent.model.router import Router


class NetworkSubnet(NamedTuple):
    prefix: ip.Prefix
    segment_id: str | None


def parse_subnet(fields: Mapping[str, Any]) -> NetworkSubnet:
    return NetworkSubnet(ip.parse_prefix(fields["cidr"]), fields.get("segment_id"))


def off_link(router: Router) -> dict[str, bytes]:
    """Floating IPs, by id. Only a first gateway can be on a routed network."""
    gateway = router.gateway
    if not (gateway and gateway.fixed_ips):
        return {}
    prefixes = (*(each.prefix for each in gateway.subnets), *gateway.other_prefixes)
    on_link = ip.PrefixTable((prefix, True) for prefix in prefixes)
    return {
        i: address
        for i, address in router.floating_addresses.items()
        if not (on_link.get(address) or address in router.other_owners)
    }


def obstacles(
    addresses: Iterable[bytes], subnets: Iterable[NetworkSubnet]
) -> dict[bytes, str | None]:
    """For off-link addresses: why each cannot work here, or None."""
    table = ip.PrefixTable((s.prefix, s) for s in subnets if s.segment_id)
    return {
        address: (subnet := table.get(address))
        and f"its subnet {subnet.prefix} is on segment {subnet.segment_id}, and the "
        "router's gateway is on another"
        for address in addresses
    }


def with_obstacles(payload: dict[str, Any], by_id: Mapping[str, str]) -> dict[str, Any]:
    """In the payload, so that the commands, which read our record of it, agree."""
    return payload | {
        key: [
            raw | {OBSTACLE_KEY: by_id[raw["id"]]}
            if isinstance(raw, dict) and str(raw.get("id")) in by_id
            else raw
            for raw in payload.get(key) or ()
        ]
        for key in ("_floatingips", FLOATING_IPS_KEY)
    }


def within_segment(
    port: dict[str, Any], subnets: Iterable[NetworkSubnet]
) -> dict[str, Any]:
    """The port, without the other subnets that are not on its own segment."""
    segment_of = {str(each.prefix): each.segment_id for each in subnets}
    own = {segment_of.get(each.get("cidr")) for each in port.get("subnets") or ()}
    others = port.get("extra_subnets") or ()
    return port | {
        "extra_subnets": [s for s in others if segment_of.get(s.get("cidr")) in own]
    }
