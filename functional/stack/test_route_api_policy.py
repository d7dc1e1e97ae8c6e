"""What an owner, a reader, a stranger and an admin may do, and the quota."""

from functional.sandbox.cloud import PROJECT
from functional.stack import route_api
from functional.stack.route_api import ADMIN, NOBODY, OWNER, ROUTES, Caller, ids

OTHER_PROJECT = "others"
READER = Caller(PROJECT, "reader")
ROLELESS = Caller(PROJECT, "guest")
STRANGER = Caller(OTHER_PROJECT, "member", "reader")


class PolicyTest(route_api.RouteApiTestCase):
    def setUp(self):
        super().setUp()
        self.router = self.idle_router()

    def outcomes(self, caller):
        """Of list, show, create, update and delete."""
        route = self.route()
        return (
            route["id"] in ids(caller.list(router_id=self.router.id)),
            caller.send("GET", f"{ROUTES}/{route['id']}").status_code,
            caller.try_create(**self.values()).status_code,
            caller.try_update(route, weight=2).status_code,
            caller.try_delete(route).status_code,
        )

    def test_each_role(self):
        self.assertEqual((True, 200, 201, 200, 204), self.outcomes(OWNER))
        self.assertEqual((True, 200, 201, 200, 204), self.outcomes(ADMIN))
        self.assertEqual((True, 200, 403, 403, 403), self.outcomes(READER))
        self.assertEqual((False, 404, 403, 404, 404), self.outcomes(ROLELESS))
        self.assertEqual((False, 404, 404, 404, 404), self.outcomes(STRANGER))

    def test_a_route_belongs_to_its_routers_project(self):
        by_admin = ADMIN.create(**self.values())
        self.assertEqual(PROJECT, OWNER.show(by_admin)["project_id"])
        for caller, project in ((ADMIN, OTHER_PROJECT), (STRANGER, PROJECT)):
            answer = caller.try_create(**self.values(project_id=project))
            self.assertRefused(answer, 400, "project_id")
        paged = STRANGER.send("GET", ROUTES, limit=1, marker=by_admin["id"])
        self.assertRefused(paged, 404)

    def test_anothers_port_is_like_no_port(self):
        # On the owner's own network, where Neutron would let it see the port.
        foreign = self.spare_port(self.public, OTHER_PROJECT, fixed_ips=[])
        route = self.route()
        for attempt in (
            lambda port_id: OWNER.try_create(**self.values(nexthop_port_id=port_id)),
            lambda port_id: OWNER.try_update(route, nexthop_port_id=port_id),
        ):
            answer = attempt(foreign.id)
            self.assertRefused(answer, 404)
            self.assertEqual(
                attempt(NOBODY).text, answer.text.replace(foreign.id, NOBODY)
            )
        answer = ADMIN.try_update(route, nexthop_port_id=foreign.id)
        self.assertRefused(answer, 400, "not in the router's project")

    def test_the_quota_counts_a_projects_routes(self):
        quota = f"quotas/{OTHER_PROJECT}"
        ADMIN.send("PUT", quota, {"quota": {"router_route": 3}}).raise_for_status()
        self.addCleanup(ADMIN.send, "DELETE", quota)
        here, there = (
            self.values(router_id=self.idle_router(OTHER_PROJECT).id) for _ in range(2)
        )
        self.assertRefused(STRANGER.try_create(**here | {"router_id": NOBODY}), 404)
        first, _ = STRANGER.create_all([here, there])
        self.assertRefused(STRANGER.try_create_all([here, there]), 409, "router_route")
        STRANGER.create(**here)
        for caller in (STRANGER, ADMIN):
            self.assertRefused(caller.try_create(**there), 409, "router_route")
        usage = ADMIN.get(f"{quota}/details")["quota"]["router_route"]
        self.assertEqual({"limit": 3, "used": 3, "reserved": 0}, usage)
        STRANGER.delete(first)
        STRANGER.create(**there)
        self.api.delete_router(there["router_id"])
        STRANGER.create_all([here, here])
