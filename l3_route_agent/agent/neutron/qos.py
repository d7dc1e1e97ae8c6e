"""The QoS policies of one router's addresses, of which a payload has only the ids."""

from collections.abc import Collection, Mapping
from typing import Any

from neutron.api.rpc.callbacks import resources

from l3_route_agent.agent.neutron.rpc import Pull
from l3_route_agent.model import additions, limits
from l3_route_agent.model.objects import Fields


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
        users = additions.policy_users(payload, self._extensions)
        self.ids = ids = {policy_id for _, policy_id in users}
        found = self._pull(resources.QOS_POLICY, id=sorted(ids)) if ids else []
        self._rules = additions.rules_by_policy(ids, found)

    def facts(self, payload: Mapping[str, Any]) -> dict[str, Any]:
        entries = additions.limit_entries(payload, self._extensions, self._rules)
        return {limits.PAYLOAD_KEY: entries}
