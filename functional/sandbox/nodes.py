"""More machines inside one sandbox, each with its own OVS, agents and /run/netns."""

import contextlib
import itertools
import json
import subprocess
import sys

import psutil

from functional.sandbox import config, seal, services
from functional.sandbox.hosts import NAMESPACES, Namespace
from functional.sandbox.ovs import OpenVSwitch
from functional.sandbox.processes import Daemon, run
from functional.sandbox.waiting import wait_until

TRUNK = "trunk"
_NUMBERS = itertools.count(1)
# A node's first process adopts orphans, and with this signal ignored they are reaped.
_FIRST_PROCESS = (
    "import signal; signal.signal(signal.SIGCHLD, signal.SIG_IGN); signal.pause()"
)
_FURNISH = """
set -e
umount --recursive --lazy /run/netns
mount -t tmpfs tmpfs /run/netns
mount --make-shared /run/netns
mount -t sysfs sysfs /sys
mount --bind "$1" /run/openvswitch
ip link set lo up
echo furnished
exec "$2" -c "$3"
"""


class Node:
    """It is cabled to the sandbox's physical bridge, which is everybody's switch.

    That trunk carries the VLAN networks, and, untagged, the VXLAN tunnels.

    `ovs`, `l2_agent` and `l3_agent` are as a Stack's.
    """

    def __init__(self, switch, name, agent_mode):
        self.name = name
        self.agent_mode = agent_mode
        self.folder = seal.STATE / name
        self._switch = switch
        self._number = next(_NUMBERS)
        self._tunnel_address = f"10.254.0.{self._number}"
        # The far end of its cable.
        self.outer_trunk = f"{TRUNK}{self._number}"
        self._files = [
            self.folder / each for each in ("neutron.conf", "l2.ini", "l3.ini")
        ]
        run_folder = self.folder / "openvswitch"
        run_folder.mkdir(parents=True)
        self._machine = Daemon(
            name,
            [
                *(
                    "unshare",
                    "--net",
                    "--mount",
                    "--pid",
                    "--fork",
                    "--kill-child",
                    "--mount-proc",
                ),
                *(
                    "sh",
                    "-c",
                    _FURNISH,
                    "sh",
                    run_folder,
                    sys.executable,
                    _FIRST_PROCESS,
                ),
            ],
            ready=lambda: "furnished" in self._machine.log(),
        )
        self.ovs = OpenVSwitch(run_folder, self)
        self.l2_agent = services.l2_agent(self._files[:2], self)
        self.l3_agent = services.l3_agent(config.PREFIX, self._files[::2], self)
        own = {
            "DEFAULT": {
                "host": name,
                "state_path": self.folder,
                "transport_url": config.TRANSPORT_URL.replace(
                    "127.0.0.1", self._address(1)
                ),
            },
            "oslo_concurrency": {"lock_path": self.folder / "lock"},
        }
        config.write_ini(self._files[0], config.common(), own)
        overlay = config.overlay_l2_agent(self._tunnel_address)
        distributed = {"agent": {"enable_distributed_routing": agent_mode != "legacy"}}
        config.write_ini(self._files[1], config.l2_agent(), overlay, distributed)

    def __repr__(self):
        return self.name

    @property
    def pid(self):
        (first_process,) = psutil.Process(self._machine.pid).children()
        return first_process.pid

    @property
    def entrance(self):
        """The words that, put before a command, run it on this node."""
        return ["nsenter", "--target", self.pid, "--net", "--mount", "--pid"]

    def run(self, *command, **options):
        return run(*self.entrance, *command, **options)

    def namespace(self, name):
        return Namespace(f"/proc/{self.pid}/root{NAMESPACES}/{name}")

    def namespaces(self):
        return sorted(line.split()[0] for line in self.run("ip", "netns").splitlines())

    def named(self, word):
        """Its processes that have this in their command line."""
        found = []
        for each in psutil.Process(self.pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                found += [each] * any(word in part for part in each.cmdline())
        return found

    def boot(self):
        """Starts all but the agents."""
        self._machine.start()
        self._cable(TRUNK, TRUNK)
        outer_end = self._cable("manage", "management")
        run("ip", "address", "add", f"{self._address(1)}/30", "dev", outer_end)
        self.run("ip", "address", "add", f"{self._address(2)}/30", "dev", "management")
        self._switch.vsctl(
            "--may-exist", "add-port", config.PHYSICAL_BRIDGE, self.outer_trunk
        )
        self.ovs.start()
        self.ovs.add_bridge(config.INTEGRATION_BRIDGE)
        self.ovs.add_bridge(config.PHYSICAL_BRIDGE)
        self.ovs.vsctl("--may-exist", "add-port", config.PHYSICAL_BRIDGE, TRUNK)
        self._join_underlay()

    def crash(self):
        """As at a loss of power. `boot` brings it back, with its disk."""
        for end in ("trunk", "manage"):
            run("ip", "link", "delete", f"{end}{self._number}")
        self._switch.vsctl("del-port", self.outer_trunk)
        psutil.Process(self.pid).kill()
        for each in (
            self._machine,
            self.ovs.ovsdb,
            self.ovs.vswitchd,
            self.l2_agent,
            self.l3_agent,
        ):
            wait_until(lambda each=each: not each.running, f"{each.name} to end")

    def set_management(self, up):
        run("ip", "link", "set", f"manage{self._number}", "up" if up else "down")

    def set_cable(self, up):
        run("ip", "link", "set", self.outer_trunk, "up" if up else "down")

    def set_vlan(self, vlan, up):
        """As if the switch had lost it on that one cable."""
        match = f"in_port={self.outer_trunk},dl_vlan={vlan}"
        change = ("del-flows", match) if up else ("add-flow", f"{match},actions=drop")
        run("ovs-ofctl", change[0], config.PHYSICAL_BRIDGE, change[1])

    def configure_l3_agent(self, extensions, *overrides):
        mode = {"DEFAULT": {"agent_mode": self.agent_mode}}
        settings = config.l3_agent(extensions, config.PREFIX)
        config.write_ini(self._files[2], settings, mode, *overrides)

    @property
    def command_words(self):
        files = [f"--config-file={each}" for each in self._files[::2]]
        return [f"{config.PREFIX}/bin/l3-route-agent", *files]

    def command(self, *arguments):
        """The finished l3-route-agent, whatever its exit status."""
        words = map(str, [*self.entrance, *self.command_words, *arguments])
        return subprocess.run(list(words), capture_output=True, text=True, timeout=120)

    def table(self, *arguments):
        result = self.command(*arguments, "-f", "json")
        assert result.stdout, result.stderr
        return json.loads(result.stdout)

    def _join_underlay(self):
        """The userspace datapath ends a tunnel only on a bridge's own port."""
        bridge = config.PHYSICAL_BRIDGE
        mac = f"02:00:0a:fe:00:{self._number:02x}"
        self.ovs.vsctl("set", "Bridge", bridge, f"other_config:hwaddr={mac}")
        self.run("sysctl", "-q", f"net.ipv6.conf.{bridge}.disable_ipv6=1")
        # The kernel hears the trunk too, and would answer with that one's MAC.
        self.run("ip", "link", "set", TRUNK, "arp", "off")
        self.run("ip", "address", "add", f"{self._tunnel_address}/24", "dev", bridge)
        self.run("ip", "link", "set", bridge, "up")
        # That datapath drops packets while it asks again for a tunnel's far end.
        self.run("ovs-appctl", "tnl/neigh/aging", 3600)

    def _address(self, number):
        return f"10.255.{self._number}.{number}"

    def _cable(self, purpose, inner_end):
        outer_end = f"{purpose}{self._number}"
        run(
            "ip",
            "link",
            "add",
            outer_end,
            "type",
            "veth",
            "peer",
            inner_end,
            "netns",
            self.pid,
        )
        for runner, end in ((run, outer_end), (self.run, inner_end)):
            runner("sysctl", "-q", f"net.ipv6.conf.{end}.disable_ipv6=1")
            runner("ip", "link", "set", end, "up")
        return outer_end
