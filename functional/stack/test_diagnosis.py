"""The commands that need a real server: before a takeover, and in an outage."""

import json

from functional.sandbox import client, command, metrics, seal
from functional.sandbox.cloud import PROJECT
from functional.sandbox.stack import EXTENSION
from functional.sandbox.waiting import map_at_once, wait_until
from functional.sandbox.writes import Writes
from functional.stack import tenant_base

BY_HAND = "192.0.2.0/24"


class DiagnosisTest(tenant_base.TenantTestCase):
    overrides = {"l3_route_agent": {"metrics_port": metrics.PORT}}  # noqa: RUF012

    def test_doctor_and_preview_tell_what_a_takeover_then_does(self):
        self.addCleanup(self.restart)
        tenant_base.restart_and_sync(("port_forwarding",))
        command.run("release", "--wait", "60")
        nexthop = self.tenant.in_a.address()
        self.namespace.run(
            "ip", "route", "add", BY_HAND, "via", nexthop, "proto", "static"
        )
        self.assertEqual(0, command.attempt("doctor").returncode)
        with Writes(self.namespace) as writes:
            status, rows = command.table("preview", "tenant")
        self.assertEqual(({}, 1), (writes.seen, status))
        changes = {(row["Action"], row["Object"]) for row in rows}
        route = f"route {BY_HAND} via {nexthop}"
        self.assertEqual(
            {("remove", route), ("add", "nftables table"), ("change", "iptables")},
            {each for each in changes if "sysctl" not in each[1]},
        )

        tenant_base.restart_and_sync((EXTENSION, "port_forwarding"))
        self.assertLogged(self.router.id, "removed", route)
        self.settle(self.router)
        self.assertEqual((0, []), command.table("preview", self.router.id))

    def test_a_lost_broker_shows_everywhere(self):
        self.assertEqual("Ready\n", command.run("ready", "--wait", "60"))
        self.stack.broker.stop()
        try:
            wait_until(
                lambda: metrics.value("node_condition", condition="broker_lost"), "it"
            )
            ready = command.attempt("ready")
            self.assertEqual((1, True), (ready.returncode, "broker" in ready.stdout))
            self.assertEqual(["broker_lost"], command.table("list")[1][0]["Node"])
            self.assertEqual("broker_lost", command.table("health")[1][0]["Cause"])
            status, rows = command.table("doctor")
            (failed,) = (row for row in rows if row["Result"] == "failed")
            self.assertEqual((1, True), (status, "broker" in failed["Finding"]))
            self.assertEqual(2, command.attempt("check", "--server").returncode)
        finally:
            self.stack.broker.start()
        self.assertEqual("Ready\n", command.run("ready", "--wait", "100"))
        wait_until(self.stack.rpc.server_answers, "the server to be back", 120)

    def test_check_finds_what_the_agent_has_not_heard_of(self):
        self.settle(self.router)
        checked = command.attempt("check", "--server", self.router.id)
        self.assertEqual(0, checked.returncode, checked)
        self.assertIn(
            "match the server: 1 router, 5 ports, 2 floating IPs", checked.stderr
        )
        self.stop_agent()
        address = self.floating_ip(
            self.tenant.masked, self.tenant.external
        ).floating_ip_address
        self.assertEqual((0, []), command.table("check", self.router.id))
        status, rows = command.table("check", "--server")
        self.assertEqual(1, status)
        self.assertIn(f"{address}/32", str(rows))
        self.restart()

    def test_an_address_leads_to_its_router_and_a_change_to_its_request(self):
        tenant, short = self.tenant, self.router.id[:8]
        floating = tenant.floating_ip.floating_ip_address
        wanted = {
            floating: ("floating IP", tenant.floating.port.id),
            tenant.masked.address(): ("fixed IP", tenant.masked.port.id),
            tenant.gateway_address: (
                "gateway",
                self.cloud.router_port(self.router, tenant.external).id,
            ),
            tenant.in_b.address(): ("nexthop", tenant.in_b.port.id),
        }

        def find(address):
            *_, afar = json.loads(client.run("router", "find", address, "-f", "json"))
            *_, here = command.table("find", address)[1]
            return afar, here

        for expected, (afar, here) in zip(
            wanted.values(), map_at_once(find, wanted), strict=True
        ):
            self.assertEqual(seal.HOSTNAME, afar["Active Node"])
            for row in (afar, here):
                self.assertEqual(
                    (*expected, f"tenant ({short})", PROJECT),
                    (row["Role"], row["Port ID"], row["Router"], row["Project"]),
                )
        self.assertIn("ACTIVE  floating", command.run("show", short))

        self.addCleanup(self.cloud.point, tenant.floating_ip, tenant.floating)
        body = {"floatingip": {"port_id": None}}
        reply = self.api.put(f"/floatingips/{tenant.floating_ip.id}", json=body)

        def told():
            rows = command.table("history", short)[1]
            request = reply.headers["x-openstack-request-id"]
            return [row["Detail"] for row in rows if request in row["Requests"]]

        self.assertEqual(
            [f"{floating} no longer leads to {tenant.floating.address()}"],
            wait_until(told, "it"),
        )
