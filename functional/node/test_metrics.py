import re

from functional.node import base
from functional.node.base import FLOATING_IP, A, B
from functional.node.commands_base import STATE
from functional.sandbox import config
from functional.sandbox.metrics import PORT, PREFIX, scrape, value
from functional.sandbox.probes import TcpSession
from functional.sandbox.processes import run
from functional.sandbox.waiting import wait_until
from l3_route_agent.agent.locks import namespace_lock
from tests import payloads


class MetricsTest(base.NodeTest):
    def serve(self, **options):
        self.configure("l3_route_agent", metrics_port=PORT, **options)
        self.restart()
        routes = [payloads.route("172.16.0.0/16", f"10.2.0.{n}") for n in (10, 11)]
        self.appliance = self.vm(B)
        self.router = self.build(base.usual_router(name='x"} forged', routes=routes))
        wait_until(lambda: value("routers", state="in_sync") == 1, "the router")

    def test_they_are_off_by_default_and_then_on_loopback(self):
        self.assertEqual("", run("ss", "--no-header", "--listening", "--tcp"))
        self.serve()
        self.assertRegex(
            run("ss", "--no-header", "--listening", "--tcp"), f"127.0.0.1:{PORT}"
        )

    def test_states_errors_and_repairs_are_counted(self):
        self.serve()
        wait_until(lambda: value("routes", state="nexthop_down") == 1, "the dead leg")
        wait_until(lambda: value("nexthops", health="up") == 1, "the live leg")
        self.assertEqual(1, value("nexthops", health="down"))
        self.assertEqual(1, value("routes", state="active"))
        self.assertGreater(value("reconcile_duration_seconds_sum", phase="nat"), 0)

        base.namespace_of(self.router).run("ip", "route", "delete", "default")
        wait_until(lambda: value("drift_repairs_total") == 1, "the repair")
        self.agent.process(self.router | {"routes": 7})
        self.assertEqual(1, value("errors_total", kind="payload"))
        wait_until(lambda: value("routers", state="failing") == 1, "the refusal")
        self.assertNotIn("forged", str(scrape()))

        STATE.paused.add(self.router["id"])
        STATE.drained.add(self.router["id"])
        self.addCleanup(STATE.drained.discard, self.router["id"])
        files = "prometheus-alerts.yml", "grafana-dashboard.json"
        text = "".join((config.CHECKOUT / "etc" / each).read_text() for each in files)
        used = set(re.findall(PREFIX + r"\w+", text))
        self.assertGreater(len(used), 15)

        def unserved():
            return used - {sample.name for sample in scrape()}

        wait_until(lambda: not unserved(), lambda: f"{unserved()} to be served")
        per_router = [each for each in scrape() if "router_id" in each.labels]
        self.assertEqual(
            {"project"}, {each.labels["project_id"] for each in per_router}
        )

        self.agent.remove(self.router["id"])
        self.assertNotIn(self.router["id"], str(scrape()))

    def test_an_ha_router_is_counted_by_its_role(self):
        self.serve()
        self.agent.remove(self.router["id"])
        ha = self.build(payloads.with_vrrp(self.router, "DOWN"))
        wait_until(lambda: value("ha_routers", role="standby") == 1, "a standby")
        self.assertEqual(0, value("nexthops"))

        ha["_ha_interface"]["status"] = "ACTIVE"
        self.build(ha)
        wait_until(lambda: value("ha_routers", role="active") == 1, "its promotion")
        self.assertEqual(0, value("ha_routers", role="standby"))
        wait_until(lambda: value("nexthops", health="up") == 1, "the live leg")
        self.assertGreater(value("router_transmit_bytes_total", router_id=ha["id"]), 0)

    def test_traffic_is_counted_by_router_and_by_floating_ip(self):
        self.settings["count_floating_ips"] = True
        self.serve(metrics_per_floating_ip=True)
        vm, outside = self.vm(A), self.upstream()
        self.assertReaches(outside, vm, at=FLOATING_IP)
        gateway = base.device_of(self.router["gw_port"], "qg-")
        with TcpSession(outside, vm, FLOATING_IP) as session:
            self.assertTrue(session.upload(400_000) and session.download(100_000))
            self.assertGreater(
                value("router_conntrack_entries", router_id=self.router["id"]), 0
            )
        for direction, least, most in (
            ("receive", 400_000, 800_000),
            ("transmit", 100_000, 300_000),
        ):
            for counted in (
                value(f"router_{direction}_bytes_total", device=gateway),
                value(f"floating_ip_{direction}_bytes_total", floating_ip=FLOATING_IP),
            ):
                self.assertTrue(least < counted < most, (direction, counted))

    def test_a_scrape_does_not_wait_for_an_update_in_progress(self):
        self.serve()
        with namespace_lock(base.namespace_of(self.router).namespace):
            self.assertEqual(1, value("routers", state="in_sync"))
