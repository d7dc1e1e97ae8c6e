from pathlib import Path

from functional.node import agent, base, kernel_state
from functional.node.base import FLOATING_IP, GATEWAY_IP, OUTSIDE, A, B
from functional.node.privileged_calls import PrivilegedCalls
from functional.sandbox import seal
from functional.sandbox.capture import Capture
from functional.sandbox.processes import run
from functional.sandbox.waiting import wait_until
from tests import payloads


class InternalPortsTest(base.NodeTest):
    def test_a_new_router_forwards_in_both_families(self):
        self.build(base.usual_router())
        a, b, outside = self.vm(A), self.vm(B), self.upstream()
        self.assertReaches(a, b, as_source=a.address())
        self.assertReaches(a, outside, as_source=FLOATING_IP)
        self.assertReaches(b, outside, as_source=GATEWAY_IP)
        self.assertReaches(a, outside, version=6, as_source=a.address(6))

    def test_all_ports_are_plugged_in_one_transaction_on_the_dead_vlan(self):
        router = base.usual_router()
        before = int(self.ovs.vsctl("get", "Open_vSwitch", ".", "next_cfg"))
        self.agent.update(router, wire=False)
        after = int(self.ovs.vsctl("get", "Open_vSwitch", ".", "next_cfg"))
        self.assertEqual(1, after - before)
        ports = self.ovs.ports(agent.BRIDGE)
        self.assertEqual(3, len(ports))
        for name in ports:
            columns = self.ovs.vsctl("get", "Port", name, "tag", "vlan_mode", "trunks")
            self.assertEqual(["4095", "trunk", "[4095]"], columns.split())

    def test_mac_mtu_and_admin_state_follow_the_port(self):
        router = self.build(base.usual_router())
        a, b = self.vm(A), self.vm(B)
        self.assertReaches(a, b)
        namespace, port = base.namespace_of(router), router["_interfaces"][0]
        (before,) = namespace.ip("link", "show", base.device_of(port))

        port.update(mac_address="fa:16:3e:aa:bb:cc", mtu=1400)
        self.agent.update(router)
        (after,) = namespace.ip("link", "show", base.device_of(port))
        self.assertEqual(
            (before["ifindex"], "fa:16:3e:aa:bb:cc", 1400),
            (after["ifindex"], after["address"], after["mtu"]),
        )
        # Sooner than the VM's neighbour entries would expire.
        self.assertReaches(a, b, timeout=5)
        self.assertReaches(a, b, version=6, timeout=5)

        port["admin_state_up"] = False
        self.agent.update(router)
        self.assertNotIn(base.device_of(port), namespace.run("ip", "link"))
        self.assertStatus(router["_floatingips"][0], "DOWN")

    def test_deletion_leaves_nothing(self):
        router = self.build(base.usual_router())
        self.assertStatus(router["_floatingips"][0], "ACTIVE")
        self.agent.remove(router["id"])
        self.assertFalse(base.namespace_of(router).exists())
        self.assertEqual([], self.ovs.ports(agent.BRIDGE))
        self.assertNotRegex(run("ip", "link"), r"\b(qr-|qg-|tap)")
        files = seal.STATE.rglob(f"*{router['id']}*")
        self.assertEqual({"history"}, {each.parent.name for each in files})
        self.assertStatus(router["_floatingips"][0], "DOWN")


class VethPortsTest(InternalPortsTest):
    def setUp(self):
        super().setUp()
        self.configure(ovs_use_veth=True)

    def test_both_ends_have_the_mtu(self):
        port = payloads.port(A, "10.1.0.1/24", mtu=1400)
        router = self.build(payloads.router(port))
        self.assertIn(
            "mtu 1400", run("ip", "link", "show", base.device_of(port, "tap"))
        )
        inner = base.namespace_of(router).run(
            "ip", "link", "show", base.device_of(port)
        )
        self.assertIn("mtu 1400", inner)

    def test_a_working_port_keeps_its_form_when_the_option_changes(self):
        router = self.build(base.usual_router())
        self.configure(ovs_use_veth=False)
        with self.assertWritesNothing(router):
            self.restart()


class RouterTest(base.NodeTest):
    def test_addresses_are_announced_and_active_only_once_the_port_is_wired(self):
        outside = self.upstream()
        capture = Capture(outside)
        self.addCleanup(capture.close)
        router = base.usual_router()
        (floating_ip,) = router["_floatingips"]
        self.server.statuses[floating_ip["id"]] = "ACTIVE"
        self.agent.update(router, wire=False)
        self.assertStatus(floating_ip, "DOWN")

        self.agent.wire(router)
        self.assertStatus(floating_ip, "ACTIVE")
        for address in (FLOATING_IP, GATEWAY_IP):
            wait_until(
                lambda a=address: capture.packets(
                    protocol="arp", source=a, destination=a
                ),
                f"a gratuitous ARP for {address}",
            )
        wait_until(
            lambda: capture.packets(source="2001:db8:100::2", destination="ff02::1"),
            "an unsolicited neighbour advertisement",
        )

    def test_ipv6_gateway_option_gives_the_default_route(self):
        self.configure(ipv6_gateway="fe80::1")
        self.settings["ipv6_gateway"] = b"\xfe\x80" + bytes(13) + b"\x01"
        gateway = payloads.port(OUTSIDE, f"{GATEWAY_IP}/24")
        router = self.build(payloads.router(gateway=gateway))
        (default,) = base.namespace_of(router).ip("-6", "route", "show", "default")
        self.assertEqual("fe80::1", default["gateway"])

    def test_mark_options_are_used(self):
        self.configure(metadata_access_mark="0x5", external_ingress_mark="0x6")
        self.settings["ingress_mark"] = 6
        router = self.build(base.usual_router())
        rules = "\n".join(kernel_state.iptables_rules(base.namespace_of(router)))
        self.assertRegex(rules, r"-d 169.254.169.254/32 -i qr-\+ .* 0x5/0xffff")
        vm, outside = self.vm(A), self.upstream()
        self.assertReaches(outside, vm, at=FLOATING_IP, as_source=outside.address())

    def test_ecmp_spreads_flows_between_one_pair_of_hosts(self):
        nexthops = {"10.1.0.10", "10.1.0.11"}
        routes = [payloads.route("172.16.0.0/16", each) for each in nexthops]
        namespace = base.namespace_of(self.build(base.usual_router(routes=routes)))
        query = "route get 172.16.0.1 ipproto udp sport {} dport 53\n"
        answers = namespace.run(
            "ip", "-batch", "-", stdin="".join(map(query.format, range(1000, 1064)))
        )
        self.assertEqual(nexthops, {n for n in nexthops if f"via {n} " in answers})

    def test_an_option_chooses_the_kinds_of_router(self):
        kinds = {
            "legacy": {},
            "ha": {"ha": True},
            "dvr": {"distributed": True},
            "dvr_ha": {"distributed": True, "ha": True},
        }
        for chosen in kinds:
            self.configure("l3_route_agent", router_kinds=[chosen])
            self.restart()
            for kind, fields in kinds.items():
                payload = payloads.router(**fields)
                router = self.agent._create_router(payload["id"], payload)
                is_stock = type(router).__module__.startswith("neutron.")
                self.assertEqual(kind != chosen, is_stock, (chosen, kind))

    def test_an_update_that_changes_nothing_writes_nothing(self):
        router = self.build(
            base.usual_router(routes=payloads.many_routes(9, "10.1.0.9"))
        )
        with self.assertWritesNothing(router):
            router["routes"].reverse()
            self.agent.update(router, wire=False)

    def test_calls_and_processes_do_not_grow_with_the_update(self):
        router = self.build(
            payloads.router(
                payloads.port(A, "10.1.0.1/16"),
                gateway=payloads.port(OUTSIDE, "198.18.0.2/16"),
            )
        )
        router["routes"] = payloads.many_routes(5000, "10.1.0.9")
        router["_floatingips"] = payloads.many_floating_ips(
            1000, "198.18.1.0", "10.1.1.0"
        )
        first_pid = _last_pid()
        with PrivilegedCalls() as calls:
            self.agent.update(router, wire=False)
        self.assertLess(_last_pid() - first_pid, 20)
        self.assertEqual(
            [
                "observe",
                "change_table",
                "change_routes",
                "sweep_connections",
                "change_addresses",
            ],
            calls.names,
        )
        namespace = base.namespace_of(router)
        self.assertEqual(5000, len(namespace.ip("route", "show", "via", "10.1.0.9")))
        self.assertEqual(1000, namespace.run("ip", "-4", "address").count("/32"))


def _last_pid():
    """The sandbox has its own PID namespace, so this counts only what we start."""
    return int(Path("/proc/sys/kernel/ns_last_pid").read_text())
