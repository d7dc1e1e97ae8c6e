import json
import signal
import subprocess

import yaml

from functional.node import agent, base
from functional.node.base import FLOATING_IP
from functional.node.commands_base import STATE, CommandsTestCase
from functional.sandbox import command, config, seal
from functional.sandbox.waiting import wait_until
from l3_route_agent.agent.locks import namespace_lock
from l3_route_agent.agent.reconcile import drift
from tests import payloads

HOSTILE_NAME = "web\x1b[2J\nforged"


class DrainTest(CommandsTestCase):
    def test_it_lists_the_routers_that_it_cannot_move(self):
        self.configure("l3_route_agent", include_routers=[self.router_id])
        self.restart()
        stock = self.build(payloads.router())
        self.agent.sync()
        command.run("ready", "--wait=60")
        self.addCleanup(command.run, "undrain")
        status, rows = command.table("drain")
        self.assertEqual((1, {"stuck"}), (status, {row["State"] for row in rows}))
        reasons = {row["ID"]: row["Reason"] for row in rows}
        self.assertIn("it is not HA. Move it with", reasons[self.router_id])
        self.assertIn("it is on the stock classes", reasons[stock["id"]])


class ReadingTest(CommandsTestCase):
    def test_list_and_show_work_while_the_agent_is_stopped(self):
        self.configure("l3_route_agent", include_routers=[self.router_id])
        self.restart()
        stock = self.build(payloads.router())
        current = self.agent.services.state.run, "in sync"
        self.wait_for_record(lambda record: (record["run"], record["sync"]) == current)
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
        self.patch(drift, "_ROUTINE_SECONDS", (1, 1))
        self.restart()
        self.wait_for_record(
            lambda record: record["run"] == self.agent.services.state.run
        )
        STATE.folder.rename(seal.STATE / f"deleted-{self.router_id}")
        self.namespace.run("ip", "route", "delete", "default")
        wait_until(lambda: self.agent.services.repairs, "the repair")
        self.wait_for_record(lambda record: record["sync"] == "in sync")
        wait_until(STATE.agent_runs, "the agent to take its lock again")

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
            {row["Check"] for row in rows}
            - {"Neutron", "resilient groups", "listed routers"}
            - {"nft for keepalived", "SELinux", "OVS run folder", "start script"}
            - {"running agent", "pauses"},
            faults,
        )
        self.assertEqual((1, ""), (result.returncode, result.stderr))

    def test_doctor_only_warns_of_a_driver_that_may_be_a_subclass(self):
        file = seal.STATE / "driver.ini"
        config.write_ini(file, {"DEFAULT": {"interface_driver": "vendor.Driver"}})
        status, rows = command.table(f"--config-file={file}", "doctor")
        (row,) = (each for each in rows if each["Check"] == "interface driver")
        self.assertEqual((0, "warning"), (status, row["Result"]))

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


class RequestsTest(CommandsTestCase):
    def test_pausing_a_router_that_is_not_ours_says_so(self):
        self.configure("l3_route_agent", include_routers=[self.router_id])
        self.restart()
        stock = self.build(payloads.router())
        self.addCleanup(STATE.paused.discard, stock["id"])
        self.assertOneLineError(command.attempt("pause", stock["id"]), 0, "not ours")
        self.assertIn(stock["id"], STATE.paused)
        self.assertEqual("", command.attempt("pause", self.router_id).stderr)

    def test_an_interrupted_conversion_is_withdrawn(self):
        words = ["l3-route-agent", *command.FILE_OPTIONS, "convert", self.router_id]
        with (
            namespace_lock(self.namespace.namespace),
            subprocess.Popen(words, stderr=subprocess.DEVNULL) as waiting,
        ):
            wait_until(lambda: self.router_id in STATE.to_convert, "the request")
            waiting.send_signal(signal.SIGTERM)
            self.assertNotEqual(0, waiting.wait(30))
            self.assertNotIn(self.router_id, STATE.to_convert)
