"""The gateway commands, on a host with one veth and no agent."""

import os
import shlex
import shutil
import signal
import subprocess

import testtools

from functional.node import agent, physical, single_nic
from functional.node.single_nic import ADDRESSES, BEYOND, configuration
from functional.sandbox import command, crashes, hosts, probes
from functional.sandbox.assertions import ConnectivityAssertions
from functional.sandbox.processes import CommandFailed, run
from functional.sandbox.waiting import wait_until

OURS = physical.GATEWAY_BRIDGE
UNIT = "l3-route-agent-gateway.service"


class GatewaySetupTest(ConnectivityAssertions, testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.ovs = agent.open_vswitch()
        self.host = single_nic.ThisHost()
        self.addCleanup(self.host.forget)
        self.gateway = single_nic.connect()
        self.addCleanup(self.gateway.destroy)
        self.addCleanup(physical.remove, self.ovs)
        self.nic = self.gateway.port_name
        self.words = single_nic.options_for(self.nic)
        for each in single_nic.UNITS.iterdir():
            shutil.rmtree(each) if each.is_dir() else each.unlink()

    def boot_commands(self):
        """What systemd would run: of each enabled unit, the last ExecStart."""
        return [
            shlex.split(text.rpartition("ExecStart=")[2].splitlines()[0])
            for unit in single_nic.UNITS.glob("multi-user.target.wants/*")
            for additions in [sorted(single_nic.UNITS.glob(f"{unit.name}.d/*.conf"))]
            for text in ["".join(each.read_text() for each in (unit, *additions))]
        ]

    def state(self, holder):
        bridges = {b: self.ovs.ports(b) for b in self.ovs.vsctl("list-br").split()}
        return bridges, configuration(holder)

    def assertOnline(self):
        for version, address in ADDRESSES.items():
            self.assertReaches(self.host, self.gateway, at=BEYOND[version])
            self.assertReaches(self.gateway, self.host, at=address)

    def assertRefused(self, subcommand, *words):
        before = self.state(self.nic)
        result = command.attempt(*self.words, subcommand)
        self.assertEqual(1, result.returncode)
        (line,) = result.stderr.splitlines()
        for word in words:
            self.assertIn(word, line)
        self.assertEqual([], self.boot_commands())
        self.assertEqual(before, self.state(self.nic))

    def sessions(self):
        opened = [
            probes.TcpSession(self.gateway, self.host, address)
            for address in ADDRESSES.values()
        ]
        for session in opened:
            self.addCleanup(session.close)
        return opened

    def deafen_our_bridge(self):
        rules = (
            "table arp deaf { chain in { type filter hook input priority 0; %s; }; }"
        )
        run("nft", "-f", "-", stdin=rules % f'iifname "{OURS}" drop')
        self.addCleanup(run, "nft", "delete", "table", "arp", "deaf")

    def put_nic_in_the_physical_bridge(self):
        self.ovs.add_bridge(physical.BRIDGE)
        self.ovs.vsctl("add-port", physical.BRIDGE, self.nic, "trunks=0,7")
        run("sysctl", "-q", f"net.ipv4.conf.{self.nic}.rp_filter=1")

    def test_the_only_nic_moves_in_and_out_under_open_sessions(self):
        single_nic.configure(self.nic)
        before = self.state(self.nic)
        sessions = self.sessions()

        self.assertIn(
            "would move 192.0.2.5/24", command.run(*self.words, "setup", "--dry-run")
        )
        self.assertEqual(before, self.state(self.nic))
        status, (row,) = command.table(*self.words, "show")
        self.assertEqual((1, "incomplete"), (status, row["State"]))

        output = command.run(*self.words, "setup")
        self.assertIn(f"192.0.2.1, 2001:db8:f::1 answers on {OURS}", output)
        self.assertEqual(before[1], configuration(OURS))
        left = configuration(self.nic)
        self.assertEqual(([], []), (left["addresses"], left["routes"]))
        self.assertTrue(all(session.alive() for session in sessions))
        self.assertIn("nothing to do", command.run(*self.words, "setup"))
        # As a network manager might.
        run("ip", "address", "add", "192.0.2.5/24", "dev", self.nic)
        command.run(*self.words, "setup")
        self.assertEqual(before[1], configuration(OURS))
        status, (row,) = command.table(*self.words, "show")
        self.assertEqual((0, "ready"), (status, row["State"]))
        self.assertIn("192.0.2.5/24", row["Host Addresses"])

        # As with the L2 agent stopped, and then after a restart of the switch.
        self.ovs.vsctl("set-fail-mode", physical.BRIDGE, "secure")
        self.assertOnline()
        self.ovs.vswitchd.restart()
        self.assertOnline()

        command.run(*self.words, "teardown")
        self.assertEqual(
            (before[0] | {physical.BRIDGE: []}, before[1]), self.state(self.nic)
        )
        self.assertTrue(all(session.alive() for session in sessions))
        self.assertOnline()

    def test_an_uplink_in_the_physical_bridge_moves_with_its_settings(self):
        self.put_nic_in_the_physical_bridge()
        datapath_id = "get", "Bridge", physical.BRIDGE, "datapath_id"
        known_to_the_l2_agent = self.ovs.vsctl(*datapath_id)
        for subcommand, bridge in (("setup", OURS), ("teardown", physical.BRIDGE)):
            command.run(*self.words, subcommand)
            self.assertEqual(known_to_the_l2_agent, self.ovs.vsctl(*datapath_id))
            self.assertEqual(bridge, self.ovs.vsctl("port-to-br", self.nic))
            self.assertEqual(
                "[0, 7]", self.ovs.vsctl("get", "Port", self.nic, "trunks")
            )

    def test_addresses_on_the_physical_bridge_move_with_its_uplink(self):
        self.put_nic_in_the_physical_bridge()
        single_nic.configure(physical.BRIDGE)
        before = self.state(physical.BRIDGE)
        sessions = self.sessions()
        command.run(*self.words, "setup")
        self.assertEqual(before[1], configuration(OURS))
        self.assertNotEqual(before[1]["mac"], configuration(physical.BRIDGE)["mac"])
        self.assertTrue(all(session.alive() for session in sessions))
        command.run(*self.words, "teardown")
        self.assertEqual(before, self.state(physical.BRIDGE))
        self.assertTrue(all(session.alive() for session in sessions))

    def test_it_rolls_back_if_the_gateway_stops_answering(self):
        single_nic.configure(self.nic)
        sessions = self.sessions()
        self.deafen_our_bridge()
        self.assertRefused("setup", "192.0.2.1 does not answer", "all is as it was")
        self.assertTrue(all(session.alive() for session in sessions))

    def test_it_rolls_back_if_it_is_killed(self):
        single_nic.configure(self.nic)
        before = self.state(self.nic)
        sessions = self.sessions()
        self.deafen_our_bridge()
        for reached in (
            lambda: OURS in self.ovs.vsctl("--no-wait", "list-br"),
            lambda: not configuration(self.nic)["addresses"],
        ):
            words = ["l3-route-agent", *command.FILE_OPTIONS, *self.words, "setup"]
            with subprocess.Popen(
                words, stdout=subprocess.DEVNULL, start_new_session=True
            ) as setup:
                wait_until(reached, "the move to be under way")
                os.killpg(setup.pid, signal.SIGKILL)
            wait_until(
                lambda: (
                    OURS not in self.ovs.vsctl("list-br")
                    and self.state(self.nic) == before
                ),
                "the roll-back",
            )
        self.assertTrue(all(session.alive() for session in sessions))

    def test_the_unit_that_it_enables_restores_it_after_a_reboot(self):
        single_nic.configure(self.nic)
        before = configuration(self.nic)
        command.run(*self.words, "setup")

        (unit_command,) = self.boot_commands()

        self.reboot()
        run(*unit_command)
        self.assertEqual(before, configuration(OURS))
        self.assertOnline()

        self.reboot()
        single_nic.options_for(f"{self.nic}, br-other:nosuch0")
        failure = self.assertRaises(CommandFailed, run, *unit_command)
        self.assertIn("no device nosuch0", str(failure))
        self.assertOnline()

        self.reboot()
        os.unlink(self.words[0].partition("=")[2])
        self.assertRaises(CommandFailed, run, *unit_command)
        self.assertOnline()

        command.run("gateway", "teardown")
        self.assertEqual([], self.boot_commands())
        self.assertEqual(["multi-user.target.wants"], os.listdir(single_nic.UNITS))

    def test_the_hosts_addresses_do_not_move_unless_the_boot_is_arranged(self):
        single_nic.configure(self.nic)
        (single_nic.UNITS / UNIT).symlink_to("/dev/null")
        self.assertRefused("setup", "is masked")
        single_nic.SIGN_OF_SYSTEMD.rmdir()
        self.addCleanup(single_nic.SIGN_OF_SYSTEMD.mkdir)
        self.assertRefused("setup", "systemd does not run here", "--boot-is-arranged")
        command.run(*self.words, "setup", "--boot-is-arranged")
        self.reboot()
        command.run(*self.words, "setup")
        self.assertOnline()

    def reboot(self):
        """OVSDB outlives one. Devices and their addresses do not."""
        self.ovs.vswitchd.stop()
        crashes.delete_device(hosts.Namespace("/proc/1/ns/net"), OURS)
        run("sysctl", "-q", f"net.ipv4.conf.{self.nic}.rp_filter=0")
        self.ovs.vswitchd.start()
        single_nic.configure(self.nic)

    def test_what_cannot_work_is_refused_and_changes_nothing(self):
        leased = "192.0.2.5/24", "dev", self.nic, "valid_lft", 600, "preferred_lft", 600
        run("ip", "address", "add", *leased)
        self.assertRefused("setup", "192.0.2.5", "is leased")
        self.ovs.add_bridge(OURS)
        self.assertRefused("setup", f"the name {OURS} is taken")
        self.ovs.vsctl("del-br", OURS)
        self.words = single_nic.options_for("nosuch0")
        self.assertRefused("setup", "no device nosuch0")
