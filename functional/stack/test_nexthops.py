"""What needs a real server: resolving nexthops, and releasing routes."""

import json

from functional.sandbox import command
from functional.sandbox.processes import CommandFailed
from functional.sandbox.stream import Stream
from functional.sandbox.waiting import wait_until
from functional.stack import base
from functional.stack.deployment import nth_address

PREFIXES = {
    4: ("172.20.0.0/16", "172.21.0.0/16"),
    6: ("2001:db8:20::/48", "2001:db8:21::/48"),
}
SERVICES = {4: "172.20.0.1", 6: "2001:db8:20::1"}


class NexthopsTest(base.SharedSiteTestCase):
    def setUp(self):
        super().setUp()
        self.addCleanup(self.cloud.set_routes, self.router)

    def assertBehind(self, port_id, *words):
        """Holds for the routes of both families."""

        def rows():
            return json.loads(command.run("routes", self.router.id, "-f", "json"))

        def holds():
            found = rows()
            return len(found) == 2 and all(
                row["Nexthop Port"] == port_id
                and all(w in row["Behind"] for w in words)
                for row in found
            )

        wait_until(holds, lambda: f"{port_id} {words} in {rows()}", timeout=15)

    def test_a_nexthop_is_a_bound_port(self):
        vm = self.site.b1
        self.cloud.set_routes(
            self.router, *((PREFIXES[v][0], vm.address(v)) for v in (4, 6))
        )
        self.assertBehind(vm.port.id, "compute:", "ACTIVE on sandbox")

    def test_resolution_follows_ports_without_a_router_update(self):
        addresses = [nth_address(subnet, 200) for subnet in self.site.b.subnets]
        self.cloud.set_routes(
            self.router, (PREFIXES[4][0], addresses[0]), (PREFIXES[6][0], addresses[1])
        )
        self.assertBehind(None, "unknown to Neutron")

        entries = [{"ip_address": address} for address in addresses]
        placeholder = self.api.create_port(network_id=self.site.b.id, fixed_ips=entries)
        self.assertBehind(placeholder.id, "DOWN and unbound")

        holder = self.api.create_port(
            network_id=self.site.b.id, is_port_security_enabled=True
        )
        self.addCleanup(self.api.delete_port, holder.id)
        self.api.update_port(holder.id, allowed_address_pairs=entries)
        self.assertBehind(placeholder.id, "virtual IP", holder.id)

        self.api.delete_port(placeholder.id)
        self.assertBehind(None, "virtual IP", holder.id)

        self.api.update_port(holder.id, allowed_address_pairs=[])
        self.assertBehind(None, "unknown to Neutron")

    def test_release_removes_the_group_routes_that_stock_could_not(self):
        legs = self.site.b1, self.site.b2
        for service in SERVICES.values():
            self.serve(service, *legs)
        kept, dropped = (
            [(PREFIXES[v][n], leg.address(v)) for v in (4, 6) for leg in legs]
            for n in (0, 1)
        )
        self.cloud.set_routes(self.router, *kept, *dropped)
        self.settle(self.router)
        for service in SERVICES.values():
            for leg in legs:
                self.assertReaches(
                    self.site.a1, leg, version=4 if "." in service else 6
                )

        self.stop_agent()
        self.cloud.set_routes(self.router, *kept)
        try:
            with (
                Stream(self.site.a1, legs[0], SERVICES[4], also=legs[1:]) as v4,
                Stream(self.site.a1, legs[0], SERVICES[6], also=legs[1:]) as v6,
            ):
                self.stack.restart_l3_agent(extensions=())
                # As early as it will go, so that it may come before stock's own routes.
                wait_until(self.released, "release to succeed", timeout=120)
                for stream in (v4, v6):
                    stream.wait_for_echoes()
            self.assertEqual(([], []), (v4.lost, v6.lost))
            self.assertEqual([], self.namespace.ip("nexthop"))
            for version, (still_wanted, gone) in PREFIXES.items():
                (route,) = self.kernel_routes(self.router, still_wanted, version)
                self.assertNotIn("nhid", route)
                self.assertEqual([], self.kernel_routes(self.router, gone, version))
        finally:
            self.stack.restart_and_sync()
            self.cloud.set_routes(self.router)

    def released(self):
        try:
            return command.run("release", self.router.id)
        except CommandFailed as error:
            if "still goes through" not in str(error):
                raise
            return False
