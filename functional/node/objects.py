"""The server's port forwards and QoS policies, as Neutron's own objects."""

import json

from neutron.api.rpc.callbacks import resources
from neutron.objects.port_forwarding import PortForwarding
from neutron.objects.qos import policy, rule

from l3_route_agent.model.objects import fields_of
from tests import payloads


def forward(router, *arguments, **fields):
    """It takes the arguments of `payloads.forward`."""
    described = payloads.forward(*arguments, **fields)
    first, _, last = described["external_port_range"].partition(":")
    single = int(first) if first == last else None
    return PortForwarding(router_id=router["id"], external_port=single, **described)


def limits(policy_id=None, **directions):
    """Each direction has its kilobits a second, and its burst."""
    rules = [
        rule.QosBandwidthLimitRule(
            id=payloads.new_id(), direction=name, max_kbps=rate, max_burst_kbps=burst
        )
        for name, (rate, burst) in directions.items()
    ]
    return policy.QosPolicy(id=policy_id or payloads.new_id(), rules=rules)


class Objects:
    """Also stands in for the RPC client with which Neutron's extensions pull them."""

    def __init__(self):
        self.by_kind = {resources.PORTFORWARDING: {}, resources.QOS_POLICY: {}}
        # By id, of floating IPs that have forwards.
        self.policy_of = {}
        self.failure = None

    def store(self, *objects):
        for each in objects:
            self.by_kind[each.obj_name()][each.id] = each.obj_to_primitive()

    def delete(self, each):
        del self.by_kind[each.obj_name()][each.id]

    def pull(self, kind, **filters):
        return list(map(fields_of, self._find(kind, filters)))

    def prepare(self):
        return self

    def call(self, _context, method, resource_type, **arguments):
        if method == "pull":
            return self._find(resource_type, {"id": [arguments["resource_id"]]})[0]
        return self._find(resource_type, arguments["filter_kwargs"])

    def of_router(self, router_id):
        """What the port forwarding plugin adds to a payload."""
        forwards = map(fields_of, list(self.by_kind[resources.PORTFORWARDING].values()))
        addresses = {
            each["floatingip_id"]: each["floating_ip_address"]
            for each in forwards
            if each["router_id"] == router_id
        }
        if not addresses:
            return {}
        return {
            "port_forwardings_fip_set": [f"{each}/32" for each in addresses.values()],
            "fip_managed_by_port_forwardings": list(addresses),
            "_pf_floatingips": [
                payloads.floating_ip(address, None)
                | {"qos_policy_id": self.policy_of.get(floating_ip_id)}
                for floating_ip_id, address in addresses.items()
            ],
        }

    def _find(self, kind, filters):
        if self.failure:
            raise self.failure
        ((name, values),) = filters.items()
        stored, wanted = list(self.by_kind[kind].values()), set(values)
        found = [each for each in stored if fields_of(each)[name] in wanted]
        return json.loads(json.dumps(found))
