"""A slip in the options takes no router that was not meant."""

from functional.node import agent, base
from functional.sandbox import command, config
from functional.sandbox.processes import run
from functional.sandbox.waiting import wait_until
from l3_route_agent.agent.neutron.routers.base import ReconciledRouter
from tests import payloads


class SlipTest(base.NodeTest):
    def write(self, line):
        before = config.L3_AGENT_FILE.read_text()
        self.addCleanup(agent.cfg.CONF.reload_config_files)
        self.addCleanup(config.L3_AGENT_FILE.write_text, before)
        config.L3_AGENT_FILE.write_text(f"{before}\n[l3_route_agent]\n{line}\n")
        agent.cfg.CONF.reload_config_files()

    def ours(self):
        found = self.agent.router_info.items()
        return {i for i, router in found if isinstance(router, ReconciledRouter)}

    def finding(self, check):
        status, rows = command.table("doctor")
        (row,) = (each for each in rows if each["Check"] == check)
        return status, row["Result"], row["Finding"]

    def test_a_mistyped_key_takes_no_further_router_and_keeps_ours(self):
        live, rebooted = (self.build(payloads.router()) for _ in range(2))
        self.configure("l3_route_agent", include_routers=[live["id"], rebooted["id"]])
        self.restart()
        stock = self.build(payloads.router())
        wait_until(
            lambda: len(self.agent.services.state.records.ids()) == 2, "the records"
        )
        self.agent.halt()
        run("ip", "netns", "delete", base.namespace_of(rebooted).namespace)
        self.configure("l3_route_agent", include_routers=[])
        self.write(f"include_router = {stock['id']}")
        self.restart()
        self.build(payloads.router())
        self.assertEqual({live["id"], rebooted["id"]}, self.ours())
        with self.agent._locks[live["id"]]:
            run("ip", "netns", "delete", base.namespace_of(live).namespace)
        self.build(live)
        self.assertEqual({live["id"], rebooted["id"]}, self.ours())
        self.assertTrue(
            self.log_lines("'include_router'", "nearest is include_routers")
        )
        status, result, finding = self.finding("options")
        self.assertEqual((1, "failed"), (status, result))
        self.assertIn("nearest is include_routers", finding)

    def test_an_empty_number_does_not_stop_the_agent(self):
        router = self.build(payloads.router())
        self.addCleanup(
            agent.cfg.CONF.clear_override, "nexthop_dead_after", *agent.OURS
        )
        self.write("nexthop_dead_after =")
        self.restart()
        self.assertEqual({router["id"]}, self.ours())
        self.assertTrue(self.log_lines("nexthop_dead_after is empty"))

    def test_it_says_how_many_it_took_and_which_ids_matched_none(self):
        routers, absent = [payloads.router() for _ in range(2)], payloads.new_id()
        self.write(f"include_routers = {routers[0]['id']}, {absent}")
        self.restart()
        self.server.routers = {each["id"]: each for each in routers}
        self.agent.sync()
        (line,) = wait_until(lambda: self.log_lines("no router here"), "the warning")
        self.assertTrue(line.endswith(f": {absent}"), line)
        self.assertTrue(self.log_lines("taken 1 of this node's 2 routers"))
        _, result, finding = self.finding("listed routers")
        self.assertEqual("warning", result)
        self.assertIn(absent, finding)
