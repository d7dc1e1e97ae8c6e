"""What a payload only names, and must be asked for apart: forwards, limits, MACs."""

from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from typing import Any

from l3_route_agent.model import forwards, gateway_api
from l3_route_agent.model.fields import OBSTACLE_KEY, quote
from l3_route_agent.model.objects import Fields, fields_of
from l3_route_agent.model.payload import PayloadError
from l3_route_agent.model.placement import SNAT_MODE

# Neutron's extensions, whose work we do if they are listed.
FORWARDING = "port_forwarding"
FLOATING_QOS, GATEWAY_QOS = QOS = "fip_qos", "gateway_ip_qos"
_RULE_FIELDS = "direction", "max_kbps", "max_burst_kbps"
_ROUTER_OWNERS = (
    "network:router_interface",
    "network:router_interface_distributed",
    "network:ha_router_replicated_interface",
)

Payload = Mapping[str, Any]


def serves_forwards(payload: Payload, extensions: Container[str], mode: str) -> bool:
    is_central = mode == SNAT_MODE or not payload.get("distributed")
    return FORWARDING in extensions and is_central


def forwarded_ids(payload: Payload) -> list[str]:
    return sorted(payload.get("fip_managed_by_port_forwardings") or ())


def forward_entry(forward: Fields, untracked: Container[str]) -> Fields:
    entry = {name: forward.get(name) for name in forwards.FIELDS}
    if (protocol := str(entry["protocol"])) in untracked:
        entry[OBSTACLE_KEY] = f"this kernel cannot track {protocol} connections"
    return entry


def policy_users(
    payload: Payload, extensions: Container[str]
) -> Iterator[tuple[Any, str]]:
    """Each address that has a QoS policy, with that policy's id."""
    policy_id = (payload.get("external_gateway_info") or {}).get("qos_policy_id")
    if policy_id and GATEWAY_QOS in extensions:
        ports = gateway_api.ports_of(payload)
        for fixed in (each for port in ports for each in port.get("fixed_ips") or ()):
            if ":" not in fixed["ip_address"]:
                yield fixed["ip_address"], str(policy_id)
    keys = "_floatingips", forwards.FLOATING_IPS_KEY
    for key in keys if FLOATING_QOS in extensions else ():
        for each in payload.get(key) or ():
            if isinstance(each, dict) and each.get("qos_policy_id"):
                yield each.get("floating_ip_address"), str(each["qos_policy_id"])


def rules_by_policy(
    ids: Collection[str], policies: Sequence[Fields]
) -> dict[str, list[Fields] | None]:
    """None for one that the server lacks. As with stock, only limits count."""
    return dict.fromkeys(ids) | {
        policy["id"]: [
            {name: fields_of(rule).get(name) for name in _RULE_FIELDS}
            for rule in policy.get("rules") or ()
            if rule["versioned_object.name"] == "QosBandwidthLimitRule"
        ]
        for policy in policies
    }


def limit_entries(
    payload: Payload,
    extensions: Container[str],
    rules: Mapping[str, list[Fields] | None],
) -> list[Fields]:
    entries: list[Fields] = []
    for address, policy_id in policy_users(payload, extensions):
        if policy_id not in rules:
            # A pass would lift the limit that the kernel has.
            cause = f"the server has not sent the QoS policy {quote(policy_id)}"
            raise PayloadError(cause, payload)
        entry = {"address": address, "policy_id": policy_id, "rules": rules[policy_id]}
        if rules[policy_id] is None:
            entry[OBSTACLE_KEY] = f"the server has no QoS policy {quote(policy_id)}"
        entries.append(entry)
    return entries


def neighbour_pairs(
    ports: Sequence[Fields], subnet: Fields
) -> Iterator[tuple[str, str]]:
    """Addresses and MACs. Allowed pairs come last, and win over a virtual IP's port."""
    others = [each for each in ports if each["device_owner"] not in _ROUTER_OWNERS]
    for port in others:
        for fixed in port["fixed_ips"]:
            if fixed["subnet_id"] == subnet["id"]:
                yield fixed["ip_address"], port["mac_address"]
    is_v6 = ":" in subnet["cidr"]
    for port in others:
        for pair in port.get("allowed_address_pairs") or ():
            address, _, length = str(pair["ip_address"]).partition("/")
            if (":" in address) == is_v6 and length in ("", "128" if is_v6 else "32"):
                yield address, pair["mac_address"]
