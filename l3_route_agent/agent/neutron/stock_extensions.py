"""Mends faults by which Neutron's extensions undo their own work at a router's update.

Port forwarding's mend is for routers on the stock classes, the firewall's is for ours,
and the others are for both.
"""

from collections.abc import Callable, Mapping
from typing import Any

from l3_route_agent.agent.neutron import compat, firewall


def mend(agent: Any) -> None:
    for each in agent.l3_ext_manager:
        if each.name == "port_forwarding":
            _spare_other_forwards(each.obj)
        elif each.name == "conntrack_helper":
            _spare_other_helpers(each.obj, agent.router_info)
        elif each.name == "ndp_proxy":
            _spare_renewed_proxies(each.obj)
        elif each.name == "fwaas_v2" and each.obj.fwaas_enabled:
            firewall.spare_connections(each.obj.fwaas_driver)


def _spare_other_forwards(extension: Any) -> None:
    """At one router's update, it takes all other routers' for deleted."""
    delete = compat.DELETE_FORWARDS.get(extension)

    def delete_its_own(context: Any, gone: list[Any], router: Any, *args: Any) -> None:
        own = [each for each in gone if each.router_id == router.router_id]
        delete(context, own, router, *args)

    compat.DELETE_FORWARDS.set(extension, delete_its_own)


def _spare_other_helpers(extension: Any, routers: Mapping[str, Any]) -> None:
    """It has the same fault, and names the router only by its iptables manager."""
    delete = compat.DELETE_HELPERS.get(extension)

    def delete_its_own(gone: list[Any], iptables: Any) -> None:
        own = [
            each
            for each in gone
            if (router := routers.get(each.router_id))
            and compat.HELPERS_IPTABLES(extension, router) is iptables
        ]
        delete(own, iptables)

    compat.DELETE_HELPERS.set(extension, delete_its_own)


def _spare_renewed_proxies(extension: Any) -> None:
    """It adds each proxy again, and then deletes it for its older copy's sake."""
    # By id: the older copy.
    renewed: dict[str, Any] = {}

    def creating(create: Callable[..., None]) -> Callable[..., None]:
        def create_and_note(proxies: list[Any], *args: Any) -> None:
            create(proxies, *args)
            for each in proxies:
                if older := extension.mapping.get_ndp_proxy(each.id):
                    renewed[each.id] = older
            _drop_repeated_rules(args[-1])

        return create_and_note

    def deleting(delete: Callable[..., None]) -> Callable[..., None]:
        def delete_the_rest(proxies: list[Any], *args: Any) -> None:
            gone = [each for each in proxies if renewed.pop(each.id, None) is not each]
            delete(gone, *args)
            # Or it would try again at each update, and fail.
            extension.mapping.del_ndp_proxies(gone)

        return delete_the_rest

    for method in compat.CREATE_PROXIES:
        method.patch(extension, creating)
    for method in compat.DELETE_PROXIES:
        method.patch(extension, deleting)


def _drop_repeated_rules(iptables: Any) -> None:
    """A compute node's proxies have no iptables manager."""
    if tables := getattr(iptables, "ipv6", None):
        rules = tables["filter"].rules
        rules[:] = {str(rule): rule for rule in rules}.values()
