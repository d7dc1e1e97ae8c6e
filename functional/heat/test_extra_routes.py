"""Templates that use OS::Neutron::ExtraRoute, with and without our environment."""

import yaml

from functional.heat import base, service
from functional.heat.stacks import StackFailed, example
from functional.sandbox.waiting import map_at_once

FIRST, SECOND = "10.0.2.11", "10.0.2.12"


def ten_through(nexthop):
    return {(f"10.200.{number}.0/24", nexthop) for number in range(10)}


class ExtraRoutesTest(base.HeatTestCase):
    def routes(self, router_id):
        listed = self.api.get_router(router_id).routes
        return {(each["destination"], each["nexthop"]) for each in listed}

    def assertTen(self, ids, nexthop, client, appliance):
        self.assertEqual(ten_through(nexthop), self.routes(ids["router"]))
        for number in range(10):
            appliance.add_address(address := f"10.200.{number}.1", device="lo")
            self.assertReaches(client, appliance, at=address, protocols=("udp",))

    def run_ten_routes(self):
        stack = self.heat.create(example("ten-routes"))
        ids = stack.ids()
        client, first, second = map_at_once(
            self.heat.boot, (ids[n] for n in ("client", "appliance_1", "appliance_2"))
        )
        self.assertTen(ids, FIRST, client, first)
        stack.update(nexthop=SECOND)
        self.assertTen(ids, SECOND, client, second)
        # A route that was left would keep its interface, and fail this.
        stack.delete()
        self.assertIsNone(self.api.find_router(ids["router"]))

    def test_ten_routes_once(self):
        self.run_ten_routes()

    def test_ten_routes_ten_times(self):
        for _ in range(10):
            self.run_ten_routes()

    def test_stacks_from_before_the_mapping(self):
        template = example("ten-routes")
        for name in ("client", "appliance_1", "appliance_2", "front_interface"):
            del template["resources"][name]
        self.addCleanup(self.heat.restart_engine)
        self.heat.restart_engine(resources=False, environment=False)
        stacks = by_stack, by_operator = map_at_once(self.heat.create, [template] * 2)
        ids = {stack: stack.ids() for stack in stacks}
        for each in ids.values():
            # Heat's own type nearly always loses some. This makes sure.
            lost = {"destination": "10.200.0.0/24", "nexthop": FIRST}
            body = {"router": {"routes": [lost]}}
            self.api.remove_extra_routes_from_router(each["router"], body)

        def assert_whole(stack):
            self.assertEqual(ids[stack], stack.ids())
            self.assertEqual(ten_through(FIRST), self.routes(ids[stack]["router"]))

        self.heat.restart_engine(environment=False)
        mapping = yaml.safe_load((service.PLUGIN / "environment.yaml").read_text())
        for environment in (mapping, None):
            by_stack.update(environment)
            assert_whole(by_stack)

        self.heat.restart_engine()
        by_operator.update()
        assert_whole(by_operator)
        by_operator.update(nexthop=SECOND)
        self.assertEqual(ten_through(SECOND), self.routes(ids[by_operator]["router"]))
        map_at_once(lambda stack: stack.delete(), stacks)

    def test_a_route_has_one_owner_however_it_is_spelled(self):
        network = self.heat.cloud.network("six", "2001:db8:a::/64")
        router = self.heat.cloud.router("six", network)
        route = {
            "router_id": router.id,
            "destination": "2001:DB8:0:F::/64",
            "nexthop": "2001:0db8:a::0011",
        }
        template = {
            "heat_template_version": "2021-04-16",
            "resources": {
                "route": {"type": "OS::Neutron::ExtraRoute", "properties": route}
            },
        }
        stack = self.heat.create(template)
        error = self.assertRaises(StackFailed, self.heat.create, template)
        self.assertIn("PhysicalResourceExists", str(error))
        self.assertEqual(
            {("2001:db8:0:f::/64", "2001:db8:a::11")}, self.routes(router.id)
        )
        stack.delete()
        self.assertEqual(set(), self.routes(router.id))
