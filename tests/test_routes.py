import testtools

from l3_route_agent.model import ip
from l3_route_agent.model.desired import desire
from l3_route_agent.model.kernel import PROTOCOL_KERNEL, Leg, Route
from l3_route_agent.model.payload import parse_router
from l3_route_agent.model.router import Settings
from l3_route_agent.plan.guards import closed_routes, plan_guards, presumably_served
from l3_route_agent.plan.routes import plan_routes, wanted_routes
from tests import payloads
from tests.observations import holding
from tests.random_routers import History

A = payloads.port(1, "10.1.0.1/24", "2001:db8:1::1/64")
B = payloads.port(2, "10.2.0.1/24")
GATEWAY = payloads.port(100, "198.18.0.2/24", extra=["198.19.0.0/24"])
DEVICE_B = "qr-" + B["id"][:11]


def wanting(*routes, ports=(A, B), resources=()):
    routes = [payloads.route(*route.split()) for route in routes]
    payload = payloads.router(*ports, gateway=GATEWAY, routes=routes)
    payload["router_routes"] = list(resources)
    return desire(parse_router(payload), Settings())


def chosen(desired, prefix):
    return str(desired.selection.routes.get(ip.parse_prefix(prefix)))


def plan(desired, observed):
    closed = closed_routes(desired, observed, presumably_served(desired, observed))
    return plan_routes(observed, wanted_routes(desired, closed, {}))


def built(desired):
    return holding(desired.selection.routes.values(), desired.addresses)


class SelectionTest(testtools.TestCase):
    def test_an_extra_default_wins_over_the_gateways_while_it_is_usable(self):
        for nexthop, winner in (("10.1.0.9", "10.1.0.9"), ("10.7.0.9", "198.18.0.1")):
            desired = wanting(f"0.0.0.0/0 {nexthop}")
            self.assertEqual(
                f"route 0.0.0.0/0 via {winner}", chosen(desired, "0.0.0.0/0")
            )

    def test_connected_and_on_link_prefixes_shadow_extra_routes(self):
        for prefix in ("10.2.0.0/24", "198.19.0.0/24"):
            desired = wanting(f"{prefix} 10.1.0.9")
            self.assertNotIn("10.1.0.9", chosen(desired, prefix))
            self.assertIn("shadowed", desired.selection.problems[0].cause)

    def test_a_repeated_nexthop_is_one_leg(self):
        desired = wanting(*(f"10.9.0.0/24 10.{n}.0.9" for n in (1, 2, 1)))
        legs = desired.selection.routes[ip.parse_prefix("10.9.0.0/24")].legs
        self.assertEqual(2, len(legs))

    def test_legs_past_the_limit_fail_alone(self):
        desired = wanting(
            *(f"2001:db8:f::/48 2001:db8:1::{n:x}" for n in range(2, 132))
        )
        route = desired.selection.routes[ip.parse_prefix("2001:db8:f::/48")]
        self.assertEqual((128, 2), (len(route.legs), len(desired.selection.problems)))

    def test_a_lost_device_takes_its_legs_and_closes_what_has_no_other(self):
        desired = wanting(
            "10.8.0.0/24 10.2.0.9", "10.9.0.0/24 10.2.0.9", "10.9.0.0/24 10.1.0.9"
        )
        hindered = desired.hindered(frozenset([DEVICE_B]), {})
        self.assertEqual(
            "route 10.8.0.0/24 unreachable", chosen(hindered, "10.8.0.0/24")
        )
        self.assertEqual(
            "route 10.9.0.0/24 via 10.1.0.9", chosen(hindered, "10.9.0.0/24")
        )

    def test_an_ipv6_default_does_not_replace_a_learned_one(self):
        route = wanting("::/0 2001:db8:1::9").selection.routes[ip.DEFAULT_V6]
        self.assertEqual(1022, route.metric)


class PlanTest(testtools.TestCase):
    def test_a_route_in_use_is_closed_before_its_port_goes(self):
        for route in ("10.9.0.0/24 10.2.0.9", "0.0.0.0/0 10.2.0.9"):
            guards = plan_guards(
                wanting(route, ports=[A]), built(wanting(route)), set()
            )
            self.assertEqual(
                [f"route {route.split()[0]} unreachable"], list(map(str, guards))
            )

    def test_a_ports_route_is_closed_until_its_backup_is_in(self):
        primary = payloads.resource("10.9.0.0/24", "10.2.0.9")
        backup = payloads.resource("10.9.0.0/24", "10.1.0.9", distance=2)
        live = built(wanting(resources=[primary, backup]))
        left = [primary | {"nexthop": None}, backup]
        guards = plan_guards(wanting(ports=[A], resources=left), live, set())
        self.assertEqual(["route 10.9.0.0/24 unreachable"], list(map(str, guards)))
        self.assertEqual([], plan_guards(wanting(resources=left), live, set()))

    def test_a_new_namespace_closes_what_another_agent_could_use(self):
        for was_usable, changes in (
            (True, ["route 10.9.0.0/24 unreachable"]),
            (False, []),
        ):
            lost = payloads.resource("10.9.0.0/24", None, was_usable=was_usable)
            planned = plan(wanting(resources=[lost]), built(wanting()))
            self.assertEqual(changes, list(map(str, planned)))

    def test_a_route_that_was_never_usable_installs_nothing(self):
        desired = wanting("10.9.0.0/24 10.7.0.9", "0.0.0.0/0 10.7.0.9")
        self.assertEqual([], plan(desired, built(wanting())))

    def test_other_owners_routes_stay(self):
        live = built(wanting())
        prefix = ip.parse_prefix("10.9.0.0/24")
        live.routes.append(Route(*prefix, 0, (Leg(DEVICE_B),), protocol=3))
        live.routes.append(Route(*prefix, 5, (Leg("vti0"),)))
        self.assertEqual([], plan(wanting(), live))

    def test_new_routes_come_before_removals_and_on_link_ones_first(self):
        live = built(wanting("10.8.0.0/15 10.1.0.9"))
        live.routes.remove(wanting().selection.routes[ip.parse_prefix("198.19.0.0/24")])
        changes = plan(wanting("10.9.0.0/24 198.19.0.9"), live)
        self.assertEqual(
            ["route 198.19.0.0/24", "route 10.9.0.0/24", "stray route 10.8.0.0/15"],
            [str(change).partition(" via")[0] for change in changes],
        )

    def test_any_history_ends_at_the_selection_without_a_gap(self):
        for seed in range(150):
            history, table = History(seed, with_resources=seed % 2), {}
            for _ in range(8):
                desired = desire(parse_router(history.step()), Settings())
                wanted = desired.selection.routes
                table = {
                    k: r for k, r in table.items() if r.protocol != PROTOCOL_KERNEL
                }
                table |= {
                    r[:3]: r for r in wanted.values() if r.protocol == PROTOCOL_KERNEL
                }
                routed_before = {key[:2] for key in table} & wanted.keys()
                for install, route in plan(
                    desired, holding(table.values(), desired.addresses)
                ):
                    if install:
                        table[route[:3]] = route
                    else:
                        self.assertEqual(route, table.pop(route[:3]))
                    self.assertLessEqual(routed_before, {key[:2] for key in table})

                self.assertEqual(
                    [], plan(desired, holding(table.values(), desired.addresses))
                )
                closed = {key[:2] for key, route in table.items() if not route.legs}
                self.assertLessEqual(closed, desired.selection.pending.keys())
                self.assertEqual(
                    {route for prefix, route in wanted.items() if prefix not in closed},
                    {route for route in table.values() if route.legs},
                )
