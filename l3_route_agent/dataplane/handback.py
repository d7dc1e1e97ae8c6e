"""Removes what is ours from a namespace that the stock classes have again."""

from collections.abc import Callable, Mapping

from l3_route_agent.dataplane import (
    iptables,
    links,
    namespaces,
    netlink,
    nexthops,
    nftables,
    policy,
    routing,
    sysctls,
)
from l3_route_agent.dataplane.netlink import Netlink
from l3_route_agent.model.desired import COMPAT_MODE_SYSCTL, Desired
from l3_route_agent.model.kernel import PIN_TABLES, ObservedPins
from l3_route_agent.model.router import ExtraRoute, Router
from l3_route_agent.model.routes import Selection
from l3_route_agent.plan import pins
from l3_route_agent.plan.handback import (
    HasGateways,
    NotYet,
    Refused,
    beside_keepalived,
    plan_handback,
    routes_in_use,
    special_routes,
)


def release(
    namespace: str,
    use_ipv6: bool,
    ask_wanted: Callable[[], Desired | None],
    had_resources: bool | None,
) -> list[str]:
    """Returns what it did. ``ask_wanted`` is called only if the kernel cannot tell.

    ``had_resources`` is whether the router had route resources or several gateways.
    It is None if nobody knows.
    """
    with (
        namespaces.entered(namespace),
        Netlink() as rtnl,
        Netlink(netlink.NETFILTER) as netfilter,
    ):
        if any(iptables.read(use_ipv6).armed):
            raise NotYet(
                "its traffic still goes through our rules. Restart the agent without "
                "the extension, or with the router excluded, and let it sync first"
            )
        special = special_routes(routing.read_routes(rtnl, links.router_names()))
        if had_resources is None:
            had_resources = bool(special or nftables.read_rules(netfilter))
    # Stock may not have reached such a route yet, or it was deleted meanwhile.
    in_doubt = had_resources or any(route.legs or route.group for route in special)
    desired = ask_wanted() if in_doubt else None
    if desired and desired.router.other_gateways:
        raise HasGateways("it has several gateways, and only the first works now")

    with (
        namespaces.entered(namespace),
        Netlink() as rtnl,
        Netlink(netlink.NETFILTER) as netfilter,
    ):
        names = links.router_names()
        singles, groups = nexthops.read(rtnl, names)
        live = routing.read_routes(rtnl, names)
        wanted = desired.selection if desired else Selection({}, {})
        if desired and desired.virtual:
            wanted = beside_keepalived(desired, live, routing.held_addresses(rtnl))
        changes = plan_handback(live, wanted, singles, groups)
        for position, cause in routing.change_routes(changes).items():
            raise Refused(f"cannot change the {changes[position].route}: {cause}")
        installed = sum(change.install for change in changes)
        done = [f"routes made ordinary: {installed}"] if installed else []
        if len(changes) > installed:
            done.append(f"routes removed: {len(changes) - installed}")
        if removed := _remove_pins(rtnl, names):
            done.append(f"policy rules removed: {removed}")
        if singles or groups:
            nexthops.delete([*groups, *singles])
            done.append(f"nexthop objects removed: {len(singles) + len(groups)}")
        if sysctls.read([COMPAT_MODE_SYSCTL]).get(COMPAT_MODE_SYSCTL) == 0:
            sysctls.write({COMPAT_MODE_SYSCTL: 1})
        if nftables.delete_tables(netfilter):
            done.append("removed the nftables table")
        return done


def _remove_pins(rtnl: Netlink, names: Mapping[int, str]) -> int:
    """Returns how many rules they had."""
    routes, rules = pins.removal(
        ObservedPins(
            [each for each in policy.read_rules(rtnl) if each.table in PIN_TABLES],
            [
                r
                for r in routing.read_routes(rtnl, names, True)
                if r.table in PIN_TABLES
            ],
        )
    )
    for position, cause in routing.change_routes(routes).items():
        raise Refused(f"cannot remove the {routes[position].route}: {cause}")
    for position, cause in policy.change_rules(rules).items():
        raise Refused(f"cannot remove the {rules[position].rule}: {cause}")
    return len(rules)


def read_routes_in_use(namespace: str, router: Router) -> set[ExtraRoute]:
    with namespaces.entered(namespace), Netlink() as rtnl:
        names = links.router_names()
        every = routing.read_routes(rtnl, names, True)
        live = [route for route in every if route.table not in PIN_TABLES]
        return routes_in_use(router, live, *nexthops.read(rtnl, names))
