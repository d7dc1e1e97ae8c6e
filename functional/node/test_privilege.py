"""The privileged daemon's own guards, called as the agent would call them."""

import re
import struct
from pathlib import Path

from functional.node import base
from functional.sandbox.privsep import privileged_daemon
from functional.sandbox.processes import run
from l3_route_agent.dataplane import entrypoints
from l3_route_agent.model.kernel import Address, Leg, Route, Rule, RuleOptions, Survey
from l3_route_agent.model.policy import VethPair
from l3_route_agent.plan.conntrack import Sweep
from l3_route_agent.plan.nat import TableChange
from l3_route_agent.plan.routes import RouteChange
from tests import payloads

OPTIONS = RuleOptions(True, 2)
# Each entry point that takes a namespace, with the rest of its arguments.
CALLS = {
    entrypoints.observe: (Survey((), (), OPTIONS, True),),
    entrypoints.join_namespaces: (VethPair("rfp-00000000-0", bytes(4)), False),
    entrypoints.change_rules: ([],),
    entrypoints.change_pins: ([],),
    entrypoints.change_neighbours: ([],),
    entrypoints.change_limits: ([],),
    entrypoints.forget_learned: (),
    entrypoints.read_addresses: (),
    entrypoints.read_iptables: (True,),
    entrypoints.broadcast: ([], bytes(6)),
    entrypoints.create_namespace: (),
    entrypoints.delete_namespace: (),
    entrypoints.sysctls_hold: ({},),
    entrypoints.write_sysctls: ({"ipv4/ip_forward": 1},),
    entrypoints.replace_links: ([], [], False),
    entrypoints.configure_links: ([], []),
    entrypoints.change_table: (TableChange(True, [], {}, {}), OPTIONS),
    entrypoints.change_addresses: (True, []),
    entrypoints.change_routes: ([],),
    entrypoints.try_legs: ([],),
    entrypoints.add_nexthops: ([], False, False),
    entrypoints.write_groups: ([],),
    entrypoints.delete_nexthops: ([],),
    entrypoints.sweep_connections: (Sweep(), {}),
    entrypoints.read_counters: (False,),
    entrypoints.announce: ([],),
    entrypoints.repeat_macs: ([],),
}
BRIDGE_CALLS = {
    entrypoints.bridge_incarnation: (),
    entrypoints.replace_flows: ([1], ([], [])),
    entrypoints.renew_flows: ([1], 0),
}


class PrivilegeTest(base.NodeTest):
    def assertAllRefuse(self, namespace):
        for call, arguments in CALLS.items():
            self.assertRaises(ValueError, call, namespace, *arguments)
        wire = (namespace, "qr-00000000-00", 4, 0)
        self.assertRaises(ValueError, entrypoints.send_probes, {wire: []}, None)
        place = {wire[:2]: ([], False, False)}
        self.assertRaises(ValueError, entrypoints.send_health_probes, place, {}, False)
        self.assertRaises(ValueError, entrypoints.read_usage, {namespace: False})
        ports = {(namespace, "ha-00000000-00"): (1, bytes(4), "")}
        self.assertRaises(ValueError, entrypoints.tell_peers, ports, {})
        self.assertRaises(
            ValueError, entrypoints.ask_upstreams, {wire[:2]: bytes(6)}, {}
        )

    def test_the_list_of_calls_is_complete(self):
        exported = {
            f
            for f in vars(entrypoints).values()
            if entrypoints.privileged.is_entrypoint(f)
        }
        without_namespace = {
            entrypoints.check_node,
            entrypoints.changed_namespaces,
            entrypoints.send_probes,
            entrypoints.collect_answers,
            entrypoints.send_health_probes,
            entrypoints.collect_heard,
            entrypoints.read_usage,
            entrypoints.tell_peers,
            entrypoints.hear_peers,
            entrypoints.ask_upstreams,
            entrypoints.hear_upstreams,
            entrypoints.pass_ports,
            entrypoints.read_devices,
            entrypoints.read_local_vlans,
            entrypoints.ready_uplink,
        }
        self.assertEqual(
            exported, CALLS.keys() | BRIDGE_CALLS.keys() | without_namespace
        )

    def test_flows_go_only_to_gateway_bridges_and_take_no_text(self):
        for call, arguments in BRIDGE_CALLS.items():
            for name in ("br-int", "tcp:127.0.0.1", "gw-a/../br-int", "--help", None):
                self.assertRaises(ValueError, call, name, *arguments)
        for name in ("unix:/x", "--help", "a b"):
            self.assertRaises(ValueError, entrypoints.read_local_vlans, name)
            self.assertRaises(ValueError, entrypoints.pass_ports, name, {})
        # The host has addresses on it.
        self.assertRaises(ValueError, entrypoints.ready_uplink, "lo")
        self.assertRaises(ValueError, entrypoints.ready_uplink, "../all")
        text = "1,actions=drop"
        self.assertRaises(ValueError, entrypoints.pass_ports, "br-int", {text: 1})
        for ports, targets in (([text], []), ([1], [(text, bytes(4), bytes(6))])):
            self.assertRaises(
                ValueError, entrypoints.replace_flows, "gw-x", ports, (targets, [])
            )

    def test_foreign_and_malformed_namespaces_are_refused(self):
        router_id = payloads.new_id()
        for name in (
            self.vm(base.A).namespace,
            f"qdhcp-{router_id}",
            f"qrouter-{router_id}\n",
            f"qrouter-{router_id}/..",
            "../../proc/self/ns/net",
            "",
            None,
        ):
            self.assertAllRefuse(name)

    def test_the_hosts_namespace_is_refused_under_a_routers_name(self):
        name = f"qrouter-{payloads.new_id()}"
        run("ip", "netns", "attach", name, 1)
        self.addCleanup(run, "ip", "netns", "delete", name)
        self.assertAllRefuse(name)
        self.assertEqual("", run("nft", "list", "tables"))

    def test_arguments_cannot_reach_other_objects_or_become_syntax(self):
        router = self.build(base.usual_router())
        name = base.namespace_of(router).namespace
        text = '" }; flush ruleset; #'
        port = router["_interfaces"][0]
        device = base.device_of(port, "qr-")
        routers_mac = bytes.fromhex(port["mac_address"].replace(":", ""))

        def add(set_name, key, value=None):
            change = TableChange(False, [], {}, {set_name: {key: value}})
            return entrypoints.change_table, name, change, OPTIONS

        with self.assertWritesNothing(router):
            for call in (
                (entrypoints.write_sysctls, name, {"../kernel/hostname": 1}),
                (entrypoints.configure_links, name, ["br-int"], []),
                (entrypoints.replace_links, name, ["lo"], [], False),
                (
                    entrypoints.change_table,
                    name,
                    TableChange(True, [], {}, {}),
                    (True, text),
                ),
                (entrypoints.delete_nexthops, name, [1]),
                (entrypoints.broadcast, name, ["lo"], bytes(6)),
                (entrypoints.broadcast, name, [device], routers_mac),
                (entrypoints.repeat_macs, name, [Address("lo", b"\x7f\0\0\1", 8)]),
                (
                    entrypoints.change_rules,
                    name,
                    [(True, Rule(1, 1, bytes(4), 0, "lo"))],
                ),
                (
                    entrypoints.join_namespaces,
                    name,
                    VethPair("rfp-00000000-0", bytes(4), "../x"),
                    True,
                ),
                (
                    entrypoints.change_table,
                    name,
                    TableChange(True, [], {}, {}),
                    OPTIONS._replace(vrrp_subnet=(bytes(4), text)),
                ),
                (entrypoints.send_probes, {(name, "lo", 4, 0): []}, None),
                add(text, b"abcd"),
                add("outer_ports", text),
                add("routed_scope", text),
                add("floating_to_fixed", b"abcd", text),
            ):
                self.assertRaises((ValueError, TypeError, struct.error), *call)
            route = Route(b"\xac\x10\0\0", 16, 0, (Leg("lo"),))
            self.assertTrue(entrypoints.change_routes(name, [RouteChange(True, route)]))
            self.assertTrue(
                entrypoints.change_addresses(name, True, [Address("lo", b"abcd", 32)])
            )

    def test_the_daemon_keeps_three_capabilities(self):
        status = Path(f"/proc/{privileged_daemon().pid}/status").read_text()
        effective = int(re.search(r"CapEff:\s*(\w+)", status)[1], 16)
        net_admin, net_raw, sys_admin = 12, 13, 21
        self.assertEqual(1 << net_admin | 1 << net_raw | 1 << sys_admin, effective)
