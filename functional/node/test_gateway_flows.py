"""Which routers hear a request from the uplink."""

import ipaddress
import itertools
import re
import socket

from functional.node import base, gateway_base, physical
from functional.node.gateway_base import BLUE, FLAT, RED, VLANS
from functional.node.ha_base import stop_keepalived
from functional.sandbox import command, fabric, hosts
from functional.sandbox.capture import Capture
from functional.sandbox.processes import run
from functional.sandbox.waiting import wait_until
from l3_route_agent.dataplane import frames
from l3_route_agent.plan.flows import COOKIE
from tests import payloads

ELSEWHERE = "198.18.0.99", "2001:db8:100::99"
OUR_FLOWS = f"cookie={COOKIE:#x}/-1"
_markers = itertools.count(1)


def announce(host, address):
    mac = bytes.fromhex(host.mac.replace(":", ""))
    with host.socket(socket.AF_PACKET, socket.SOCK_RAW) as sender:
        sender.bind((hosts.DEVICE, 0))
        for frame in frames.announcement(mac, ipaddress.ip_address(address).packed):
            sender.send(frame)


def gateway_device(router):
    return base.device_of(router["gw_port"], "qg-")


class GatewayFlowsTest(gateway_base.GatewayTest):
    def hearers(self, send, outside, address, routers):
        """An announcement follows, which all must hear: then nothing is on its way."""
        captures = [Capture(base.namespace_of(r), gateway_device(r)) for r in routers]
        marker = str(ipaddress.ip_address("198.19.0.0") + next(_markers))
        try:
            send(outside, address)

            def marked():
                announce(outside, marker)
                return all(each.packets(source=marker) for each in captures)

            wait_until(marked, "every router to hear a gratuitous ARP")
            heard = [fabric.requests_for(each, address, outside) for each in captures]
            return [
                router for router, count in zip(routers, heard, strict=True) if count
            ]
        finally:
            for capture in captures:
                capture.close()

    def assertHeardBy(self, expected, outside, address, routers, send=fabric.ask):
        wait_until(
            lambda: self.hearers(send, outside, address, routers) == expected,
            f"{len(expected)} of {len(routers)} routers to hear of {address}",
        )

    def two_routers(self, network=RED, **options):
        self.keep_bridge(**options)
        floating_ip = payloads.floating_ip("198.18.0.50", "10.1.0.10")
        routers = [
            self.router_on(network, 2, floating_ips=[floating_ip]),
            self.router_on(network, 3),
        ]
        outside = self.outside(network)
        self.assertHeardBy(routers[:1], outside, "198.18.0.50", routers)
        return outside, routers

    def finish_first_sync(self):
        self.server.get_router_ids(None)
        wait_until(lambda: self.agent.services.readiness.ready, "the first sync")

    def test_a_request_reaches_only_the_owner_and_follows_a_move(self):
        outside, routers = self.two_routers(FLAT)
        first, second = routers
        (link_local,) = base.namespace_of(second).ip(
            "-6", "address", "show", gateway_device(second), "scope", "link"
        )
        (own,) = (each["local"] for each in link_local["addr_info"] if each)
        for address in ("198.18.0.3", "2001:db8:100::3", own):
            self.assertHeardBy([second], outside, address, routers)
        for address in ELSEWHERE:
            self.assertHeardBy(routers, outside, address, routers)
        self.assertHeardBy(routers, outside, "198.18.0.50", routers, send=announce)

        second["_floatingips"] = first["_floatingips"]
        self.build(second)
        self.assertHeardBy(routers, outside, "198.18.0.50", routers)
        self.build(first | {"_floatingips": []})
        self.assertHeardBy([second], outside, "198.18.0.50", routers)

    def test_a_second_gateway_is_steered_to_on_its_own_network(self):
        self.keep_bridge()
        other = payloads.port(BLUE, "198.18.0.4/24")
        first_gateway = payloads.port(RED, "198.19.0.2/24")
        several = self.build(
            payloads.router(gateway=first_gateway, other_gw_ports=[other])
        )
        for port in (first_gateway, other):
            physical.label(self.ovs, port, VLANS)
        # As `hearers` listens on a router's first gateway.
        routers = [several | {"gw_port": other}, self.router_on(BLUE, 3)]
        outside = self.outside(BLUE)
        self.assertHeardBy(routers[:1], outside, "198.18.0.4", routers)
        self.assertHeardBy(routers[1:], outside, "198.18.0.3", routers)

    def test_an_ha_router_is_steered_to_only_while_it_is_active(self):
        outside, routers = self.two_routers()
        first, second = routers
        addresses = "198.18.0.2", "198.18.0.50", "2001:db8:100::2"

        def assert_heard_by(expected):
            # Or a bridge with no flows would pass for one that steers nothing.
            self.assertHeardBy([second], outside, "198.18.0.3", routers)
            for address in addresses:
                self.assertHeardBy(expected, outside, address, routers)

        self.agent.remove(first["id"])
        ha = self.build(payloads.with_vrrp(first, "DOWN"))
        physical.label(self.ovs, ha["gw_port"], VLANS)
        assert_heard_by(routers)
        ha["_ha_interface"]["status"] = "ACTIVE"
        self.build(ha)
        assert_heard_by([first])
        stop_keepalived(first)
        assert_heard_by(routers)

    def test_the_same_address_on_two_vlans_stays_apart(self):
        self.keep_bridge()
        for network in (RED, BLUE, FLAT):
            self.router_on(network, 2)
            self.router_on(network, 3)
        everyone = list(self.server.routers.values())
        for position, network in enumerate((RED, BLUE, FLAT)):
            routers = everyone[2 * position : 2 * position + 2]
            outside = self.outside(network)
            for address in ("198.18.0.2", "2001:db8:100::2"):
                self.assertHeardBy(routers[:1], outside, address, routers)
                self.assertReaches(outside, base.namespace_of(routers[0]), at=address)

    def test_requests_for_other_nodes_can_be_kept_out(self):
        outside, routers = self.two_routers(gateway_filter_requests=True)
        self.assertEqual(
            routers, self.hearers(fabric.ask, outside, ELSEWHERE[0], routers)
        )
        self.finish_first_sync()
        for address in ELSEWHERE:
            self.assertHeardBy([], outside, address, routers)
        self.assertHeardBy(routers, outside, ELSEWHERE[0], routers, send=announce)
        for address in ("198.18.0.3", "2001:db8:100::3"):
            self.assertReaches(outside, base.namespace_of(routers[1]), at=address)

        # A VLAN with no gateway on it may be a tenant's.
        self.assertReaches(self.outside(BLUE), self.host(BLUE, "198.18.0.77/24"))

        routers[0]["enable_ndp_proxy"] = True
        self.build(routers[0])
        self.assertHeardBy(routers, outside, ELSEWHERE[1], routers)
        self.assertHeardBy([], outside, ELSEWHERE[0], routers)

    def test_a_router_on_the_stock_classes_is_never_filtered_out(self):
        stock_id = payloads.new_id()
        outside, routers = self.two_routers(
            gateway_filter_requests=True, exclude_routers=[stock_id]
        )
        self.finish_first_sync()
        self.assertHeardBy([], outside, ELSEWHERE[0], routers)
        stock = self.router_on(RED, 4, id=stock_id)
        self.assertHeardBy(routers, outside, ELSEWHERE[0], routers)
        self.assertReaches(outside, base.namespace_of(stock), at="198.18.0.4")

    def test_lost_flows_come_back_and_foreign_ones_stay(self):
        def ours():
            return set(physical.flows(OUR_FLOWS).splitlines())

        outside, routers = self.two_routers()
        self.assertHeardBy(routers[1:], outside, "198.18.0.3", routers)
        before = ours()
        foreign = "cookie=0x5,table=7,actions=drop"
        run("ovs-ofctl", "add-flow", physical.GATEWAY_BRIDGE, foreign)
        run("ovs-ofctl", "del-flows", physical.GATEWAY_BRIDGE, f"table=2,{OUR_FLOWS}")
        # Packets alone would not tell: the datapath's cache outlives a flow.
        wait_until(lambda: ours() == before, "the deleted flows")
        self.assertHeardBy(routers[:1], outside, "198.18.0.50", routers)
        self.assertIn("cookie=0x5", physical.flows("table=7"))
        self.assertEqual(
            "", run(*f"ovs-ofctl --no-stats dump-flows br-ex {OUR_FLOWS}".split())
        )

        self.ovs.vswitchd.restart()
        wait_until(lambda: ours() == before, "our flows, before the L2 agent's")
        physical.connect(self.ovs, VLANS)
        self.assertReaches(outside, base.namespace_of(routers[1]), at="198.18.0.3")

    def test_an_idle_agent_only_renews_the_entry_flow(self):
        self.two_routers()

        def ages(table):
            listing = run("ovs-ofctl", "dump-flows", physical.GATEWAY_BRIDGE, table)
            return [float(age) for age in re.findall(r"duration=([\d.]+)", listing)]

        version = self.ovs.vsctl("get", "Open_vSwitch", ".", "next_cfg")
        wait_until(
            lambda: min(ages("table=2")) > 9, "flows older than the entry flow's life"
        )
        self.assertIn("hard_timeout", physical.flows("table=0"))
        self.assertEqual(
            version, self.ovs.vsctl("get", "Open_vSwitch", ".", "next_cfg")
        )

    def test_flows_left_by_a_hand_back_stop_acting(self):
        outside, routers = self.two_routers(gateway_filter_requests=True)
        self.finish_first_sync()
        self.assertHeardBy([], outside, ELSEWHERE[0], routers)
        self.restart(extensions=())
        before = self.ovs.vsctl("show")
        command.run("release")
        self.assertEqual(before, self.ovs.vsctl("show"))

        for address in ("198.18.0.50", ELSEWHERE[0]):
            self.assertHeardBy(routers, outside, address, routers)
        self.assertIn("198.18.0.50", physical.flows())
        run("ovs-ofctl", "del-flows", physical.GATEWAY_BRIDGE, OUR_FLOWS)
        self.assertReaches(outside, base.namespace_of(routers[1]), at="198.18.0.3")
