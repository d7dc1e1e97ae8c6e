"""A router of any kind on a cluster, with VMs, routes, and the paths through it."""

import itertools

from functional.sandbox.cloud import PROJECT
from functional.sandbox.waiting import wait_until
from functional.stack.deployment import INTERNET
from functional.stack.tenant import FORWARDED_PORT
from functional.stack.traffic import Path

# By their names in `list`.
KINDS = {
    "legacy": {},
    "ha": {"is_ha": True},
    "dvr": {"is_distributed": True},
    "dvr_ha": {"is_distributed": True, "is_ha": True},
}
ROUTED, ECMP = "172.16.0.1", "172.17.0.1"
_NUMBERS = itertools.count(1)


def outside(cloud):
    """The external network, and its physical router."""
    public = cloud.network("public", "198.18.0.0/24", "2001:db8:e::/64", external=True)
    upstream = cloud.physical_host(
        "upstream", public, "198.18.0.1/24", "2001:db8:e::1/64"
    )
    for address in INTERNET.values():
        upstream.add_address(address, device="lo")
    return public, upstream


def dual_stack_router(cloud, public, upstream, **kind):
    """The router, and its two networks."""
    a, b = (
        cloud.network(name, f"10.0.{number}.0/24", f"2001:db8:a:{number}::/64")
        for name, number in zip("ab", _NUMBERS, strict=False)
    )
    router = cloud.router("own", gateway=public, kind=kind)
    way_back = cloud.gateway_address(router, 6)
    for network in (a, b):
        if kind.get("is_distributed"):
            # Of a port with several subnets, Neutron gives only one a SNAT port.
            for subnet in network.subnets:
                cloud.api.add_interface_to_router(router, subnet.id)
        else:
            cloud.attach(router, network)
        upstream.run("ip", "route", "add", network.subnet(6).cidr, "via", way_back)
    return router, a, b


def static_route(cloud, router, destination, nexthop, **fields):
    """One of the route API's. Returns its id."""
    fields |= {"router_id": router.id, "destination": destination, "nexthop": nexthop}
    body = {"router_route": {"project_id": PROJECT, **fields}}
    response = cloud.api.post("/router-routes", json=body)
    response.raise_for_status()
    return response.json()["router_route"]["id"]


def wait_for_route(cloud, route_id, status, reason=""):
    def shown():
        return cloud.api.get(f"/router-routes/{route_id}").json()["router_route"]

    wait_until(
        lambda: (
            (route := shown())["status"] == status and reason in route["status_reason"]
        ),
        lambda: f"{status} {reason!r}, not {shown()}",
    )


class Site:
    """A client with a floating IP is on one node, and two appliances on another."""

    def __init__(self, cloud, public, upstream, kind, nodes):
        self.kind = kind
        self.router, a, b = dual_stack_router(cloud, public, upstream, **KINDS[kind])
        self.client = client = cloud.vm("client", a, node=nodes[0])
        self.appliances = [cloud.vm("appliance", b, node=nodes[1]) for _ in range(2)]
        first = self.appliances[0]
        first.add_address(ROUTED, "lo")
        for host in self.appliances:
            host.add_address(ECMP, "lo")
        cloud.set_routes(
            self.router, *((f"{ECMP}/32", each.address()) for each in self.appliances)
        )
        self.route_id = static_route(
            cloud, self.router, f"{ROUTED}/32", first.address()
        )
        self.floating_ip = cloud.floating_ip(public, client)
        floating = self.floating_ip.floating_ip_address
        self.gateway = gateway = cloud.gateway_address(self.router)
        self.paths = [
            Path(
                f"{kind}: floating IP", upstream, client, floating, upstream.address()
            ),
            Path(f"{kind}: SNAT", first, upstream, INTERNET[4], gateway),
            Path(f"{kind}: route", client, first, ROUTED, client.address()),
            Path(f"{kind}: IPv6", client, first, first.address(6), client.address(6)),
        ]


def port_forward(cloud, public, upstream, vm, name="port forward"):
    """Returns its path."""
    outside = cloud.floating_ip(public)
    cloud.api.create_floating_ip_port_forwarding(
        outside.id,
        protocol="udp",
        external_port=FORWARDED_PORT,
        internal_port=FORWARDED_PORT,
        internal_port_id=vm.port.id,
        internal_ip_address=vm.address(),
    )
    address = outside.floating_ip_address
    return Path(name, upstream, vm, address, upstream.address(), FORWARDED_PORT)
