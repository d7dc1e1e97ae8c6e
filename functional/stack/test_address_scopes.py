"""Address scopes decide who is routed, who is translated and who is cut off."""

import ipaddress

from functional.sandbox.cloud import PROJECT
from functional.stack import base


class AddressScopeTest(base.StackTestCase):
    def pool_in_new_scope(self, prefix):
        scope = self.api.create_address_scope(
            name=prefix,
            project_id=PROJECT,
            ip_version=ipaddress.ip_network(prefix).version,
        )
        return self.api.create_subnet_pool(
            name=prefix,
            project_id=PROJECT,
            prefixes=[prefix],
            address_scope_id=scope.id,
        )

    def network(self, name, cidrs, pools, external=False):
        network = self.cloud.network(name, external=external)
        for cidr, pool in zip(cidrs, pools, strict=True):
            self.cloud.subnet(network, cidr, subnet_pool_id=pool.id)
        return network

    def test_scopes_are_kept_apart_in_each_family(self):
        private4 = self.pool_in_new_scope("10.101.0.0/16")
        routed4 = self.pool_in_new_scope("10.102.0.0/16")
        private6 = self.pool_in_new_scope("2001:db8:101::/48")
        routed6 = self.pool_in_new_scope("2001:db8:102::/48")
        # In IPv4, B shares a scope with the outside; in IPv6, with A.
        a = self.network(
            "a", ["10.101.1.0/24", "2001:db8:101:1::/64"], [private4, private6]
        )
        b = self.network(
            "b", ["10.102.2.0/24", "2001:db8:101:2::/64"], [routed4, private6]
        )
        external = self.network(
            "scoped",
            ["10.102.0.0/24", "2001:db8:102::/64"],
            [routed4, routed6],
            external=True,
        )
        router = self.own_router(a, b, gateway=external)
        in_a, in_b = self.cloud.vm("a", a), self.cloud.vm("b", b)
        outside = self.deployment.upstream_of(external)
        for subnet in (*a.subnets, *b.subnets):
            self.deployment.route_back(outside, router, subnet)

        self.assertReaches(in_b, outside, as_source=in_b.address())
        self.assertReaches(outside, in_b, as_source=outside.address())
        self.assertReaches(in_a, outside, as_source=self.cloud.gateway_address(router))
        self.assertNothingArrives(outside, in_a)
        self.assertNothingArrives(in_a, in_b)
        self.assertNothingArrives(in_b, in_a)

        self.assertReaches(in_a, in_b, version=6, as_source=in_a.address(6))
        self.assertNothingArrives(outside, in_b, version=6)

        address = self.floating_ip(in_a, external).floating_ip_address
        self.assertReaches(outside, in_a, at=address, as_source=outside.address())
        self.assertReaches(in_b, in_a, at=address)
        self.assertReaches(in_a, in_b, as_source=in_a.address())
