"""What the tests of the route API share: callers, and a base class."""

import itertools

import requests

from functional.sandbox import config
from functional.sandbox.cloud import PROJECT
from functional.sandbox.stack import router_namespace
from functional.sandbox.waiting import wait_until
from functional.stack import base, plugins

ROUTES = "router-routes"
NOBODY = "00000000-0000-4000-8000-000000000000"

_numbers = itertools.count()


def unused_prefix():
    number = next(_numbers)
    return f"172.{24 + number // 256}.{number % 256}.0/24"


def address_in(prefix):
    return prefix.replace(".0/24", ".1")


class Caller:
    """A user whose project and roles the server believes, and enforces."""

    def __init__(self, project, *roles):
        self._identity = {
            "X-User-Id": "tester",
            "X-Project-Id": project,
            "X-Roles": ",".join(roles),
        }

    def send(self, method, path, body=None, headers=None, **query):
        return requests.request(
            method,
            f"{config.API_URL}/v2.0/{path}",
            json=body,
            params=query,
            headers=self._identity | (headers or {}),
            timeout=120,
        )

    def get(self, path, **query):
        return _succeeded(self.send("GET", path, **query)).json()

    def try_create(self, **values):
        return self.send("POST", ROUTES, {"router_route": values})

    def try_create_all(self, routes):
        return self.send("POST", ROUTES, {"router_routes": routes})

    def try_update(self, route, headers=None, **values):
        body = {"router_route": values}
        return self.send("PUT", f"{ROUTES}/{route['id']}", body, headers)

    def try_delete(self, route, headers=None):
        return self.send("DELETE", f"{ROUTES}/{route['id']}", headers=headers)

    def create(self, **values):
        return _succeeded(self.try_create(**values)).json()["router_route"]

    def create_all(self, routes):
        return _succeeded(self.try_create_all(routes)).json()["router_routes"]

    def update(self, route, headers=None, **values):
        response = self.try_update(route, headers, **values)
        return _succeeded(response).json()["router_route"]

    def delete(self, route, headers=None):
        _succeeded(self.try_delete(route, headers))

    def show(self, route):
        return self.get(f"{ROUTES}/{route['id']}")["router_route"]

    def list(self, **query):
        return self.get(ROUTES, **query)["router_routes"]


def _succeeded(response):
    assert response.ok, f"{response.status_code}: {response.text}"
    return response


OWNER = Caller(PROJECT, "member", "reader")
ADMIN = Caller("operators", "admin", "member", "reader")


def ids(routes):
    return [route["id"] for route in routes]


class RouteApiTestCase(base.StackTestCase):
    """Routes go to `self.router`, which each subclass sets."""

    def setUp(self):
        super().setUp()
        plugins.enable(config.ROUTE_PLUGIN)

    def idle_router(self, project_id=PROJECT, **attributes):
        """It has no port, so it is on no agent and costs little."""
        router = self.api.create_router(project_id=project_id, **attributes)
        self.addCleanup(self.api.delete_router, router.id)
        return router

    def spare_port(self, network, project_id=PROJECT, **attributes):
        port = self.api.create_port(
            network_id=network.id, project_id=project_id, **attributes
        )
        self.addCleanup(self.api.delete_port, port.id)
        return port

    def values(self, **values):
        if "nexthop_port_id" not in values:
            values.setdefault("nexthop", "10.9.9.9")
        return {"router_id": self.router.id, "destination": unused_prefix()} | values

    def route(self, **values):
        return OWNER.create(**self.values(**values))

    def in_kernel(self, route):
        """Its prefix's nexthop, or "unreachable", or None."""
        prefix = route["destination"]
        found = router_namespace(route["router_id"]).ip(
            "-6" if ":" in prefix else "-4", "route", "show", "exact", prefix
        )
        return found[0].get("gateway", found[0].get("type")) if found else None

    def assertInKernel(self, route, expected):
        wait_until(
            lambda: self.in_kernel(route) == expected,
            lambda: f"{expected} in the kernel, not {self.in_kernel(route)}",
        )

    def assertStatus(self, route, status, reason="", timeout=30):
        """A filtered list must say the same."""

        def holds():
            shown = ADMIN.show(route)
            return (
                shown["status"] == status
                and reason in (shown["status_reason"] or "")
                and ADMIN.list(id=route["id"], status=status)
            )

        wait_until(holds, lambda: f"{status} {reason!r}: {ADMIN.show(route)}", timeout)

    def assertRefused(self, response, code, *words):
        self.assertEqual(code, response.status_code, response.text)
        for word in words:
            self.assertIn(word, response.text)
