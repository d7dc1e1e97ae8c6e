"""The route as a resource: fields, bad input, bulk, lists, limits and storage."""

import collections

from functional.sandbox import services
from functional.sandbox.cloud import PROJECT
from functional.sandbox.waiting import map_at_once
from functional.stack import route_api
from functional.stack.route_api import ADMIN, NOBODY, OWNER, ROUTES, ids
from l3_route_agent.model.payload import MAX_ROUTES

BAD_VALUES = (
    ({"destination": "10.1.0.1/16"}, "host bits"),
    ({"destination": "10.1.0.0/33"}, "prefix length"),
    ({"destination": "127.0.0.0/8"}, "loopback"),
    ({"destination": "\x1b[2J'; --"}, "not an IP address"),
    ({"destination": ["10.1.0.0/16"]}, "not text"),
    ({"destination": None}, "missing"),
    ({"nexthop": "2001:db8::1"}, "differ in IP version"),
    ({"nexthop": "224.0.0.1"}, "another host"),
    ({"nexthop": None}, "exactly one"),
    ({"nexthop": "10.9.9.9", "nexthop_port_id": NOBODY}, "exactly one"),
    ({"nexthop_port_id": "firewall"}, "not a UUID"),
    ({"router_id": 7}, "not a UUID"),
    ({"distance": 0}, "from 1 to 255"),
    ({"weight": 256}, "from 1 to 255"),
    ({"weight": None}, "from 1 to 255"),
    ({"name": "x" * 256}, "255"),
    ({"name": "\N{ROCKET}"}, "cannot store"),
    ({"description": "x" * 256}, "255"),
    ({"description": "\N{ROCKET}"}, "cannot store"),
    ({"description": "\ud800"}, "cannot store"),
    ({"status": "ACTIVE"}, "not allowed"),
    ({"colour": "red"}, "Unrecognized"),
)


def if_match(revision):
    return {"If-Match": f"revision_number={revision}"}


class ResourceTest(route_api.RouteApiTestCase):
    def setUp(self):
        super().setUp()
        self.router = self.idle_router()

    def test_life_of_a_route(self):
        route = self.route(
            router_id=self.router.id.upper(),
            destination="2001:0DB8:0:0:0:0:0:0/48",
            nexthop="2001:DB8:A:0:0:0:0:0009",
            description="100% 'quoted' \N{SNOWMAN}",
        )
        expected = {
            "project_id": PROJECT,
            "router_id": self.router.id,
            "destination": "2001:db8::/48",
            "nexthop": "2001:db8:a::9",
            "resolved_nexthop": "2001:db8:a::9",
            "nexthop_port_id": None,
            "distance": 1,
            "weight": 1,
            "name": "",
            "description": "100% 'quoted' \N{SNOWMAN}",
            "status": "PENDING",
            "status_reason": "the router is not on any agent",
            "revision_number": 0,
        }
        self.assertEqual(expected, {name: route[name] for name in expected})
        self.assertRegex(route["created_at"], r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ$")
        self.assertEqual(route, OWNER.show({"id": route["id"].upper()}))
        self.assertEqual([route], OWNER.list(nexthop="2001:DB8:A:0:0:0:0:9"))

        port = self.spare_port(self.public, fixed_ips=[])
        changed = OWNER.update(route, nexthop_port_id=port.id.upper(), weight=3)
        self.assertEqual(
            [None, port.id, 3, 1],
            [
                changed[name]
                for name in ("nexthop", "nexthop_port_id", "weight", "revision_number")
            ],
        )
        self.assertEqual(2, OWNER.update(route, description="")["revision_number"])
        for values, cause in (
            ({"nexthop_port_id": None}, "exactly one"),
            ({"nexthop": "10.0.0.1"}, "differ in IP version"),
            ({"destination": "::/0"}, "read-only"),
            ({"status": "ACTIVE"}, "read-only"),
        ):
            self.assertRefused(OWNER.try_update(route, **values), 400, cause)

        OWNER.delete(route)
        self.assertRefused(OWNER.try_delete(route), 404, route["id"])

    def test_if_match_lets_one_of_several_writers_win(self):
        route = self.route()
        answers = map_at_once(
            lambda weight: OWNER.try_update(route, if_match(0), weight=weight),
            range(2, 10),
        )
        codes = collections.Counter(answer.status_code for answer in answers)
        self.assertEqual({200: 1, 412: 7}, codes)
        self.assertRefused(OWNER.try_delete(route, if_match(0)), 412)
        OWNER.delete(route, if_match(1))

    def test_bad_input_is_refused_with_its_cause(self):
        for values, cause in BAD_VALUES:
            self.assertRefused(OWNER.try_create(**self.values(**values)), 400, cause)
        for name, kind in (("router_id", "Router"), ("nexthop_port_id", "Port")):
            answer = OWNER.try_create(**self.values(**{name: NOBODY}))
            self.assertRefused(answer, 404, f"{kind} {NOBODY}")
        self.assertRefused(OWNER.send("GET", f"{ROUTES}/no-such"), 404, "no-such")
        self.assertRefused(OWNER.send("GET", ROUTES, limit=1, marker=NOBODY), 404)
        for query in ({"colour": "red"}, {"distance": "x"}, {"destination": "x"}):
            self.assertRefused(OWNER.send("GET", ROUTES, **query), 400, *query)
        for text in ("' OR 1=1 --", "\N{ROCKET}"):
            self.assertEqual([], OWNER.list(description=text, status=text))
        self.assertEqual([], OWNER.list(router_id=self.router.id))

    def test_bulk_is_all_or_nothing(self):
        good = [self.values(), self.values(router_id=self.idle_router().id)]
        prefixes = [values["destination"] for values in good]
        for bad, code in (
            ({"nexthop_port_id": NOBODY}, 404),
            ({"description": "\N{ROCKET}"}, 400),
        ):
            self.assertRefused(OWNER.try_create_all([*good, self.values(**bad)]), code)
        self.assertEqual([], OWNER.list(destination=prefixes))
        created = OWNER.create_all(good)
        self.assertEqual(prefixes, [route["destination"] for route in created])
        self.assertCountEqual(created, OWNER.list(destination=prefixes))

    def test_filters_sorting_and_pages(self):
        port = self.spare_port(self.public, fixed_ips=[])
        targets = [{"nexthop_port_id": port.id}, {"nexthop": "10.9.9.9"}]
        routes = OWNER.create_all(
            [self.values(distance=n, **each) for n in (9, 10, 11) for each in targets]
        )
        ours = {"router_id": self.router.id}
        self.assertCountEqual(routes[2:], OWNER.list(distance=[10, 11], **ours))
        self.assertCountEqual(routes[::2], OWNER.list(nexthop_port_id=port.id))
        self.assertCountEqual(routes, OWNER.list(status="PENDING", **ours))
        self.assertEqual([], OWNER.list(status="ACTIVE", **ours))
        self.assertNotIn("destination", OWNER.list(fields="id", **ours)[0])

        query = ours | {
            "sort_key": ["nexthop", "distance"],
            "sort_dir": ["asc", "desc"],
            "limit": 2,
        }
        pages = [OWNER.get(ROUTES, **query)]
        while following := [
            link["href"].partition("/v2.0/")[2]
            for link in pages[-1]["router_routes_links"]
            if link["rel"] == "next"
        ]:
            pages.append(OWNER.get(*following))
        expected = [routes[n] for n in (4, 2, 0, 5, 3, 1)]
        self.assertEqual(
            [expected[:2], expected[2:4], expected[4:], []],
            [page["router_routes"] for page in pages],
        )
        before = OWNER.list(marker=expected[4]["id"], page_reverse=True, **query)
        self.assertEqual(expected[2:4], before)

    def test_the_routers_api_does_not_show_them(self):
        route = self.route()
        for path in ("routers", f"routers/{self.router.id}"):
            answer = ADMIN.send("GET", path).text
            self.assertIn(self.router.id, answer)
            self.assertNotIn(route["destination"], answer)

    def test_a_full_router_takes_no_more_and_deleting_it_leaves_nothing(self):
        attributes_before = self.standard_attributes()
        self.fill_router(MAX_ROUTES - 2)
        classic = "INSERT INTO routerroutes VALUES ('10.1.0.0/16', '10.9.9.9', %s)"
        services.sql(classic, self.router.id)
        too_many = OWNER.try_create_all([self.values(), self.values()])
        self.assertRefused(too_many, 409, f"The most is {MAX_ROUTES}")
        last = self.route()

        self.api.delete_router(self.router.id)
        self.assertEqual([], ids(ADMIN.list(router_id=self.router.id)))
        self.assertRefused(OWNER.try_delete(last), 404)
        self.assertEqual(attributes_before, self.standard_attributes())

    def fill_router(self, count):
        """In SQL, which takes a second where the API would take minutes."""
        services.sql(
            "INSERT INTO standardattributes (resource_type, description) "
            f"SELECT 'router_static_routes', 'filler' FROM seq_1_to_{count}"
        )
        services.sql(
            "INSERT INTO router_static_routes (id, standard_attr_id, router_id, "
            "destination, nexthop, distance, weight, was_usable) "
            "SELECT id, id, %s, '10.2.0.0/16', '10.9.9.9', 1, 1, FALSE "
            "FROM standardattributes WHERE description = 'filler'",
            self.router.id,
        )

    def standard_attributes(self):
        return services.sql(
            "SELECT id FROM standardattributes "
            "WHERE resource_type = 'router_static_routes' ORDER BY id"
        )
