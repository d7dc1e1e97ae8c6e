"""Removes what is ours from a namespace that the stock classes have again."""

from l3_route_agent.dataplane import (
    gates,
    links,
    namespaces,
    netlink,
    nftables,
    routing,
)
from l3_route_agent.dataplane.netlink import Netlink
from l3_route_agent.plan.routes import plan_handback


class Refused(Exception):
    pass


def release(namespace: str, use_ipv6: bool) -> list[str]:
    """Returns what it removed."""
    with (
        namespaces.entered(namespace),
        Netlink() as rtnl,
        Netlink(netlink.NETFILTER) as netfilter,
    ):
        if any(gates.open_gates(use_ipv6)):
            raise Refused(
                "its traffic still goes through our rules. Restart the agent without "
                "the extension, or with the router excluded, and let it sync first"
            )
        names = {index: name for name, index in links.router_indexes().items()}
        changes = plan_handback(routing.read_routes(rtnl, names))
        for position, cause in routing.change_routes(changes).items():
            raise Refused(f"cannot remove the {changes[position].route}: {cause}")
        removed = [str(change.route) for change in changes]
        if nftables.read_rules(netfilter):
            nftables.delete_table()
            removed.append("the nftables table")
        return removed
