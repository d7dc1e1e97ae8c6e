"""What lies beyond the node's uplink."""

import ipaddress
import secrets
import socket

from functional.sandbox import hosts
from functional.sandbox.processes import run
from l3_route_agent.dataplane import frames


class Fabric:
    """A switch outside the node. `uplink`, the node's end of the cable, is down."""

    def __init__(self, ovs):
        self._ovs = ovs
        self._switch = "fabric" + secrets.token_hex(3)
        self._hosts, self._far_ends = [], {}
        ovs.add_bridge(self._switch)
        self.uplink = self.add_cable()

    def add_cable(self):
        """Returns the node's end."""
        suffix = secrets.token_hex(3)
        near, far = "nic" + suffix, "far" + suffix
        run("ip", "link", "add", near, "type", "veth", "peer", far)
        self._far_ends[near] = far
        run("sysctl", "-q", f"net.ipv6.conf.{far}.disable_ipv6=1")
        run("ip", "link", "set", far, "up")
        self._ovs.vsctl("add-port", self._switch, far)
        return near

    def cut(self, cable):
        run("ip", "link", "set", self._far_ends[cable], "down")

    def host(self, vlan, *addresses):
        """VLAN 0 is the flat network."""
        host = hosts.Host(self._ovs, self._switch, tag=vlan, addresses=addresses)
        self._hosts.append(host)
        return host

    def destroy(self):
        for host in self._hosts:
            host.destroy()
        self._ovs.vsctl("del-br", self._switch)
        for far in self._far_ends.values():
            run("ip", "link", "delete", far)


class Peer(hosts.Host):
    """A machine on a cable of its own, whose end on the node is `port_name`."""

    def __init__(self, *addresses):
        super().__init__(None, None, name="peer", addresses=addresses)

    def destroy(self):
        run("ip", "link", "delete", self.port_name)
        run("ip", "netns", "delete", self.namespace)

    def _plug(self, *_):
        run("ethtool", "--offload", self.port_name, "tx", "off")


def ask(host, *addresses):
    """Broadcasts one ARP request, or multicasts one solicitation, for each."""
    mac = bytes.fromhex(host.mac.replace(":", ""))
    with host.socket(socket.AF_PACKET, socket.SOCK_RAW) as sender:
        sender.bind((hosts.DEVICE, 0))
        for target in map(ipaddress.ip_address, addresses):
            source = ipaddress.ip_address(host.address(target.version))
            sender.send(frames.probe(mac, source.packed, target.packed, b""))


def requests_for(capture, address, asker):
    """How many of that host's requests a Capture has heard. The agent asks too."""
    target = ipaddress.ip_address(address)
    if target.version == 4:
        asked = capture.packets(
            protocol="arp", destination=address, source_mac=asker.mac
        )
        return sum(packet.payload[7] == 1 for packet in asked)
    return sum(
        packet.payload[0] == 135 and packet.payload[8:24] == target.packed
        for packet in capture.packets(protocol="icmpv6", source_mac=asker.mac)
    )
