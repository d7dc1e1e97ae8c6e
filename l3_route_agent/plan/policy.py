"""Which rules, neighbours and routes of other tables to install and remove."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from l3_route_agent.model import ip, names
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.kernel import MAIN_TABLE, Observed, Route, Rule
from l3_route_agent.model.policy import FLOATING_TABLE, Policy
from l3_route_agent.model.router import Router
from l3_route_agent.plan import groups
from l3_route_agent.plan.routes import RouteChange

# By table: the route that stands for each prefix.
Tables = dict[int, dict[ip.Prefix, Route]]


class RuleChange(NamedTuple):
    install: bool
    rule: Rule

    def __str__(self) -> str:
        return str(self.rule) if self.install else f"stray {self.rule}"


class NeighbourChange(NamedTuple):
    install: bool
    device: str
    address: bytes
    mac: bytes

    def __str__(self) -> str:
        entry = f"neighbour {ip.show(self.address)} on {self.device}"
        return entry if self.install else f"stray {entry}"


def plan_rules(policy: Policy, observed: Observed) -> list[RuleChange]:
    live = dict.fromkeys(observed.policy.rules)
    wanted = dict.fromkeys(policy.rules)
    return [
        *(RuleChange(True, rule) for rule in wanted if rule not in live),
        *(RuleChange(False, rule) for rule in live if rule not in wanted),
    ]


def plan_withdrawals(policy: Policy, observed: Observed) -> list[RuleChange]:
    """Rules that must go before their NAT does, or a VM would leave untranslated."""
    kept = {rule[1:] for rule in policy.rules}
    return [
        RuleChange(False, rule)
        for rule in observed.policy.rules
        if rule.table == FLOATING_TABLE and rule[1:] not in kept
    ]


def plan_neighbours(policy: Policy, observed: Observed) -> list[NeighbourChange]:
    live = observed.policy.neighbours
    wanted = policy.neighbours | {
        (pair.device, pair.peer_address): link.peer_mac
        for pair in policy.veth_pairs
        if (link := observed.links.get(pair.device)) and link.peer_mac
    }
    return [
        *(
            NeighbourChange(True, *key, mac)
            for key, mac in wanted.items() - live.items()
        ),
        *(
            NeighbourChange(False, *key, live[key])
            for key in live.keys() - wanted.keys()
            if key[0] not in policy.unlisted
            and not key[0].startswith(names.AGENT_GATEWAY_PREFIX)
        ),
    ]


def may_have_been_distributed(desired: Desired, observed: Observed) -> bool:
    """Unless our table, or a port that only other namespaces have, says otherwise."""
    telling = names.GATEWAY_PREFIX, names.VRRP_PREFIX, names.SNAT_PORT_PREFIX
    return not (
        desired.distributed
        or observed.rules_intact
        or any(name.startswith(telling) for name in observed.links)
    )


def plan_former_neighbours(router: Router, observed: Observed) -> list[NeighbourChange]:
    """Those of a router that was distributed: their MACs begin as Neutron's do."""
    vendors = {port.device: port.mac[:3] for port in router.interfaces}
    return [
        NeighbourChange(False, device, address, mac)
        for (device, address), mac in observed.policy.neighbours.items()
        if vendors.get(device) == mac[:3]
    ]


def choose_tables(
    policy: Policy, observed: Observed, health_of: groups.HealthOf
) -> Tables:
    live: Tables = {}
    for route in observed.policy.routes if policy.tables else ():
        live.setdefault(route.table, {})[route.prefix] = route
    tables = {}
    for number, table in policy.tables.items():
        shapes = groups.shape_routes(
            table,
            groups.GroupPlan(),
            table.ecmp,
            live.get(number, {}),
            observed,
            health_of,
        )
        tables[number] = table.routes | {p: route for p, (route,) in shapes.items()}
    return tables


def table_routes(policy: Policy, tables: Tables) -> list[Route]:
    return [
        *(route for route in policy.routes if route.table != MAIN_TABLE),
        *(route for table in tables.values() for route in table.values()),
    ]


def table_changes(
    wanted: Collection[Route], observed: Iterable[Route]
) -> list[RouteChange]:
    live = set(observed)
    missing = [route for route in wanted if route not in live]
    replaced = {(route.table, *route[:3]) for route in missing}
    return [
        *(RouteChange(True, route) for route in missing),
        *(
            RouteChange(False, route)
            for route in live.difference(wanted)
            if (route.table, *route[:3]) not in replaced
        ),
    ]
