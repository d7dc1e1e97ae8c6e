"""The `openstack router static route` commands, run as a user would."""

import json

from functional.sandbox import client
from functional.sandbox.processes import CommandFailed
from functional.sandbox.waiting import side_by_side, wait_until
from functional.stack import deployment, route_api
from functional.stack.route_api import NOBODY, OWNER, unused_prefix


class ClientTest(route_api.RouteApiTestCase):
    def failure(self, *arguments):
        return str(self.assertRaises(CommandFailed, client.static_route, *arguments))

    def test_life_of_a_route(self):
        site = deployment.site()
        self.router = site.router
        route = json.loads(
            client.static_route(
                *("create", self.router.name, "--destination", unused_prefix()),
                *("--nexthop-port", site.b1.port.name, "--distance", 5, "--wait"),
                *("--description", "a\x1b[2Jb", "--name", "main", "-f", "json"),
            )
        )
        self.addCleanup(OWNER.try_delete, route)
        self.assertEqual(
            ("ACTIVE", site.b1.address(), 5),
            (route["status"], route["resolved_nexthop"], route["distance"]),
        )
        pending = self.route()
        self.addCleanup(OWNER.try_delete, pending)

        client.static_route("set", "main", "--nexthop", site.b2.address(), "--wait")
        self.assertEqual(site.b2.address(), self.in_kernel(route))

        def listed():
            filters = ("--router", self.router.id.upper(), "--status", "active")
            rows = wait_until(
                lambda: json.loads(client.static_route("list", *filters, "-f", "json")),
                "an active route",
            )
            self.assertEqual([route["id"]], [row["ID"] for row in rows])

        def shown():
            self.assertIn(r"a\x1b[2Jb", client.static_route("show", route["id"]))

        def waited_in_vain():
            message = self.failure("set", pending["id"], "--wait", "--wait-timeout", 1)
            self.assertIn(f"{pending['id']} exists, but is PENDING", message)

        side_by_side(listed, shown, waited_in_vain)

        OWNER.update(pending, name="main")
        self.assertIn("2 routes are named 'main'", self.failure("delete", "main"))
        message = self.failure("delete", NOBODY, route["id"], "../ports", "main")
        for words in ("could not be found", "No routes are named '../ports'", "2 of 4"):
            self.assertIn(words, message)
        self.assertEqual([], OWNER.list(router_id=self.router.id))
