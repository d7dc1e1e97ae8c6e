"""doctor's SELinux check, against a stand-in for the kernel's files."""

import errno
import shutil
import subprocess
from pathlib import Path

import fixtures
import testtools

from l3_route_agent.cli import doctor, processes
from l3_route_agent.dataplane import selinux

AGENT = "system_u:system_r:neutron_t:s0"
POSITIONS = {"read": 2, "write": 3, "create": 4, "bind": 12, "setopt": 17}
ALL, ALL_BUT_CREATE = "1080e", "10806"


class SelinuxTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.root = Path(self.useFixture(fixtures.TempDir()).path)
        self.patch(selinux, "_FOLDER", self.root)
        self.patch(selinux, "_PROCESSES", self.root)
        self.write("enforce", "1")
        self.write("class/netlink_netfilter_socket/index", "52")
        for name, position in POSITIONS.items():
            self.write(f"class/netlink_netfilter_socket/perms/{name}", str(position))
        self.write("7/attr/current", AGENT + "\0")

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def check(self, allowed, flags=0, agents=(7,)):
        answers = {f"{AGENT} {AGENT} 52": f"{allowed} ffffffff 0 ffffffff 3 {flags}"}
        self.patch(selinux, "_ask", answers.__getitem__)
        self.patch(processes, "agents", lambda: agents)
        return doctor._selinux(None)

    def test_it_names_the_agents_domain_and_what_that_lacks(self):
        error = self.assertRaises(selinux.Denied, self.check, ALL_BUT_CREATE)
        self.assertEqual(
            "SELinux denies neutron_t create on a netlink_netfilter_socket", str(error)
        )

    def test_a_policy_that_allows_it_passes(self):
        self.assertEqual(f"{AGENT} may use nftables", self.check(ALL))

    def test_a_permissive_domain_passes(self):
        self.assertEqual(f"{AGENT} may use nftables", self.check("0", flags=1))

    def test_a_permissive_or_absent_selinux_passes(self):
        self.write("enforce", "0")
        self.assertEqual("it is not enforcing", self.check("0"))
        (self.root / "enforce").unlink()
        self.assertEqual("it is not enforcing", self.check("0"))

    def test_it_claims_nothing_of_an_agent_that_has_ended(self):
        self.assertRaises(doctor._Doubt, self.check, ALL, agents=(8,))

    def test_another_modules_denial_is_not_blamed_on_selinux(self):
        self.write("self/attr/current", "neutron-l3-agent (enforce)\n")
        error = selinux.denial(selinux.NETFILTER_SOCKET)
        self.assertEqual(errno.EACCES, error.errno)
        self.assertNotIn("SELinux", str(error))
        self.write("self/attr/current", AGENT + "\0")
        self.assertIn("SELinux denies neutron_t", str(selinux.denial("socket")))

    def test_an_agent_is_found_by_its_name(self):
        program = shutil.copy(shutil.which("cat"), self.root / "neutron-l3-agent")
        with (
            subprocess.Popen([program], stdin=subprocess.PIPE) as agent,
            subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other,
        ):
            found = set(processes.agents())
        self.assertEqual({agent.pid}, found & {agent.pid, other.pid})
