"""What the server wants of a router now, worked out as the agent would."""

from typing import Any

from l3_route_agent.cli.server import Server
from l3_route_agent.dataplane import conntrack, observer
from l3_route_agent.model import (
    additions,
    forwards,
    ip,
    limits,
    names,
    placement,
    segments,
)
from l3_route_agent.model.kernel import Survey
from l3_route_agent.model.parts import Parts, desire_parts
from l3_route_agent.model.policy import FLOATING_TABLE
from l3_route_agent.model.router import Settings

Payload = dict[str, Any]


class Wanted:
    def __init__(
        self, server: Server, extensions: list[str], settings: Settings
    ) -> None:
        self._server, self._extensions, self._settings = server, extensions, settings
        self._subnets: dict[str, list[segments.NetworkSubnet]] = {}

    def parts_of(self, payload: Payload) -> Parts:
        payload = payload | self._forwards(payload) | self._limits(payload)
        if payload.get("distributed"):
            payload |= self._node_facts(payload)
        parts, obstacles = desire_parts(payload, self._settings), dict[str, str]()
        for router in (each.router for each in parts.namespaces):
            if (off_link := segments.off_link(router)) and router.gateway:
                subnets = self._subnets_of(router.gateway.network_id or "")
                found = segments.obstacles(off_link.values(), subnets)
                obstacles |= {i: why for i, a in off_link.items() if (why := found[a])}
        if obstacles:
            return desire_parts(
                segments.with_obstacles(payload, obstacles), self._settings
            )
        return parts

    def _forwards(self, payload: Payload) -> Payload:
        ids, mode = additions.forwarded_ids(payload), self._settings.agent_mode
        if not (ids and additions.serves_forwards(payload, self._extensions, mode)):
            return {}
        entries = [
            additions.forward_entry(each, conntrack.untracked_protocols())
            for each in self._server.pull("PortForwarding", floatingip_id=ids)
            if each.get("router_id") == payload["id"]
        ]
        return {forwards.PAYLOAD_KEY: entries}

    def _limits(self, payload: Payload) -> Payload:
        listed = self._extensions
        if set(listed).isdisjoint(additions.QOS):
            return {}
        ids = sorted({each for _, each in additions.policy_users(payload, listed)})
        found = self._server.pull("QosPolicy", id=ids) if ids else []
        rules = additions.rules_by_policy(ids, found)
        return {limits.PAYLOAD_KEY: additions.limit_entries(payload, listed, rules)}

    def _node_facts(self, payload: Payload) -> Payload:
        neighbours = {
            port["id"]: {
                address.partition("/")[0]: mac
                for subnet in port.get("subnets") or ()
                for address, mac in additions.neighbour_pairs(
                    self._server.ports_on(subnet["id"]), subnet
                )
            }
            for port in payload.get("_interfaces") or ()
        }
        agent_ports = [
            segments.within_segment(port, self._subnets_of(port["network_id"]))
            for port in payload.get(placement.AGENT_PORTS_KEY) or ()
        ]
        return {
            placement.NODE_KEY: {"neighbours": neighbours} | _allocations(payload),
            placement.AGENT_PORTS_KEY: agent_ports,
        }

    def _subnets_of(self, network_id: str) -> list[segments.NetworkSubnet]:
        if network_id not in self._subnets:
            found = self._server.pull("Subnet", network_id=network_id)
            self._subnets[network_id] = list(map(segments.parse_subnet, found))
        return self._subnets[network_id]


def _allocations(payload: Payload) -> Payload:
    """The veth pair's address and the rules' priorities, as the kernel has them."""
    survey = Survey((), (), None, False, policy=True)
    if (observed := observer.observe(names.namespace(payload["id"]), survey)) is None:
        return {}
    rules = (
        r for r in observed.policy.rules if (r.table, r.length) == (FLOATING_TABLE, 32)
    )
    by_source = {ip.show(rule.source): rule.priority for rule in rules}
    pair = (
        a for a in observed.addresses if names.is_pair_end(a.device) and a.length == 31
    )
    return {
        placement.VETH_PAIR_KEY: next((ip.show(each.address) for each in pair), None),
        "priorities": {
            each["floating_ip_address"]: by_source[each["fixed_ip_address"]]
            for each in payload.get("_floatingips") or ()
            if each.get("fixed_ip_address") in by_source
        },
    }
