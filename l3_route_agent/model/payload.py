"""Reads one router of a ``sync_routers`` reply.

A malformed route, floating IP, forward or limit becomes a Problem. Anything else that
is malformed refuses the whole payload: leaving a port out would unplug it.
"""

import contextlib
import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

from l3_route_agent.model import forwards, gateway_api, ip, limits, names, route_api
from l3_route_agent.model.fields import (
    as_mapping,
    as_optional_text,
    as_sequence,
    as_text,
    field,
    quote,
    refuse_if_hindered,
    true_unless_false,
)
from l3_route_agent.model.resources import Resources, parse_resources
from l3_route_agent.model.router import (
    ExtraRoute,
    FixedIp,
    FloatingIp,
    Port,
    Problem,
    Router,
    Subnet,
    Vrrp,
)

MAX_ROUTES = 50_000
MAX_FLOATING_IPS = 10_000
MAX_PORTS = 1_000

_MAC = re.compile(r"[0-9a-f]{2}([:-][0-9a-f]{2}){5}", re.IGNORECASE)
_RA_MODES = (None, "slaac", "dhcpv6-stateless", "dhcpv6-stateful")
# Neutron's placeholder for a subnet that waits for prefix delegation.
_UNDELEGATED = ip.Prefix(bytes(16), 64)


class PayloadError(ValueError):
    """The payload cannot be understood, or is past a limit."""

    def __init__(self, cause: str, payload: object = None) -> None:
        super().__init__(cause)
        self._payload = payload

    def resources(self) -> Resources:
        """Its route resources, which still need a status."""
        payload = self._payload
        raws = payload.get(route_api.PAYLOAD_KEY) if isinstance(payload, dict) else None
        return parse_resources(raws if isinstance(raws, list) else ())


def parse_router(payload: object) -> Router:
    try:
        raw = as_mapping(gateway_api.merged(payload))
        router = _router(raw)
    except ValueError as error:
        raise PayloadError(str(error), payload) from None
    return with_additions(router, raw)


def with_additions(router: Router, payload: Mapping[str, Any]) -> Router:
    """The forwards and limits that the agent has added to the server's payload."""
    try:
        return _with_limits(_with_forwards(router, payload), payload)
    except ValueError as error:
        raise PayloadError(str(error), payload) from None


def _router(raw: Mapping[str, Any]) -> Router:
    raw_routes = field(raw, "routes", as_sequence)
    raw_resources = field(raw, route_api.PAYLOAD_KEY, as_sequence)
    raw_floating_ips = field(raw, "_floatingips", as_sequence)
    raw_interfaces = field(raw, "_interfaces", as_sequence)
    field(raw, gateway_api.PORTS_KEY, as_sequence)
    raw_gateways = gateway_api.ports_of(raw)
    for count, limit, what in (
        (len(raw_routes) + len(raw_resources), MAX_ROUTES, "routes"),
        (len(raw_floating_ips), MAX_FLOATING_IPS, "floating IPs"),
        (len(raw_interfaces) + len(raw_gateways), MAX_PORTS, "ports"),
        # Requests that race may pass the server's limit.
        (len(raw_gateways), 2 * gateway_api.MAX_GATEWAYS, "gateways"),
    ):
        if count > limit:
            raise ValueError(f"it has {count:,} {what}; the limit is {limit:,}")

    gateways = tuple(parse_port(port, names.GATEWAY_PREFIX) for port in raw_gateways)
    interfaces = tuple(
        parse_port(port, names.INTERNAL_PREFIX) for port in raw_interfaces
    )
    for ports, what in ((interfaces, "interfaces"), (gateways, "gateways")):
        if len({port.device for port in ports}) < len(ports):
            raise ValueError(f"two of its {what} would have the same device name")

    malformed: list[Problem] = []
    unusable: list[Problem] = []
    return Router(
        id=field(raw, "id", _uuid),
        gateway=gateways[0] if gateways else None,
        interfaces=interfaces,
        snat=field(raw, "enable_snat", true_unless_false),
        floating_ips=_floating_ips(raw_floating_ips, gateways, unusable),
        routes=_routes(raw_routes, malformed),
        resources=parse_resources(raw_resources),
        reported_statuses={
            i: item.get("status") for i, item in by_key(raw_floating_ips).items()
        },
        malformed_routes=tuple(malformed),
        unusable_floating_ips=tuple(unusable),
        vrrp=_vrrp(raw) if raw.get("ha") and raw.get("_ha_interface") else None,
        other_gateways=gateways[1:],
        shares_default=raw.get("enable_default_route_ecmp") is True,
        other_owners=_other_owners(raw, gateways),
    )


def _other_owners(
    raw: Mapping[str, Any], gateways: Sequence[Port]
) -> dict[bytes, Port]:
    """A floating IP belongs to the first gateway on its network."""
    if len(gateways) < 2:
        return {}
    if raw.get("distributed"):
        raise ValueError("it is distributed, and has several gateways")
    by_network = {port.network_id: port for port in reversed(gateways)}
    del by_network[gateways[0].network_id]
    owners = {}
    for key in ("_floatingips", forwards.FLOATING_IPS_KEY):
        for each in by_key(field(raw, key, as_sequence)).values():
            # One that is malformed is reported where it is parsed.
            with contextlib.suppress(ValueError):
                address = ip.parse_address(each.get("floating_ip_address"))
                if port := by_network.get(str(each.get("floating_network_id"))):
                    owners[address] = port
    return owners


def project_of(raw: Mapping[str, Any] | None) -> str:
    """Of a router or a port. Empty for one that is the cloud's own."""
    return str((raw or {}).get("project_id") or "")


def by_key(raws: Sequence[Any], key: str = "id") -> dict[str, dict[str, Any]]:
    """Those that have it as text, whatever else is wrong with them."""
    return {
        item[key]: item
        for item in raws
        if isinstance(item, dict) and isinstance(item.get(key), str)
    }


def _with_forwards(router: Router, raw: Mapping[str, Any]) -> Router:
    raws = field(raw, forwards.PAYLOAD_KEY, as_sequence)
    if not raws:
        return router
    listed = by_key(field(raw, forwards.FLOATING_IPS_KEY, as_sequence))
    ids = by_key(raws, "floatingip_id").keys() - router.reported_statuses.keys()
    taken, problems = None, list[Problem]()
    if router.gateway:
        taken = {each.address for each in router.floating_ips}
        taken.update(a for port in router.gateways for a, _ in port.fixed_ips)
    return dataclasses.replace(
        router,
        forwards=forwards.parse_forwards(raws, listed, taken, problems),
        forwarded_ids=frozenset(ids),
        unusable_forwards=tuple(problems),
        reported_statuses=router.reported_statuses
        | {i: listed.get(i, {}).get("status") for i in sorted(ids)},
    )


def _with_limits(router: Router, raw: Mapping[str, Any]) -> Router:
    if limits.PAYLOAD_KEY not in raw:
        return router
    problems: list[Problem] = []
    rules = limits.parse_rules(field(raw, limits.PAYLOAD_KEY, as_sequence), problems)
    return dataclasses.replace(
        router, bandwidth_rules=rules, unusable_rules=tuple(problems)
    )


def _vrrp(raw: Mapping[str, Any]) -> Vrrp:
    port = parse_port(raw["_ha_interface"], names.VRRP_PREFIX)
    if not (port.fixed_ips and ip.version(port.fixed_ips[0].address) == 4):
        raise ValueError("its HA port has no IPv4 address")
    return Vrrp(port, field(raw, "ha_vr_id", _vrrp_number))


def _vrrp_number(value: object) -> int:
    if type(value) is not int or not 0 < value < 256:
        raise ValueError("is no integer from 1 to 255")
    return value


def _routes(raws: Sequence[Any], problems: list[Problem]) -> tuple[ExtraRoute, ...]:
    routes = []
    for raw in raws:
        try:
            destination = field(as_mapping(raw), "destination", ip.parse_prefix)
            nexthop = field(raw, "nexthop", ip.parse_address)
        except ValueError as error:
            problems.append(Problem(f"route {quote(raw)}", str(error)))
        else:
            routes.append(ExtraRoute(destination, nexthop))
    return tuple(routes)


def _floating_ips(
    raws: Sequence[Any], gateways: Sequence[Port], problems: list[Problem]
) -> tuple[FloatingIp, ...]:
    parsed = []
    for raw in raws:
        try:
            refuse_if_hindered(as_mapping(raw))
            parsed.append(
                FloatingIp(
                    id=field(raw, "id", as_text),
                    address=field(raw, "floating_ip_address", ip.parse_unicast_v4),
                    fixed_address=field(raw, "fixed_ip_address", ip.parse_unicast_v4),
                    fixed_scope=field(raw, "fixed_ip_address_scope", as_optional_text),
                )
            )
        except ValueError as error:
            label = raw.get("id") if isinstance(raw, dict) else raw
            problems.append(Problem(floating_ip_subject(label), str(error)))

    accepted = []
    taken = {fixed.address for port in gateways for fixed in port.fixed_ips}
    # Sorted, so that a clash has the same winner whatever order the server used.
    for floating_ip in sorted(parsed, key=lambda item: item.id):
        if not gateways:
            cause = "the router has no gateway"
        elif floating_ip.address in taken:
            cause = f"the router already uses {ip.show(floating_ip.address)}"
        else:
            taken.add(floating_ip.address)
            accepted.append(floating_ip)
            continue
        problems.append(Problem(floating_ip_subject(floating_ip.id), cause))
    return tuple(accepted)


def floating_ip_subject(floating_ip_id: object) -> str:
    return f"floating IP {quote(floating_ip_id)}"


def parse_port(value: object, device_prefix: str) -> Port:
    label = value.get("id") if isinstance(value, dict) else value
    try:
        raw = as_mapping(value)
        port_id = field(raw, "id", _uuid)
        subnets = _subnets(raw, "subnets")
        fixed_ips = [
            _fixed_ip(as_mapping(item), subnets)
            for item in field(raw, "fixed_ips", as_sequence)
        ]
        return Port(
            id=port_id,
            network_id=field(raw, "network_id", as_optional_text),
            device=names.device(device_prefix, port_id),
            mac=field(raw, "mac_address", parse_mac),
            mtu=field(raw, "mtu", _mtu),
            enabled=field(raw, "admin_state_up", true_unless_false),
            fixed_ips=tuple(f for f in fixed_ips if ip.prefix_of(*f) != _UNDELEGATED),
            subnets=subnets,
            other_prefixes=tuple(s.prefix for s in _subnets(raw, "extra_subnets")),
            scopes=field(raw, "address_scopes", _scopes),
            is_bindable=raw.get("binding:vnic_type") in (None, "normal"),
        )
    except ValueError as error:
        raise ValueError(f"port {quote(label)}: {error}") from None


def _fixed_ip(raw: Mapping[str, Any], subnets: Sequence[Subnet]) -> FixedIp:
    address = field(raw, "ip_address", ip.parse_address)
    length = raw.get("prefixlen")
    if length is None:
        lengths = (s.prefix.length for s in subnets if ip.contains(s.prefix, address))
        length = next(lengths, len(address) * 8)
    if type(length) is not int or not 0 <= length <= len(address) * 8:
        most = len(address) * 8
        raise ValueError(f"prefixlen {quote(length)} is no integer from 0 to {most}")
    return FixedIp(address, length)


def _subnets(port: Mapping[str, Any], key: str) -> tuple[Subnet, ...]:
    subnets = (
        Subnet(
            prefix=field(as_mapping(raw), "cidr", ip.parse_prefix),
            gateway=field(raw, "gateway_ip", _optional_address),
            ra_mode=field(raw, "ipv6_ra_mode", _ra_mode),
            nameservers=field(raw, "dns_nameservers", _nameservers),
        )
        for raw in field(port, key, as_sequence)
    )
    return tuple(subnet for subnet in subnets if subnet.prefix != _UNDELEGATED)


def _uuid(value: object) -> str:
    text = as_text(value).lower()
    if not names.is_uuid(text):
        raise ValueError("is not a UUID")
    return text


def parse_mac(value: object) -> bytes:
    text = as_text(value)
    if not _MAC.fullmatch(text):
        raise ValueError("is not a MAC address")
    return bytes.fromhex(re.sub("[:-]", "", text))


def _mtu(value: object) -> int | None:
    if value is not None and (type(value) is not int or not 0 <= value < 2**31):
        raise ValueError("is not an MTU")
    return value or None


def _optional_address(value: object) -> bytes | None:
    return ip.parse_address(value) if value else None


def _nameservers(value: object) -> tuple[bytes, ...]:
    # The API also takes a zone (fe80::1%eth0), which means nothing on the wire.
    texts = (as_text(item).partition("%")[0] for item in as_sequence(value))
    return tuple(ip.parse_address(text) for text in texts)


def _ra_mode(value: object) -> str | None:
    mode = as_optional_text(value)
    if mode not in _RA_MODES:
        raise ValueError("is not a router advertisement mode")
    return mode


def _scopes(value: object) -> tuple[tuple[int, str | None], ...]:
    return tuple(
        (int(version), as_optional_text(scope))
        for version, scope in as_mapping(value or {}).items()
        if version in (4, 6, "4", "6")
    )
