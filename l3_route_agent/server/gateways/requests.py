"""Reads a list of gateways, and finds the ports that it means."""

import ipaddress
from collections.abc import Mapping, Sequence
from typing import Any

from neutron_lib.api import converters, validators
from neutron_lib.api.definitions import l3_ext_gw_multihoming

from l3_route_agent.model.fields import quote
from l3_route_agent.model.gateway_api import MAX_GATEWAYS
from l3_route_agent.server.gateways.api_definition import BadGateways

GATEWAYS = l3_ext_gw_multihoming.EXTERNAL_GATEWAYS
FIXED_IPS, SNAT, QOS = "external_fixed_ips", "enable_snat", "qos_policy_id"
# These are the router's, and hold for all its gateways.
SHARED = SNAT, QOS

Request = dict[str, Any]
Port = Mapping[str, Any]

_SPECIFICATION = {
    "network_id": {"type:uuid": None, "required": True},
    SNAT: {"type:boolean": None},
    QOS: {"type:uuid_or_none": None},
    FIXED_IPS: {"type:fixed_ips": None},
}


def parse(body: object) -> list[Request]:
    """Neutron does not validate the body of an action."""
    router = body.get("router") if isinstance(body, dict) else None
    raws = router.get(GATEWAYS) if isinstance(router, dict) else None
    # The client sends an empty object for no gateways.
    if raws != {} and not isinstance(raws, list):
        raise BadGateways(cause=f"the body needs a list, as router.{GATEWAYS}")
    if len(raws) > MAX_GATEWAYS:
        raise BadGateways(cause=f"a router has at most {MAX_GATEWAYS}")
    requests = list(map(_request, raws))
    for name in SHARED:
        if len({each[name] for each in requests if name in each}) > 1:
            raise BadGateways(cause=f"{name} is one setting for all of a router's")
    return requests


def _request(raw: object) -> Request:
    if not isinstance(raw, dict):
        raise BadGateways(cause=f"{quote(raw)} is not an object")
    request = {name: v for name, v in raw.items() if name != FIXED_IPS or v}
    if cause := validators.validate_dict(request, _SPECIFICATION):
        raise BadGateways(cause=ascii(cause)[1:-1])
    if SNAT in request:
        request[SNAT] = converters.convert_to_boolean(request[SNAT])
    return request


def shared_settings(requests: Sequence[Request]) -> Request:
    return {name: each[name] for each in requests for name in SHARED if name in each}


def may_mean(request: Request, port: Port) -> bool:
    """By its network, and by one of its addresses or subnets if any is given."""
    asked = request.get(FIXED_IPS, ())
    return port["network_id"] == request["network_id"] and (
        not asked or any(_has(port, each) for each in asked)
    )


def is_exactly(request: Request, port: Port) -> bool:
    asked = request.get(FIXED_IPS, ())
    return not asked or (
        len(asked) == len(port["fixed_ips"]) and all(_has(port, each) for each in asked)
    )


def pair_up(requests: Sequence[Request], ports: Sequence[Port]) -> list[Port | None]:
    """For each request, the port that it keeps. Those with addresses choose first."""
    free, paired = list(ports), dict[int, Port]()
    for place in sorted(
        range(len(requests)), key=lambda n: FIXED_IPS not in requests[n]
    ):
        if port := next((p for p in free if may_mean(requests[place], p)), None):
            free.remove(port)
            paired[place] = port
    return [paired.get(place) for place in range(len(requests))]


def _has(port: Port, asked: Mapping[str, str]) -> bool:
    if "ip_address" in asked:
        own = (ipaddress.ip_address(each["ip_address"]) for each in port["fixed_ips"])
        return ipaddress.ip_address(asked["ip_address"]) in own
    return any(
        each["subnet_id"] == asked.get("subnet_id") for each in port["fixed_ips"]
    )
