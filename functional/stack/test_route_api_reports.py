"""The server's side of talking to agents. The test plays the agent."""

import json
import uuid

from functional.sandbox import rpc, seal, services
from functional.sandbox.waiting import wait_until
from functional.stack import deployment, route_api
from functional.stack.route_api import NOBODY, OWNER
from l3_route_agent.model.route_api import PAYLOAD_KEY, STATUS_TOPIC

HOST = "elsewhere"
UNREPORTED = "has not reported"


class PlayedAgent(rpc.ServerRpc):
    """A row in the database. Its mode keeps the scheduler from choosing it."""

    def __init__(self):
        self.id = str(uuid.uuid4())
        services.sql(
            "INSERT INTO agents (id, agent_type, `binary`, topic, host, created_at, "
            "started_at, heartbeat_timestamp, configurations) VALUES (%s, 'L3 agent', "
            "'', '', %s, UTC_TIMESTAMP, UTC_TIMESTAMP, UTC_TIMESTAMP, %s)",
            self.id,
            HOST,
            json.dumps({"agent_mode": "dvr", "extensions": ["l3_route_agent"]}),
        )

    def remove(self):
        services.sql("DELETE FROM agents WHERE id = %s", self.id)

    def change(self, assignment):
        services.sql(f"UPDATE agents SET {assignment} WHERE id = %s", self.id)

    def take(self, router):
        services.sql(
            "DELETE FROM routerl3agentbindings WHERE router_id = %s", router.id
        )
        services.sql(
            "INSERT INTO routerl3agentbindings (router_id, l3_agent_id) "
            "VALUES (%s, %s)",
            router.id,
            self.id,
        )

    def fetch(self, router):
        (payload,) = self._call(
            "q-l3-plugin", "sync_routers", host=HOST, router_ids=[router.id]
        )
        return payload[PAYLOAD_KEY]

    def report(self, route, status, reason=None, host=HOST, **subject):
        report = {
            "status": status,
            "status_reason": reason,
            "nexthop": route["resolved_nexthop"],
            "revision_number": route["revision_number"],
        }
        self._call(
            STATUS_TOPIC,
            "update_route_statuses",
            router_id=route["router_id"],
            host=host,
            statuses={route["id"]: report | subject, NOBODY: report},
        )


class ReportsTest(route_api.RouteApiTestCase):
    def setUp(self):
        super().setUp()
        self.router = self.idle_router()
        self.agent = PlayedAgent()
        self.addCleanup(self.agent.remove)
        self.agent.take(self.router)

    def assertShows(self, route, status, reason=""):
        self.assertStatus(route, status, reason, timeout=0)

    def active_route(self):
        route = self.route()
        self.agent.report(route, "ACTIVE")
        self.assertShows(route, "ACTIVE")
        return route

    def test_a_report_changes_only_the_status(self):
        self.assertEqual([], self.agent.fetch(self.router))
        route = self.route(distance=5, weight=7)
        for status, reason in (("STANDBY", "it waits"), ("ACTIVE", None)):
            self.agent.report(route, status, reason)
            reported = {"status": status, "status_reason": reason}
            self.assertEqual(route | reported, OWNER.show(route))
        same = ("id", "destination", "nexthop", "nexthop_port_id", "revision_number")
        expected = {name: route[name] for name in same} | reported
        expected |= {"distance": 5, "weight": 7, "unresolved_reason": None}
        expected |= {"was_usable": True, "share": None, "health_check": None}
        expected |= {"admin_state_up": True, "preempt": True}
        self.assertEqual([expected], self.agent.fetch(self.router))

    def test_an_agent_that_ignores_a_field_is_not_believed(self):
        check = {"type": "icmp"}
        for fields in (
            {"admin_state_up": False},
            {"preempt": False},
            {"health_check": check},
        ):
            route = self.route(**fields)
            self.agent.report(route, "ACTIVE")
            self.assertShows(route, "PENDING", "too old")
            self.agent.report(route, "STANDBY", share=0)
            self.assertShows(route, "STANDBY")
            OWNER.delete(route)

    def test_a_report_about_something_else_is_ignored(self):
        route = self.active_route()
        self.agent.report(route, "REFUSED", host=seal.HOSTNAME)
        self.agent.report(route, "REFUSED", nexthop="10.9.9.8")
        self.agent.report(route, "REFUSED", revision_number=9)
        self.agent.report(route | {"router_id": NOBODY}, "REFUSED")
        self.assertShows(route, "ACTIVE")

    def test_only_a_change_to_forwarding_needs_a_new_report(self):
        route = self.active_route()
        self.assertEqual("ACTIVE", OWNER.update(route, description="new")["status"])
        self.assertEqual("PENDING", OWNER.update(route, distance=2)["status"])
        self.agent.report(route, "ACTIVE")
        self.assertShows(route, "PENDING", UNREPORTED)

    def test_a_report_lapses_with_its_agent(self):
        route = self.active_route()
        for change, reason in (
            ("started_at = started_at + INTERVAL 1 MINUTE", UNREPORTED),
            ("heartbeat_timestamp = '2000-01-01'", "agent is down"),
            ("admin_state_up = false", "agent is disabled"),
        ):
            self.agent.change(change)
            self.assertShows(route, "PENDING", reason)
            self.assertEqual([], OWNER.list(id=route["id"], status="ACTIVE"))

    def test_a_report_does_not_return_with_the_router(self):
        route = self.active_route()
        self.agent.take(self.router)
        self.assertShows(route, "PENDING", UNREPORTED)

        self.agent.report(route, "ACTIVE")
        self.api.update_router(self.router.id, is_admin_state_up=False)
        self.assertShows(route, "PENDING", "router is disabled")
        self.api.update_router(self.router.id, is_admin_state_up=True)
        self.assertShows(route, "PENDING", UNREPORTED)

    def test_only_an_active_agent_speaks_for_an_ha_router(self):
        route = self.active_route()
        services.sql(
            "UPDATE router_extra_attributes SET ha = 1 WHERE router_id = %s",
            self.router.id,
        )
        self.addCleanup(
            services.sql,
            "UPDATE router_extra_attributes SET ha = 0 WHERE router_id = %s",
            self.router.id,
        )
        self.assertShows(route, "PENDING", "not active on any agent")

    def test_fetching_a_router_takes_no_more_queries_for_more_routes(self):
        ports = [self.spare_port(deployment.site().c) for _ in range(2)]

        def add_routes(count):
            OWNER.create_all(
                [self.values(nexthop_port_id=ports[n % 2].id) for n in range(count)]
            )

        def selects():
            return int(services.sql("SHOW GLOBAL STATUS LIKE 'Com_select'")[0][1])

        def cost():
            before = selects()
            self.agent.fetch(self.router)
            OWNER.get(f"routers/{self.router.id}")
            OWNER.list(router_id=self.router.id)
            return selects() - before

        add_routes(1)
        # The real agents query too, now and then.
        for_one = min(cost() for _ in range(5))
        add_routes(600)
        self.assertEqual(601, len(self.agent.fetch(self.router)))
        wait_until(lambda: cost() <= for_one, lambda: f"{for_one}, not {cost()}")
