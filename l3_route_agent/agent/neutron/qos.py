"""The QoS policies of one router's addresses, of which a payload has only the ids."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from neutron.api.rpc.callbacks import resources
from neutron_lib import constants

from l3_route_agent.agent.neutron.rpc import Pull
from l3_route_agent.model import forwards, limits
from l3_route_agent.model.fields import OBSTACLE_KEY, quote
from l3_route_agent.model.objects import Fields, fields_of
from l3_route_agent.model.payload import PayloadError

FLOATING_EXTENSION, GATEWAY_EXTENSION = EXTENSIONS = "fip_qos", "gateway_ip_qos"
_RULE_FIELDS = "direction", "max_kbps", "max_burst_kbps"


class Policies:
    subject = "QoS policies"

    def __init__(self, pull: Pull, extensions: Collection[str]) -> None:
        self._pull = pull
        self._extensions = extensions
        # Set before the server is asked, so that an edit meanwhile is not missed.
        self.ids: Collection[str] = ()
        # By id: its bandwidth rules, or None if the server does not have it.
        self._rules: dict[str, list[Fields] | None] = {}

    def refresh(self, payload: Mapping[str, Any]) -> None:
        self.ids = ids = {policy_id for _, policy_id in self._users(payload)}
        found = self._pull(resources.QOS_POLICY, id=sorted(ids)) if ids else ()
        self._rules = dict.fromkeys(ids) | {p["id"]: _rules_of(p) for p in found}

    def facts(self, payload: Mapping[str, Any]) -> dict[str, Any]:
        entries = []
        for address, policy_id in self._users(payload):
            if policy_id not in self._rules:
                # A pass would lift the limit that the kernel has.
                cause = f"the server has not sent the QoS policy {quote(policy_id)}"
                raise PayloadError(cause, payload)
            rules = self._rules[policy_id]
            entry = {"address": address, "policy_id": policy_id, "rules": rules}
            if rules is None:
                entry[OBSTACLE_KEY] = f"the server has no QoS policy {quote(policy_id)}"
            entries.append(entry)
        return {limits.PAYLOAD_KEY: entries}

    def _users(self, payload: Mapping[str, Any]) -> Iterator[tuple[Any, str]]:
        """Each address that has a policy, with that policy's id."""
        policy_id = (payload.get("external_gateway_info") or {}).get("qos_policy_id")
        if policy_id and GATEWAY_EXTENSION in self._extensions:
            for fixed in (payload.get("gw_port") or {}).get("fixed_ips") or ():
                if ":" not in fixed["ip_address"]:
                    yield fixed["ip_address"], str(policy_id)
        keys = constants.FLOATINGIP_KEY, forwards.FLOATING_IPS_KEY
        for key in keys if FLOATING_EXTENSION in self._extensions else ():
            for each in payload.get(key) or ():
                if isinstance(each, dict) and each.get("qos_policy_id"):
                    yield each.get("floating_ip_address"), str(each["qos_policy_id"])


def _rules_of(policy: Fields) -> list[Fields]:
    """Routers apply no other kind of rule, as with the stock extensions."""
    return [
        {name: fields_of(rule).get(name) for name in _RULE_FIELDS}
        for rule in policy.get("rules") or ()
        if rule["versioned_object.name"] == "QosBandwidthLimitRule"
    ]
