"""Test hosts: a network namespace each, on a veth that is plugged into a bridge."""

import contextlib
import ipaddress
import json
import secrets
import socket
from pathlib import Path

from functional.sandbox import libc, machine, seal
from functional.sandbox.processes import run

NAMESPACES = Path("/run/netns")
DEVICE = "eth0"

# A new namespace copies its IPv4 settings from the machine's own.
_HOST_SYSCTLS = {
    "net/ipv4/ip_forward": 0,
    "net/ipv4/conf/all/rp_filter": 0,
    "net/ipv4/conf/default/rp_filter": 0,
    "net/ipv6/conf/default/accept_dad": 0,
}


@contextlib.contextmanager
def entered(namespace):
    """Put the calling thread, and what it spawns, in a named network namespace."""
    seal.require()
    with (
        open("/proc/thread-self/ns/net") as home,
        open(NAMESPACES / namespace) as target,
    ):
        libc.setns(target.fileno(), libc.CLONE_NEWNET)
        try:
            yield
        finally:
            libc.setns(home.fileno(), libc.CLONE_NEWNET)


class Namespace:
    """A view of a network namespace that exists, such as a router's."""

    def __init__(self, namespace):
        self.namespace = namespace

    def __repr__(self):
        return self.namespace

    def exists(self):
        return (NAMESPACES / self.namespace).exists()

    def run(self, *command, **options):
        return run(
            "nsenter", f"--net={NAMESPACES / self.namespace}", *command, **options
        )

    def ip(self, *arguments):
        """The parsed output of `ip -json ARGUMENTS`."""
        return json.loads(self.run("ip", "-json", *arguments) or "[]")

    def socket(self, family=socket.AF_INET, kind=socket.SOCK_STREAM, protocol=0):
        with entered(self.namespace):
            return socket.socket(family, kind, protocol)

    def sysctl(self, path):
        """Read a setting named by its path, such as net/ipv4/ip_forward."""
        with entered(self.namespace):
            return Path("/proc/sys", path).read_text().strip()

    def set_sysctls(self, values):
        with entered(self.namespace):
            for path, value in values.items():
                Path("/proc/sys", path).write_text(str(value))


class Host(Namespace):
    """A VM or an outside machine, with one device, eth0.

    `addresses` carry their prefix length. Each of `gateways` gives a default route.
    """

    def __init__(
        self,
        ovs,
        bridge,
        *,
        name="host",
        addresses=(),
        gateways=(),
        tag=None,
        mac=None,
        external_ids=None,
    ):
        suffix = secrets.token_hex(4)
        super().__init__(f"{name}-{suffix}")
        self.port_name = f"host{suffix}"
        self.mac = mac or "02:" + secrets.token_bytes(5).hex(":")
        self.addresses = []
        self._ovs = ovs
        self._make_veth()
        for address in addresses:
            self.add_address(address)
        for gateway in gateways:
            self.run("ip", "route", "add", "default", "via", gateway, "dev", DEVICE)
        self._wiring = bridge, tag, external_ids or {}
        self._plug(*self._wiring)

    def address(self, version=4):
        """Its first address of that IP version."""
        for address in self.addresses:
            if ipaddress.ip_address(address).version == version:
                return address
        raise LookupError(f"{self} has no IPv{version} address")

    def add_address(self, cidr, device=DEVICE):
        address = ipaddress.ip_interface(cidr)
        flags = ["nodad"] if address.version == 6 else []
        self.run("ip", "address", "add", address, "dev", device, *flags)
        self.addresses.append(str(address.ip))

    def remove_address(self, cidr, device=DEVICE):
        address = ipaddress.ip_interface(cidr)
        self.run("ip", "address", "delete", address, "dev", device)
        self.addresses.remove(str(address.ip))

    def move_to(self, node):
        """From the node that it is on, as a live migration would."""
        self._ovs.vsctl("del-port", self.port_name)
        # That node cannot name the other's processes, but this one's /proc can.
        inside = Namespace(f"/proc/{self._ovs.node.pid}/ns/net")
        inside.run("ip", "link", "set", self.port_name, "netns", node.pid)
        node.run("sysctl", "-q", f"net.ipv6.conf.{self.port_name}.disable_ipv6=1")
        node.run("ip", "link", "set", self.port_name, "up")
        self._ovs = node.ovs
        self._plug(*self._wiring)

    def destroy(self):
        self._ovs.vsctl("del-port", self.port_name)
        self.run("ip", "link", "delete", DEVICE)
        run("ip", "netns", "delete", self.namespace)

    def _make_veth(self):
        run("ip", "netns", "add", self.namespace)
        self.set_sysctls(_HOST_SYSCTLS)
        run(
            *("ip", "link", "add", self.port_name, "type", "veth"),
            *("peer", "name", DEVICE, "address", self.mac),
            *("netns", self.namespace),
        )
        # Or the bridge's end would take addresses from router advertisements.
        Path(f"/proc/sys/net/ipv6/conf/{self.port_name}/disable_ipv6").write_text("1")
        node = self._ovs and self._ovs.node
        if node:
            run("ip", "link", "set", self.port_name, "netns", node.pid)
            node.run("sysctl", "-q", f"net.ipv6.conf.{self.port_name}.disable_ipv6=1")
        (node.run if node else run)("ip", "link", "set", self.port_name, "up")
        # The userspace datapath forwards frames without finishing their checksums.
        if not machine.IS_GUEST:
            self.run("ethtool", "--offload", DEVICE, "tx", "off")
        self.run("ip", "-batch", "-", stdin=f"link set lo up\nlink set {DEVICE} up\n")

    def _plug(self, bridge, tag, external_ids):
        command = ["add-port", bridge, self.port_name]
        if tag is not None:
            command.append(f"tag={tag}")
        for key, value in external_ids.items():
            setting = f"external_ids:{key}={json.dumps(value)}"
            command += ["--", "set", "Interface", self.port_name, setting]
        self._ovs.vsctl(*command)
