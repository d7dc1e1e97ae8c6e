"""Makes the sandbox a host with one NIC, and runs the gateway commands on it."""

import functools
import json
from pathlib import Path

from functional.node import physical
from functional.sandbox import config, fabric, hosts, libc, seal
from functional.sandbox.processes import run

ADDRESSES = {4: "192.0.2.5", 6: "2001:db8:f::5"}
BEYOND = {4: "203.0.113.1", 6: "2001:db8:ff::1"}
UNITS, SIGN_OF_SYSTEMD = Path("/etc/systemd/system"), Path("/run/systemd/system")
_OPTIONS_FILE = seal.STATE / "gateway.ini"
_CONFIGURATION = """
address add 192.0.2.5/24 dev {0}
address add 192.0.2.6/24 dev {0}
address add 2001:db8:f::5/64 dev {0} nodad
route add default via 192.0.2.1 dev {0} metric 50
route add default via 2001:db8:f::1 dev {0}
route add 172.20.0.0/16 via 192.0.2.1 dev {0} src 192.0.2.6 mtu 1400 table 7
route add 172.21.0.0/16 via 172.31.0.1 dev {0} onlink proto static
route add 172.22.0.0/16 nexthop via 192.0.2.1 nexthop via 192.0.2.2 weight 3
route add 2001:db8:77::/48 nexthop via 2001:db8:f::1 dev {0} nexthop via fe80::2 dev {0}
"""


class ThisHost(hosts.Namespace):
    def __init__(self):
        super().__init__("this-host")
        run("ip", "netns", "attach", self.namespace, 1)

    def forget(self):
        run("ip", "netns", "delete", self.namespace)


def connect():
    """The host's gateway, whose `port_name` is the NIC, with no address yet."""
    gateway = fabric.Peer("192.0.2.1/24", "2001:db8:f::1/64")
    for address in BEYOND.values():
        gateway.add_address(address, "lo")
    return gateway


def configure(device):
    """What the distribution does at each boot."""
    run("sysctl", "-q", f"net.ipv6.conf.{device}.disable_ipv6=0")
    run("ip", "link", "set", device, "up")
    run("ip", "-batch", "-", stdin=_CONFIGURATION.format(device))


def configuration(device):
    """The host's addresses, routes and MAC, without the device's name."""
    (link,) = json.loads(run("ip", "-json", "address", "show", "dev", device))
    routes = run("ip", "-o", "route", "show", "table", "all").splitlines()
    return {
        "mac": link["address"],
        "addresses": sorted(
            each["local"] for each in link["addr_info"] if each["scope"] == "global"
        ),
        "routes": sorted(
            route.replace(f"dev {device} ", "")
            for route in routes
            if f"dev {device} " in route
            and "table local" not in route
            and not route.startswith("fe80")
        ),
    }


@functools.cache
def _pretend_systemd():
    """With a folder of units that goes with the sandbox."""
    seal.require()
    libc.mount("tmpfs", str(UNITS), "tmpfs")
    SIGN_OF_SYSTEMD.mkdir(parents=True)


def options_for(uplink):
    """Words to put before a gateway command."""
    _pretend_systemd()
    section = {"gateway_uplinks": f"{physical.BRIDGE}:{uplink}"}
    config.write_ini(_OPTIONS_FILE, {"l3_route_agent": section})
    return f"--config-file={_OPTIONS_FILE}", "gateway"
