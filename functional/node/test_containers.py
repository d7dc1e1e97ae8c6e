"""What doctor says where a container or a security policy withholds something."""

import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import fixtures

from functional.node import base, confined, gateway_base, physical
from functional.sandbox import command, config
from functional.sandbox.waiting import wait_until
from l3_route_agent.dataplane import context
from l3_route_agent.diagnosis import start_script
from tests import payloads


def after_mounting(*arguments):
    """Words that run a command with one more mount, which nothing else sees."""
    mount = shlex.join(["mount", *map(str, arguments)])
    return ["unshare", "--mount", "sh", "-c", f'{mount} && exec "$@"', "sh"]


class ContainerTest(gateway_base.GatewayTest):
    def setUp(self):
        super().setUp()
        self.folder = Path(self.useFixture(fixtures.TempDir()).path)

    def doctor(self, before=(), **sections):
        """The rows that are not ok, by check."""
        file = self.folder / "more.ini"
        config.write_ini(file, sections)
        words = f"--config-file={file}", "doctor", "-f", "json"
        result = command.attempt(*words, before=before)
        self.assertEqual("", result.stderr)
        rows = json.loads(result.stdout)
        return {row["Check"]: row for row in rows if row["Result"] != "ok"}

    def assertSays(self, row, result, finding, remedy):
        self.assertEqual(result, row["Result"])
        self.assertIn(finding, row["Finding"])
        self.assertIn(remedy, row["Remedy"])

    def test_a_missing_nft_is_not_blamed_on_sudoers(self):
        helper = f"/usr/bin/env PATH={config.PREFIX}/bin"
        faults = self.doctor(shlex.split(helper), agent={"root_helper": helper})
        for check in ("nftables", "privsep"):
            self.assertSays(faults[check], "failed", "nft is not installed", "image")
        self.assertEqual({}, self.doctor())

    def test_an_selinux_denial_is_not_blamed_on_sudoers(self):
        helper = shlex.join(confined.COMMAND)
        faults = self.doctor(agent={"root_helper": helper})
        cause = "SELinux denies neutron_t a netlink_netfilter_socket"
        self.assertEqual({"privsep"}, set(faults))
        self.assertSays(faults["privsep"], "failed", cause, "policy module")

    def test_a_run_folder_that_is_not_mounted_matters_to_gateway_bridges(self):
        self.keep_bridge()
        uplinks = {"gateway_uplinks": f"{physical.BRIDGE}:{self.fabric.uplink}"}
        unmounted = ["env", f"OVS_RUNDIR={self.folder}"]
        self.assertEqual({}, self.doctor(l3_route_agent=uplinks))
        self.assertEqual({}, self.doctor(unmounted))

        faults = self.doctor(unmounted, l3_route_agent=uplinks)
        self.assertSays(faults["OVS run folder"], "warning", "not mounted", "Mount")
        self.assertIn("not mounted", faults["gateway bridges"]["Finding"])

        stopped = {"ovsdb_connection": f"unix:{self.folder}/db.sock"}
        faults = self.doctor(unmounted, l3_route_agent=uplinks, ovs=stopped)
        self.assertSays(faults["OVS run folder"], "warning", "cannot read", "Start")

    def test_the_agent_logs_a_run_folder_that_is_not_mounted(self):
        self.agent.halt()
        context.privileged.stop()
        self.addCleanup(context.privileged.stop)
        helper = f"env OVS_RUNDIR={self.folder}/none privsep-helper"
        self.configure(context.CONFIG_SECTION, helper_command=helper)
        self.name_uplink(self.fabric.uplink)
        wait_until(lambda: self.log_lines("the flows", "not mounted"), "the error")

    def test_a_start_script_that_deletes_routers(self):
        script = self.folder / start_script.NAME
        script.touch(0o755)
        on_path = ["env", f"PATH={self.folder}:{os.environ['PATH']}"]
        script.write_text("neutron-l3-agent\n")
        self.assertEqual({}, self.doctor(on_path))

        script.write_text("neutron-netns-cleanup \\\n  --force\nneutron-l3-agent\n")
        row = self.doctor(on_path)["start script"]
        self.assertSays(row, "warning", f"{script} runs", "neutron_agents_wrappers")

    def start_keepalived(self, router_id, before=()):
        """A stand-in with its name and a router's file, which waits for input."""
        program = self.folder / "keepalived"
        if not program.exists():
            shutil.copy(shutil.which("cat"), program)
        words = [*before, program, "-", f"ha_confs/{router_id}/keepalived.conf"]
        process = subprocess.Popen(words, stdin=subprocess.PIPE)
        self.addCleanup(process.communicate)
        self.addCleanup(process.kill)
        name = Path(f"/proc/{process.pid}/comm")
        wait_until(lambda: name.read_text() == "keepalived\n", "it to start")

    def test_a_keepalived_whose_container_lacks_nft(self):
        old, new = (self.build(payloads.router())["id"] for _ in range(2))
        without_nft = after_mounting("--bind", os.devnull, shutil.which("nft"))
        self.start_keepalived(new)
        self.start_keepalived("not-a-router", without_nft)
        self.assertEqual({}, self.doctor())

        self.start_keepalived(old, without_nft)
        row = self.doctor()["nft for keepalived"]
        self.assertSays(row, "warning", f"of {old} has no nft", "older image")

    def test_the_agent_takes_over_a_port_that_has_its_patch_ports_name(self):
        """kolla-ansible adds such a port on a new node, before the agent starts."""
        self.ovs.add_bridge(physical.BRIDGE)
        self.ovs.vsctl("add-port", physical.BRIDGE, f"{physical.GATEWAY_BRIDGE}-up")
        self.keep_bridge()
        router = base.namespace_of(self.router_on(gateway_base.FLAT, 2))
        self.assertReaches(self.outside(gateway_base.FLAT), router, at="198.18.0.2")
