"""A router with one of everything, for tests that keep traffic running through it."""

import functools
import ipaddress

from functional.sandbox.cloud import PROJECT
from functional.sandbox.stack import router_namespace
from functional.stack import deployment, plugins
from functional.stack.traffic import Path

FORWARDED_PORT = 1053
BEHIND_NEXTHOP = "172.20.0.1"


class Tenant:
    """Subnets A and B share the outside's address scopes; the island has its own."""

    def __init__(self, shared):
        self._cloud = cloud = shared.cloud
        common = [self._pool("10.120.0.0/16"), self._pool("2001:db8:120::/48")]
        self.external = self._network("external", 0, common, external=True)
        self.a = self._network("a", 1, common)
        self.b = self._network("b", 2, common)
        island = self._network("island", 0, [self._pool("10.121.0.0/16")])
        # In no scope, so that it leaves through SNAT.
        self.private = cloud.network("private", shared.tenant_cidrs()[0])
        self.router = cloud.router(
            "tenant", self.a, self.b, island, self.private, gateway=self.external
        )
        self.namespace = router_namespace(self.router.id)
        self.gateway_address = cloud.gateway_address(self.router)
        self.outside = shared.upstream_of(self.external)
        self.in_a, self.in_b = cloud.vm("a", self.a), cloud.vm("b", self.b)
        self.on_island = cloud.vm("island", island)
        self.floating = cloud.vm("floating", self.private)
        self.masked = cloud.vm("masked", self.private)
        for subnet in (self.a.subnet(4), *self.b.subnets, island.subnet(4)):
            shared.route_back(self.outside, self.router, subnet)

        self.floating_ip = cloud.floating_ip(self.external, self.floating)
        self.forwarding_ip = cloud.floating_ip(self.external)
        cloud.api.create_floating_ip_port_forwarding(
            self.forwarding_ip.id,
            protocol="udp",
            external_port=FORWARDED_PORT,
            internal_port=FORWARDED_PORT,
            internal_port_id=self.in_a.port.id,
            internal_ip_address=self.in_a.address(),
        )
        self.in_b.add_address(BEHIND_NEXTHOP, device="lo")
        self.route = (f"{BEHIND_NEXTHOP}/32", self.in_b.address())
        cloud.set_routes(self.router, self.route)

    @property
    def port_forward(self):
        address = self.forwarding_ip.floating_ip_address
        outside = self.outside
        return Path(
            "port forward",
            *(outside, self.in_a, address, outside.address(), FORWARDED_PORT),
        )

    @property
    def own_paths(self):
        """Those that need no other extension."""
        a, b, outside, masked = self.in_a, self.in_b, self.outside, self.masked
        public = self.floating_ip.floating_ip_address
        return [
            Path("floating IP", outside, self.floating, public, outside.address()),
            Path("SNAT", masked, outside, outside.address(), self.gateway_address),
            Path("extra route", a, b, BEHIND_NEXTHOP, a.address()),
            Path("IPv6", a, b, b.address(6), a.address(6)),
            Path(
                "no router",
                *(masked, self.floating, self.floating.address(), masked.address()),
            ),
        ]

    @property
    def paths(self):
        return [*self.own_paths, self.port_forward]

    @property
    def forbidden(self):
        island = self.on_island
        return [
            Path("into another scope", self.in_a, island, island.address(), ""),
            Path("from outside a scope", self.outside, island, island.address(), ""),
        ]

    def device(self, network):
        prefix = "qg-" if network is self.external else "qr-"
        return prefix + self._cloud.router_port(self.router, network).id[:11]

    def _pool(self, prefix):
        api = self._cloud.api
        version = ipaddress.ip_network(prefix).version
        common = {"name": prefix, "project_id": PROJECT}
        scope = api.create_address_scope(ip_version=version, **common)
        return api.create_subnet_pool(
            prefixes=[prefix], address_scope_id=scope.id, **common
        )

    def _network(self, name, number, pools, external=False):
        network = self._cloud.network(name, external=external)
        for pool in pools:
            prefix = ipaddress.ip_network(pool.prefixes[0])
            cidrs = prefix.subnets(new_prefix=24 if prefix.version == 4 else 64)
            cidr = next(each for n, each in enumerate(cidrs) if n == number)
            self._cloud.subnet(network, str(cidr), subnet_pool_id=pool.id)
        return network


@functools.cache
def tenant():
    plugins.enable(*plugins.FOR_OTHER_EXTENSIONS)
    return Tenant(deployment.deployment())
