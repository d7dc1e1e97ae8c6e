"""Has routers fetched again after changes for which the server sends no update."""

from l3_route_agent.agent.pushes import Fields
from l3_route_agent.agent.watcher import Watcher
from l3_route_agent.model import names


def notice_port(watcher: Watcher, port: Fields) -> None:
    """One that is set up or down, or that binding gives its deferred address."""
    for namespace in names.own_namespaces(port.get("device_id") or ""):
        watched = watcher.find(namespace)
        if watched and watched.desired:
            router = watched.desired.router
            for known in filter(None, (*router.interfaces, router.gateway)):
                if known.id == port["id"] and (
                    known.enabled != port["admin_state_up"]
                    or (port.get("fixed_ips") and not known.subnet_ids)
                ):
                    watched.refetch()


def notice_subnet(watcher: Watcher, subnet: Fields) -> None:
    """One that an external network gains or loses, for instance."""
    for watched in watcher.all():
        if desired := watched.desired:
            gateway, ports = desired.way_out, desired.router.ports
            outside = gateway and gateway.network_id == subnet.get("network_id")
            if outside or any(subnet["id"] in port.subnet_ids for port in ports):
                watched.refetch()
