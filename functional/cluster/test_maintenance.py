"""Follows docs/maintenance.md, with its own commands, under traffic."""

import shlex

from functional.cluster import ha_base
from functional.sandbox import client, config, queues
from functional.sandbox.guides import steps_by_heading
from functional.sandbox.nodes import Node
from functional.sandbox.waiting import wait_until
from functional.stack.traffic import Traffic, wait_for_paths

GUIDE = config.CHECKOUT / "docs/maintenance.md"


class MaintenanceTest(ha_base.HaTestCase):
    def follow(self, heading, *nodes, **ids):
        """Each block runs on the next of the nodes."""
        blocks = self.steps[heading]
        for node, (_, text) in zip(nodes, blocks, strict=True):
            for name, value in ids.items():
                text = text.replace(name, value)
            for line in text.splitlines():
                self.run_command(node, *shlex.split(line))

    def run_command(self, node, *words):
        match words:
            case "l3-route-agent", "check":
                self.cluster.settle(node)
            case "l3-route-agent", *arguments:
                result = node.command(*arguments)
                self.assertEqual(0, result.returncode, result)
                if arguments[0] == "drain":
                    self.assertNotIn(
                        node, self.cluster.holders(self.router, self.gateway)
                    )
            case "systemctl", "reboot":
                self.crash(node)
                self.cluster.start_node(node)
            case "systemctl", "restart", "neutron-openvswitch-agent":
                # It does not end at SIGTERM, and systemd would come to this too.
                node.l2_agent.kill()
                node.l2_agent.start()
            case "systemctl", "restart", "neutron-l3-agent":
                self.cluster.restart_agent(node)
            case "systemctl", "stop", "neutron-l3-agent":
                self.addCleanup(self._ensure_ours, node)
                node.l3_agent.stop()
            case "openstack", *arguments:
                client.run(*arguments)
            case _:
                # It would change the machine itself.
                self.assertEqual("pip", words[0])

    def add_node(self):
        node = self.cluster.nodes["new"] = Node(self.cluster.ovs, "new", "dvr_snat")
        self.addCleanup(self.remove_node, node)
        self.cluster.start_node(node)
        queues.deepen_all(self.cluster)
        return node

    def remove_node(self, node):
        if self.cluster.nodes.pop(node.name, None):
            node.crash()
        for agent in self.api.agents(host=node.name):
            self.api.delete_agent(agent)

    def test_no_runbook_ends_a_session(self):
        self.steps = steps_by_heading(GUIDE.read_text())
        self.assertEqual(3, len(self.steps))
        first, second = self.active, self.standby
        self.addCleanup(first.command, "undrain", "--no-return")
        wait_for_paths(self.paths(4, 6))
        with Traffic(self.paths(4, 6), limit=1200) as traffic:
            self.follow("Patch a node", first, first)
            self.assertEqual([first], self.cluster.holders(self.router, self.gateway))
            for node in (first, second):
                self.follow("Upgrade all nodes in turn", node)
            self.assertEqual([first], self.cluster.holders(self.router, self.gateway))

            new = self.add_node()
            (agent,) = self.api.agents(host=first.name, binary="neutron-l3-agent")
            ids = {"OLD_AGENT_ID": agent.id, "ROUTER_ID": self.router.id}
            self.follow("Replace a node", new, first, None, first, None, **ids)
            hosts = {
                each.host for each in self.api.routers_hosting_l3_agents(self.router)
            }
            self.assertEqual({second.name, new.name}, hosts)
            wait_until(lambda: new.table("list")[0]["Role"], "the new node to have it")
        self.assertEqual([], traffic.broken_sessions)
        self.assertEqual([], [each for each in traffic.faults() if "lost" not in each])
        self.remove_node(new)
        self.cluster.restart_agent(first)
