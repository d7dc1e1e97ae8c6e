"""What the ``router_gateways`` plugin and the agent agree on."""

from collections.abc import Mapping
from typing import Any

MAX_GATEWAYS = 8
# In a payload: the gateways after the first.
PORTS_KEY = "other_gw_ports"
# In a payload: what belongs under the usual keys, but is on those gateways. The stock
# classes would put it on the first.
WITHHELD_KEY = "other_gw_floatingips"
# In an agent's configurations, if it can run such routers.
ABILITY_KEY = "l3_route_agent_gateways"

_FORWARDED = "_pf_floatingips"
_FLOATING_IPS = "_floatingips", _FORWARDED


def withheld(payload: Mapping[str, Any], first_network: str) -> dict[str, Any]:
    """With the floating IPs of other networks moved out of the stock classes' sight."""
    kept: dict[str, list[Any]] = {key: [] for key in _FLOATING_IPS}
    moved: dict[str, list[Any]] = {key: [] for key in _FLOATING_IPS}
    for key in _FLOATING_IPS:
        for each in payload.get(key) or ():
            is_first = each["floating_network_id"] == first_network
            (kept if is_first else moved)[key].append(each)
    return {**payload, **_with_indexes(kept), WITHHELD_KEY: moved}


def merged(payload: Any) -> Any:
    """With all floating IPs under the usual keys."""
    moved = payload.get(WITHHELD_KEY) if isinstance(payload, dict) else None
    if not moved:
        return payload
    every = {key: [*(payload.get(key) or ()), *moved[key]] for key in _FLOATING_IPS}
    return {**payload, **_with_indexes(every), WITHHELD_KEY: None}


def ports_of(payload: Mapping[str, Any]) -> list[Any]:
    first = payload.get("gw_port")
    return [first, *(payload.get(PORTS_KEY) or ())] if first else []


def _with_indexes(floating_ips: dict[str, list[Any]]) -> dict[str, list[Any]]:
    forwarded = floating_ips[_FORWARDED]
    return floating_ips | {
        "fip_managed_by_port_forwardings": [each["id"] for each in forwarded],
        "port_forwardings_fip_set": [
            f"{each['floating_ip_address']}/32" for each in forwarded
        ],
    }
