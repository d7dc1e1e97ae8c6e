"""L3RouteAgent::StaticRoute."""

from functional.heat import base
from functional.heat.stacks import StackFailed, example
from functional.sandbox import firewalls
from functional.sandbox.waiting import map_at_once, wait_until

BEHIND = "10.200.0.1"


def one_route(**properties):
    route = {"type": "L3RouteAgent::StaticRoute", "properties": properties}
    return {"heat_template_version": "2021-04-16", "resources": {"route": route}}


class StaticRouteTest(base.HeatTestCase):
    def assertStatuses(self, stack, *expected):
        def statuses():
            return tuple(stack.attributes(f"route_{n}")["status"] for n in (1, 2))

        wait_until(lambda: statuses() == expected, lambda: f"others than {statuses()}")

    def test_a_firewall_pair(self):
        stack = self.heat.create(example("firewall-pair"))
        ids = stack.ids()
        client, first, second = map_at_once(
            self.heat.boot, (ids[n] for n in ("client", "firewall_1", "firewall_2"))
        )
        for firewall in (first, second):
            firewall.add_address(BEHIND, device="lo")
        self.assertReaches(client, first, at=BEHIND)
        self.assertStatuses(stack, "ACTIVE", "STANDBY")

        stack.update(first_distance=20)
        self.assertEqual(ids, stack.ids())
        self.assertReaches(client, second, at=BEHIND)
        self.assertStatuses(stack, "STANDBY", "ACTIVE")

        firewalls.hang(second)
        self.assertReaches(client, first, at=BEHIND)
        self.assertStatuses(stack, "ACTIVE", "NEXTHOP_DOWN")
        self.assertEqual(1, stack.attributes("route_1")["share"])
        stack.update(first_enabled=False)
        self.assertStatuses(stack, "DISABLED", "NEXTHOP_DOWN")
        stack.delete()

    def test_two_stacks_own_one_route_by_names_and_change_it_in_place(self):
        cloud = self.heat.cloud
        near, far = cloud.network("n", "10.0.1.0/24"), cloud.network("f", "10.0.2.0/24")
        cloud.router("by-name", near, far)
        client, appliance = cloud.vm("client", near), cloud.vm("named", far)
        appliance.add_address(BEHIND, device="lo")
        common = {"router": "by-name", "destination": f"{BEHIND}/32"}
        by_port = one_route(
            **common, nexthop_port=appliance.port.name, name="a", weight=5
        )
        first, second = map_at_once(self.heat.create, [by_port] * 2)
        self.assertReaches(client, appliance, at=BEHIND)
        first.delete()
        (route_id,) = second.ids().values()

        def fields(*names):
            route = self.api.get(f"/router-routes/{route_id}").json()["router_route"]
            return tuple(route[name] for name in names)

        names = "nexthop", "nexthop_port_id", "weight", "description"
        second.template = one_route(
            **common,
            nexthop=appliance.address(),
            description="d",
            preempt=False,
            health_check={"type": "tcp", "port": 22},
        )
        second.update()
        self.assertEqual((appliance.address(), None, 1, "d"), fields(*names))
        self.assertIn(second.name, *fields("name"))
        self.assertEqual(
            (False, {"type": "tcp", "port": 22}), fields("preempt", "health_check")
        )
        second.template = by_port
        second.update()
        self.assertEqual((None, appliance.port.id, 5, "", "a"), fields(*names, "name"))
        self.assertEqual((True, None), fields("preempt", "health_check"))
        self.assertReaches(client, appliance, at=BEHIND)

        self.api.delete(f"/router-routes/{route_id}")
        second.delete()
        for words, more in (
            ("must be specified", {}),
            (
                "at the same time",
                {"nexthop": "10.0.2.9", "nexthop_port": appliance.port.id},
            ),
            ("out of range", {"nexthop": "10.0.2.9", "distance": 0}),
        ):
            error = self.assertRaises(
                StackFailed, self.heat.create, one_route(**common, **more)
            )
            self.assertIn(words, str(error))
