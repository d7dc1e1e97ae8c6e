"""Other extensions' state survives all that ours does, in either order."""

from functional.sandbox.stack import EXTENSION
from functional.stack import neighbours, tenant_base
from functional.stack.traffic import Traffic


class NeighbourTests:
    extensions = neighbours.EXTENSIONS
    overrides = neighbours.SETTINGS

    @classmethod
    def prepare(cls):
        cls.neighbours = neighbours.neighbours()

    def check(self):
        self.settle(self.router)
        self.neighbours.check(self)
        self.neighbours.check_ndp_proxy(self)

    def test_they_survive_takeover_restart_repairs_and_updates(self):
        tenant = self.tenant
        self.namespace.run("nft", "delete", "table", "inet", EXTENSION)
        self.neighbours.check(self)

        forbidden = [*tenant.forbidden, self.neighbours.firewalled]
        for _start in ("takeover", "restart"):
            with Traffic(tenant.paths, forbidden) as traffic:
                tenant_base.restart_and_sync(self.with_ours, self.overrides)
            self.assertEqual([], traffic.faults())
            self.check()

        for edit in ("ip route delete default", "nft flush ruleset"):
            self.namespace.run(*edit.split())
            self.check()

        with self.assertLossless():
            floating_ip = self.floating_ip(tenant.in_b, tenant.external)
            address = floating_ip.floating_ip_address
            self.assertReaches(tenant.outside, tenant.in_b, at=address)
        self.check()

        self.namespace.run("ip", "link", "delete", tenant.device(tenant.external))
        self.check()


class OursFirstTest(NeighbourTests, tenant_base.TenantTestCase):
    with_ours = (EXTENSION, *neighbours.EXTENSIONS)


class OursLastTest(NeighbourTests, tenant_base.TenantTestCase):
    with_ours = (*neighbours.EXTENSIONS, EXTENSION)
