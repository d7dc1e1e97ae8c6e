"""Reads what a distributed router's payload says of where its parts belong."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from l3_route_agent.model import ip, names
from l3_route_agent.model.fields import as_mapping, as_sequence, field
from l3_route_agent.model.payload import (
    MAX_PORTS,
    PayloadError,
    by_key,
    parse_mac,
    parse_port,
)
from l3_route_agent.model.policy import FLOATING_PRIORITIES
from l3_route_agent.model.router import Port, Router, Settings

AGENT_PORTS_KEY = "_floatingip_agent_interfaces"
# Ours, not the server's: what the node has allocated, and has asked the server apart.
NODE_KEY = "l3_route_agent_node"
SNAT_MODE = "dvr_snat"
_MODES_WITH_UPLINK = ("dvr", SNAT_MODE)
# For a payload that no agent has seen.
# Under NODE_KEY, as records of format version 1 spell it.
VETH_PAIR_KEY = "joint"
_FIRST_PAIR = "169.254.64.0"


@dataclass(frozen=True)
class Placement:
    hosts_snat: bool
    snat_ports: tuple[Port, ...]
    # Whether this node has a way out of its own, and the port for it, once it exists.
    has_uplink: bool
    agent_port: Port | None
    # Floating IPs, by id.
    centralised: frozenset[str]
    local: frozenset[str]
    # Local ones whose VM is still migrating here.
    expected: frozenset[str]


@dataclass(frozen=True)
class NodeFacts:
    # The address of the router's end of its veth pair. The other end has the next.
    pair: bytes
    # Of each local floating IP's rule.
    priorities: Mapping[bytes, int]
    # By router port id: each address behind it, with its MAC.
    neighbours: Mapping[str, Mapping[bytes, bytes]]
    # Router ports that may have more.
    unlisted: frozenset[str]


def parse_placement(
    payload: Mapping[str, Any], router: Router, settings: Settings
) -> Placement:
    try:
        return _placement(payload, router, settings)
    except ValueError as error:
        raise PayloadError(str(error), payload) from None


def _placement(raw: Mapping[str, Any], router: Router, settings: Settings) -> Placement:
    gateway, host = router.gateway, settings.host
    raw_snat_ports = field(raw, "_snat_router_interfaces", as_sequence)
    if len(raw_snat_ports) > MAX_PORTS:
        raise ValueError(f"it has over {MAX_PORTS:,} SNAT ports")
    has_uplink = bool(gateway) and settings.agent_mode in _MODES_WITH_UPLINK
    if has_uplink and gateway and not names.is_uuid(gateway.network_id or ""):
        raise ValueError("its gateway's network_id is not a UUID")
    agent_ports = (
        parse_port(each, names.AGENT_GATEWAY_PREFIX)
        for each in field(raw, AGENT_PORTS_KEY, as_sequence)
        if has_uplink
        and gateway
        and as_mapping(each).get("network_id") == gateway.network_id
    )
    centralised, local, expected = set(router.forwarded_ids), set(), set()
    for each in by_key(field(raw, "_floatingips", as_sequence)).values():
        if each.get("dvr_snat_bound"):
            centralised.add(each["id"])
        elif has_uplink and host in (each.get("host"), each.get("dest_host")):
            local.add(each["id"])
            if each.get("host") != host:
                expected.add(each["id"])
    # With HA, gw_port_host names only the active node.
    is_chosen = (
        router.vrrp if raw.get("ha") else gateway and raw.get("gw_port_host") == host
    )
    return Placement(
        hosts_snat=bool(is_chosen) and settings.agent_mode == SNAT_MODE,
        snat_ports=tuple(
            parse_port(each, names.SNAT_PORT_PREFIX)
            for each in (raw_snat_ports if gateway else ())
        ),
        has_uplink=has_uplink,
        agent_port=next(agent_ports, None),
        centralised=frozenset(centralised),
        local=frozenset(local),
        expected=frozenset(expected),
    )


def parse_facts(payload: Mapping[str, Any], router: Router) -> NodeFacts:
    raw = payload.get(NODE_KEY) or {}
    try:
        priorities = {
            ip.parse_address(text): int(priority)
            for text, priority in raw.get("priorities", {}).items()
        }
        return NodeFacts(
            pair=ip.parse_address(raw.get(VETH_PAIR_KEY) or _FIRST_PAIR),
            priorities=priorities
            or dict(
                zip(
                    (f.address for f in router.floating_ips),
                    FLOATING_PRIORITIES,
                    strict=False,
                )
            ),
            neighbours={
                port_id: {
                    ip.parse_address(a): parse_mac(mac) for a, mac in known.items()
                }
                for port_id, known in raw.get("neighbours", {}).items()
            },
            unlisted=frozenset(raw.get("unlisted", ())),
        )
    except (ValueError, TypeError, AttributeError) as error:
        raise PayloadError(f"{NODE_KEY} is damaged: {error}", payload) from None
