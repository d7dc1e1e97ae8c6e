"""The stack and the topology that the tests of one process share."""

import functools
import ipaddress
import itertools

from functional.sandbox.cloud import Cloud
from functional.sandbox.stack import Stack

# Beyond the external network: only a default route leads to these.
INTERNET = {4: "198.19.0.1", 6: "2001:db8:ffff::1"}


def nth_address(subnet, number):
    return str(ipaddress.ip_network(subnet.cidr)[number])


def nth_cidr(subnet, number):
    prefix = ipaddress.ip_network(subnet.cidr)
    return f"{prefix[number]}/{prefix.prefixlen}"


class Deployment:
    """`upstream` is the physical router of the external network `public`."""

    def __init__(self):
        self.stack = Stack().start()
        self.cloud = Cloud(self.stack)
        self.agent_is_customised = False
        self._numbers = itertools.count(1)
        self.public, self.upstream = self.external_network("public")

    def tenant_cidrs(self):
        """An unused prefix of each family."""
        number = next(self._numbers)
        return f"10.0.{number}.0/24", f"2001:db8:a:{number}::/64"

    def external_cidrs(self):
        number = next(self._numbers)
        return f"198.18.{number}.0/24", f"2001:db8:e:{number}::/64"

    def external_network(self, name, **subnet_attributes):
        network = self.cloud.network(
            name, *self.external_cidrs(), external=True, **subnet_attributes
        )
        return network, self.upstream_of(network)

    def upstream_of(self, network):
        first_addresses = [nth_cidr(subnet, 1) for subnet in network.subnets]
        upstream = self.cloud.physical_host("upstream", network, *first_addresses)
        for address in INTERNET.values():
            upstream.add_address(address, device="lo")
        return upstream

    def route_back(self, host, router, subnet):
        """Tell an outside host the way to a subnet that leaves untranslated."""
        gateway = self.cloud.gateway_address(router, subnet.ip_version)
        host.run("ip", "route", "add", subnet.cidr, "via", gateway)


class Site:
    """A router with SNAT and dual-stack subnets A, B and C. Tests put it back."""

    def __init__(self, deployment):
        cloud = deployment.cloud
        self.a, self.b, self.c = (
            cloud.network(name, *deployment.tenant_cidrs()) for name in "abc"
        )
        self.router = cloud.router(
            "shared", self.a, self.b, self.c, gateway=deployment.public
        )
        self.a1, self.a2 = cloud.vm("a1", self.a), cloud.vm("a2", self.a)
        self.b1, self.b2 = cloud.vm("b1", self.b), cloud.vm("b2", self.b)
        self.c1 = cloud.vm("c1", self.c)
        self.gateway_address = cloud.gateway_address(self.router)
        deployment.route_back(deployment.upstream, self.router, self.a.subnet(6))


@functools.cache
def deployment():
    return Deployment()


@functools.cache
def site():
    return Site(deployment())
