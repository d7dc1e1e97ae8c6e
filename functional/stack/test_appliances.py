"""The firewall pair of docs/appliances.md, and the API's fields for it."""

from functional.sandbox import client, firewalls, probes
from functional.sandbox.cloud import PROJECT
from functional.sandbox.waiting import wait_until
from functional.stack import route_api
from functional.stack.route_api import OWNER


class PairTest(route_api.RouteApiTestCase):
    def test_the_worked_example(self):
        cloud = self.cloud
        clients, transit, servers = (
            cloud.network(name, f"10.{n}.0.0/24")
            for name, n in (("clients", 1), ("transit", 2), ("servers", 4))
        )
        front, back = (
            cloud.router("front", clients, transit),
            cloud.router("back", servers),
        )
        self.routers += front, back
        way_back = self.api.create_port(
            network_id=transit.id,
            project_id=PROJECT,
            fixed_ips=[{"ip_address": "10.2.0.2"}],
        )
        self.api.add_interface_to_router(back, None, way_back.id)
        caller, server = cloud.vm("client", clients), cloud.vm("server", servers)
        pair = [cloud.vm(f"firewall-{n}", transit, secured=True) for n in (1, 2)]
        for host in pair:
            firewalls.make_firewall(host, {"10.4.0.0/24": "10.2.0.2"})

        def routes(name):
            return [OWNER.list(name=f"{way}-{name}")[0] for way in ("out", "back")]

        def assert_shares(*shares):
            def found():
                return [r["share"] for host in pair for r in routes(host.port.name)]

            wanted = [share for share in shares for _ in range(2)]
            wait_until(lambda: found() == wanted, lambda: f"{wanted}, not {found()}")

        def open_sessions():
            ends = [(caller, server), (server, caller)] * 8
            return [
                self.enterContext(probes.TcpSession(a, b, b.address())) for a, b in ends
            ]

        # A second route would wait for the first's connections to be pinned.
        self.restart_agent({"l3_route_agent": {"ecmp_idle_timer": 1}}, idle_seconds=1)
        client.follow("appliances", "A firewall pair")
        assert_shares(0.5, 0.5)
        sessions = open_sessions()
        seen = firewalls.connections_seen(pair[0])
        self.assertIn(seen, range(1, len(sessions)))

        client.follow("appliances", "Service a firewall")
        assert_shares(0, 1)
        self.assertTrue(all(each.alive(5) for each in sessions + open_sessions()))
        self.assertEqual(seen, firewalls.connections_seen(pair[0]))

        for route in routes("firewall-1"):
            OWNER.update(route, admin_state_up=True)
        firewalls.hang(pair[1])
        assert_shares(1, 0)
        self.assertStatus(routes("firewall-2")[0], "NEXTHOP_DOWN", "a ping to 10.4.0.1")
        self.assertTrue(all(each.alive(5) for each in open_sessions()))


class FieldsTest(route_api.RouteApiTestCase):
    def test_they_are_checked_stored_and_sorted_by(self):
        self.router = self.idle_router()
        for words, values in (
            ("neither icmp nor tcp", {"health_check": {"type": "http"}}),
            ("port is missing", {"health_check": {"type": "tcp"}}),
            ("not an object", {"health_check": "icmp"}),
            (
                "link-local",
                {"health_check": {"type": "icmp", "address": "169.254.7.7"}},
            ),
            (
                "link-local",
                {"health_check": {"type": "icmp"}, "nexthop": "169.254.7.7"},
            ),
            (
                "IP version",
                {"health_check": {"type": "icmp", "address": "2001:db8::1"}},
            ),
            ("boolean", {"preempt": "maybe"}),
            ("share", {"share": 1}),
        ):
            self.assertRefused(OWNER.try_create(**self.values(**values)), 400, words)

        names = "health_check", "admin_state_up", "preempt", "share"
        plain, route = self.route(), self.route()
        self.assertEqual([None, True, True, None], [plain[name] for name in names])
        client.static_route(
            *("set", route["id"], "--disable", "--no-preempt"),
            *("--health-check", "type=tcp, port=443"),
        )
        check = {"type": "tcp", "port": 443}
        self.assertEqual(
            [check, False, False], [OWNER.show(route)[n] for n in names[:3]]
        )
        ours = {"router_id": self.router.id}
        self.assertEqual(
            [route["id"]], route_api.ids(OWNER.list(admin_state_up="false", **ours))
        )
        page = {
            "sort_key": "preempt",
            "sort_dir": "asc",
            "limit": 1,
            "marker": route["id"],
        }
        self.assertEqual([plain["id"]], route_api.ids(OWNER.list(**page, **ours)))
        client.static_route("set", route["id"], "--no-health-check", "--enable")
        self.assertEqual([None, True, False], [OWNER.show(route)[n] for n in names[:3]])
