import json
import re

import yaml

from functional.node import agent, base
from functional.node.base import FLOATING_IP, GATEWAY_IP, B
from functional.sandbox import command, config, seal
from functional.sandbox.processes import run
from functional.sandbox.waiting import wait_until
from l3_route_agent.agent import watcher
from l3_route_agent.agent.locks import namespace_lock
from l3_route_agent.state import State
from tests import payloads

OURS = "inet l3_route_agent"
HOSTILE_NAME = "web\x1b[2J\nforged"
STATE = State(config.NEUTRON_STATE)


class CommandsTestCase(base.NodeTest):
    def setUp(self):
        super().setUp()
        routes = [payloads.route("172.16.0.0/16", "10.2.0.10")]
        self.appliance = self.vm(B)
        self.router = self.build(base.usual_router(name="edge", routes=routes))
        self.router_id = self.router["id"]
        self.namespace = base.namespace_of(self.router)
        self.wait_for_record(lambda record: "ACTIVE" in record["floating_ips"].values())

    def wait_for_record(self, holds, router_id=None):
        router_id = router_id or self.router_id
        wait_until(
            lambda: (
                STATE.records.stamp(router_id) and holds(STATE.records.read(router_id))
            ),
            "the agent to record the router",
        )

    def assertOneLineError(self, result, status, cause):
        self.assertEqual(
            (status, 1),
            (result.returncode, len(result.stderr.splitlines())),
            result.stderr,
        )
        self.assertIn(cause, result.stderr)


class ReadingTest(CommandsTestCase):
    def test_list_and_show_work_while_the_agent_is_stopped(self):
        self.configure("l3_route_agent", include_routers=[self.router_id])
        self.restart()
        stock = self.build(payloads.router())
        self.wait_for_record(lambda record: record["sync"] == "in sync")
        self.agent.halt()
        listed = command.attempt("list", "-f", "json")
        self.assertIn("The agent is stopped", listed.stderr)
        rows = {row["ID"]: row for row in json.loads(listed.stdout)}
        self.assertEqual("not ours", rows[stock["id"]]["State"])
        expected = {
            "Name": "edge",
            "State": "in sync",
            "Ports": 3,
            "Floating IPs": 1,
            "Routes": 1,
        }
        self.assertEqual(expected, {key: rows[self.router_id][key] for key in expected})
        self.assertGreater(rows[self.router_id]["Seconds"], 0)

        shown = yaml.safe_load(command.run("show", "edge", "-f", "yaml"))
        self.assertEqual((True, "up"), (shown["snat"], shown["gateway"][0]["state"]))
        (floating_ip,) = shown["floating_ips"]
        self.assertEqual(
            (FLOATING_IP, "ACTIVE"), (floating_ip["address"], floating_ip["status"])
        )
        self.assertEqual((0, []), command.table("check"))
        self.restart()

    def test_a_router_has_four_kinds_of_name(self):
        for name in (
            self.router_id.upper(),
            self.router_id[:8],
            "edge",
            self.namespace.namespace,
        ):
            self.assertEqual(
                self.router_id + "\n",
                command.run("show", name, "-f", "value", "-c", "id"),
            )
        elsewhere = payloads.new_id()
        twin = self.build(payloads.router(name="edge"))
        impostor = self.build(payloads.router(name=elsewhere))
        for each in (twin, impostor):
            self.wait_for_record(bool, each["id"])
        self.assertOneLineError(command.attempt("show", "edge"), 1, "give the id")
        self.assertOneLineError(
            command.attempt("show", elsewhere), 1, "no router on this node"
        )
        self.assertEqual(
            "edge\n", command.run("show", self.router_id, "-f", "value", "-c", "name")
        )
        self.assertOneLineError(
            command.attempt("show", self.router_id, "-f", "shell"), 1, "as code"
        )
        self.assertIn("trace", command.run("complete"))

    def test_a_tenants_text_stays_text(self):
        self.router["name"] = HOSTILE_NAME
        self.router["_floatingips"].append({"id": HOSTILE_NAME})
        self.agent.update(self.router)
        self.wait_for_record(lambda record: record["problems"])
        for words in (["list"], ["show", self.router_id], ["check"]):
            for form in ("table", "value", "yaml"):
                output = command.attempt(*words, "-f", form).stdout
                self.assertIn("web", output)
                self.assertNotRegex(output, "\x1b|\nforged")
        self.assertNotRegex(self.logs.output, "\x1b|\nforged")

    def test_a_damaged_record_costs_a_message_until_the_agent_runs(self):
        self.agent.halt()
        (STATE.records.folder / f"{self.router_id}.json").write_text(
            '{"version": 1, "pay'
        )
        self.assertOneLineError(
            command.attempt("routes", self.router_id), 1, "is damaged"
        )
        self.assertEqual(2, command.attempt("check").returncode)
        self.assertEqual("unknown", command.table("list")[1][0]["State"])
        self.restart()
        wait_until(lambda: command.table("check") == (0, []), "a new record")

    def test_a_deleted_state_folder_costs_no_repair_and_comes_back(self):
        self.patch(watcher, "_ROUTINE_SECONDS", (1, 1))
        self.restart()
        self.wait_for_record(lambda record: record["run"] == self.agent.node.state.run)
        STATE.folder.rename(seal.STATE / f"deleted-{self.router_id}")
        self.namespace.run("ip", "route", "delete", "default")
        wait_until(lambda: self.agent.node.repairs, "the repair")
        self.wait_for_record(lambda record: record["sync"] == "in sync")
        self.assertTrue(STATE.agent_runs())

    def test_an_earlier_agents_record_does_not_pass_as_current(self):
        self.agent.halt()
        self.agent = agent.Agent(self.server)
        self.assertEqual("waiting", command.table("list")[1][0]["State"])
        self.assertIn(
            "has not reached", command.attempt("routes", self.router_id).stderr
        )
        self.agent.update(self.router)

    def test_a_refused_update_is_shown(self):
        self.agent.process(self.router | {"routes": 7})
        self.wait_for_record(lambda record: record["refused_update"])
        (row,) = command.table("list")[1]
        self.assertEqual("failing", row["State"])
        self.assertIn("routes 7 is not a list", row["Last Error"])
        self.assertEqual(1, command.table("check", self.router_id)[0])

    def test_ready_waits_for_every_router_of_the_first_sync(self):
        port = payloads.port(3, "10.3.0.1/24")
        self.ovs.add_bridge("br-other")
        self.addCleanup(self.ovs.vsctl, "--if-exists", "del-br", "br-other")
        self.ovs.vsctl("add-port", "br-other", base.device_of(port))
        stuck = payloads.router(port)
        self.server.routers[stuck["id"]] = stuck
        self.agent.halt()
        self.assertIn("no agent", command.attempt("ready").stdout)
        self.agent = agent.Agent(self.server)
        self.assertIn("has not listed", command.attempt("ready").stdout)

        self.agent.periodic_sync_routers_task(self.agent.context)
        wait_until(
            lambda: STATE.read_progress()["waiting"] == [stuck["id"]], "all but one"
        )
        self.assertEqual(1, command.attempt("ready").returncode)
        self.ovs.vsctl("del-br", "br-other")
        self.assertEqual("Ready\n", command.run("ready", "--wait", "60"))

    def test_doctor_gives_the_remedy_for_each_failure(self):
        status, rows = command.table("doctor")
        self.assertEqual((0, {"ok"}), (status, {row["Result"] for row in rows}), rows)

        broken = seal.STATE / "broken.ini"
        config.write_ini(
            broken,
            {
                "DEFAULT": {"interface_driver": "null"},
                "agent": {"extensions": "", "root_helper": "false"},
                "ovs": {"integration_bridge": "br-none"},
                "l3_route_agent": {
                    "include_routers": "router1",
                    "gateway_uplinks": "br-ex:nosuch0",
                },
            },
        )
        without_tools = ["env", f"PATH={config.PREFIX}/bin"]
        result = command.attempt(
            f"--config-file={broken}", "doctor", "-f", "json", before=without_tools
        )
        faults = {row["Check"] for row in json.loads(result.stdout) if row["Remedy"]}
        self.assertEqual(
            {row["Check"] for row in rows} - {"Neutron", "resilient groups"}, faults
        )
        self.assertEqual((1, ""), (result.returncode, result.stderr))

    def test_errors_are_one_line(self):
        absent = seal.STATE / "absent.ini"
        self.assertOneLineError(
            command.attempt(f"--config-file={absent}", "check"), 2, "absent.ini"
        )
        self.assertOneLineError(
            command.attempt("trace", self.router_id, "10.1.0", "10.2.0.1"),
            2,
            "not an IP address",
        )
        self.assertOneLineError(
            command.attempt("trace", self.router_id, "10.1.0.1", "::1"),
            2,
            "one IP version",
        )


class BreakageTest(CommandsTestCase):
    """`check` names each fault, and so does `trace` if it drops packets."""

    def trace(self, source, destination):
        status, rows = command.table("trace", self.router_id, source, destination)
        return status, "\n".join(f"{row['Step']}: {row['Result']}" for row in rows)

    def test_a_working_path_is_told_step_by_step(self):
        status, text = self.trace("10.2.0.10", FLOATING_IP)
        self.assertEqual(0, status)
        self.assertRegex(
            text,
            "ingress: qr-.*\n"
            f"DNAT: {FLOATING_IP} becomes 10.1.0.10\n"
            "route: 10.1.0.0/24 .*\n"
            "nexthop: 10.1.0.10, on-link\n"
            "scope: allowed.*\n"
            f"SNAT: 10.2.0.10 becomes {GATEWAY_IP}\n"
            "egress: qr-.*\n"
            "not looked at: other extensions' iptables rules",
        )

    def test_a_dead_nexthop(self):
        self.appliance.remove_address("10.2.0.10/24")
        self.wait_for_record(
            lambda record: record["routes"][0]["state"] == "nexthop down"
        )
        status, text = self.trace("10.1.0.10", "172.16.0.1")
        self.assertEqual(2, status)
        self.assertRegex(text, "nexthop: 10.2.0.10, .*answers no probe")

    def test_what_it_cannot_tell_is_said(self):
        # Only a look-up: no packet is sent.
        status, text = self.trace("10.1.0.10", "169.254.169.254")
        self.assertEqual(2, status)
        self.assertIn("redirected to the metadata proxy", text)

        self.vm(B, 11)
        self.router["routes"].append(payloads.route("172.16.0.0/16", "10.2.0.11"))
        self.configure("l3_route_agent", ecmp_idle_timer=0)
        self.restart()
        self.agent.update(self.router)
        wait_until(
            lambda: re.search(
                "one of: 10.2.0.10.*; or 10.2.0.11",
                self.trace("10.1.0.10", "172.16.0.1")[1],
            ),
            "both legs",
        )

        STATE.paused.add(self.router_id)
        self.namespace.run(
            "nft", "insert", "rule", *OURS.split(), "guard_scope", "drop"
        )
        self.assertEqual(2, self.trace("10.1.0.10", "10.2.0.10")[0])
        STATE.paused.discard(self.router_id)

    def test_hand_edits(self):
        inner = base.device_of(self.router["_interfaces"][0])
        outer = base.device_of(self.router["gw_port"], "qg-")
        inbound, outbound = ("198.18.0.1", FLOATING_IP), ("10.2.0.10", "192.0.2.1")
        for edit, named, path, verdict in (
            (
                "ip route delete default",
                "route 0.0.0.0/0 via 198.18.0.1 is missing",
                outbound,
                "no usable route",
            ),
            (
                "ip route replace unreachable 172.16.0.0/16",
                "is replaced by",
                ("10.1.0.10", "172.16.0.1"),
                "is closed",
            ),
            (
                "ip route add blackhole 192.0.2.0/24",
                None,
                outbound,
                "192.0.2.0/24 is closed",
            ),
            (
                f"ip address delete {FLOATING_IP}/32 dev {outer}",
                f"{FLOATING_IP}/32 on {outer} is missing",
                inbound,
                "nobody answers ARP",
            ),
            (
                f"ip link set {inner} down",
                f"port {inner} is down",
                ("10.1.0.10", "10.2.0.10"),
                "is down",
            ),
            (
                f"ip address delete 10.1.0.1/24 dev {inner}",
                "10.1.0.1/24",
                ("10.1.0.10", "10.2.0.10"),
                "gateway, is missing",
            ),
            (f"ip link set {outer} mtu 1300", "has the MTU 1300, not 1500", None, None),
            (
                f"ip link set {outer} address 02:00:00:00:00:01",
                "has the MAC 02:",
                None,
                None,
            ),
            (
                "sysctl net.ipv4.ip_forward=0",
                "ip_forward is 0, not 1",
                outbound,
                "forwarding is off",
            ),
            (
                "sysctl net.ipv6.conf.all.forwarding=0",
                "all/forwarding is 0",
                ("2001:db8:1::10", "2001:db8:2::10"),
                "forwarding is off",
            ),
            (
                f"nft flush map {OURS} floating_to_fixed",
                f"floating_to_fixed {FLOATING_IP} is missing",
                inbound,
                "has no NAT",
            ),
            (
                f"nft flush set {OURS} allowed_exits",
                "allowed_exits ipv4",
                ("10.1.0.10", "10.2.0.10"),
                "different address scopes",
            ),
            (f"nft insert rule {OURS} guard_scope drop", "has other rules", None, None),
            (
                f"nft delete table {OURS}",
                "nftables table is missing",
                inbound,
                "has no NAT",
            ),
            ("iptables -t nat -F", "iptables does not hand", inbound, "has no NAT"),
            (
                f"ovs-vsctl set Port {outer} tag=4095",
                f"port {outer} is not wired",
                outbound,
                "see the L2 agent",
            ),
            (
                f"ovs-vsctl del-port {outer}",
                f"port {outer} is",
                inbound,
                f"the port {outer} is",
            ),
        ):
            STATE.paused.add(self.router_id)
            self.agent.node.prober.stop()
            with namespace_lock(f"qrouter-{self.router_id}"):
                self.namespace.run(*edit.split())
            if named:
                status, rows = command.table("check", self.router_id)
                self.assertEqual(1, status, edit)
                self.assertIn(
                    named, "\n".join(f"{r['Object']} {r['Difference']}" for r in rows)
                )
            if path:
                status, text = self.trace(*path)
                self.assertEqual(1, status, text)
                self.assertRegex(text, f"dropped: .*{verdict}")
            self.namespace.run("ip", "route", "flush", "type", "blackhole")
            self.agent.update(self.router)
        STATE.paused.discard(self.router_id)
        self.assertEqual((0, []), command.table("check"))

    def test_a_deleted_namespace(self):
        STATE.paused.add(self.router_id)
        run("ip", "netns", "delete", self.namespace.namespace)
        self.assertEqual("is missing", command.table("check")[1][0]["Difference"])
        STATE.paused.discard(self.router_id)
