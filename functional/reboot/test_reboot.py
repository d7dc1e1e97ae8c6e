"""A host whose only NIC `gateway setup` has moved comes back from a reboot."""

import shlex
import subprocess
from pathlib import Path

import fixtures
import testtools
from testtools import content

from functional.guest import qemu
from functional.sandbox import config

_BOOT = Path(__file__).with_name("boot.sh").read_text()
_OPTIONS = {
    "ovs": {"ovsdb_connection": "unix:/run/openvswitch/db.sock"},
    "l3_route_agent": {"gateway_uplinks": "br-ex:eth0"},
}
_GATEWAY = shlex.join(
    [f"{config.PREFIX}/bin/l3-route-agent", "--config-file=/job/l3.ini", "gateway"]
)


def online_by(device):
    return "".join(
        f"""
        ip route get {beyond} | grep " dev {device} "
        ping -c 1 -w 10 {beyond}
        ip netns exec gateway ping -c 1 -w 10 -I {beyond} {own}
        """
        for own, beyond in (
            ("192.0.2.5", "203.0.113.1"),
            ("2001:db8:f::5", "2001:db8:ff::1"),
        )
    )


class RebootTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.job = Path(self.useFixture(fixtures.TempDir()).path)
        self.disk = self.job / "disk"
        subprocess.run(["/usr/sbin/mkfs.ext4", "-q", self.disk, "1G"], check=True)
        config.write_ini(self.job / "l3.ini", _OPTIONS)

    def boot(self, *commands):
        """They run once the host is up, and then it reboots."""
        (self.job / "step").write_text("\n".join(("set -x", *commands)))
        (self.job / "status").unlink(missing_ok=True)
        qemu.boot(self.job, _BOOT, self.disk)
        for name in ("output", "journal"):
            self.addDetail(name, content.text_content((self.job / name).read_text()))
        self.assertEqual("0", (self.job / "status").read_text().strip())

    def test_it_is_online_after_setup_and_after_teardown(self):
        self.boot(online_by("eth0"), f"{_GATEWAY} setup", online_by("gw-br-ex"))
        self.boot(online_by("gw-br-ex"), f"{_GATEWAY} teardown", online_by("eth0"))
        self.boot(online_by("eth0"))
