"""`check` and `trace` name what is broken."""

import re

from functional.node import base
from functional.node.base import FLOATING_IP, GATEWAY_IP, A, B
from functional.node.commands_base import STATE, CommandsTestCase
from functional.sandbox import command, probes
from functional.sandbox.processes import run
from functional.sandbox.waiting import wait_until
from l3_route_agent.agent.locks import namespace_lock
from tests import payloads

OURS = "inet l3_route_agent"


class BreakageTest(CommandsTestCase):
    """`check` names each fault, and so does `trace` if it drops packets."""

    def setUp(self):
        super().setUp()
        self.exposed, self.outside = self.vm(A), self.upstream()

    def test_a_working_path_is_told_step_by_step(self):
        self.name_vm(A, "web")
        status, text = self.trace("10.2.0.10", FLOATING_IP)
        self.assertEqual(0, status)
        self.assertRegex(
            text,
            r"router: edge \(\w{8}\)\n"
            "ingress: qr-.*\n"
            f"DNAT: {FLOATING_IP} becomes 10.1.0.10\n"
            "route: 10.1.0.0/24 .*\n"
            r"nexthop: 10.1.0.10 \(port web, ACTIVE\), on-link\n"
            "scope: allowed.*\n"
            f"SNAT: 10.2.0.10 becomes {GATEWAY_IP}\n"
            "egress: qr-.*\n"
            f"neighbour: 10.1.0.10 answers at {self.exposed.mac}\n"
            "reply route: 10.2.0.0/24 .*\n"
            f"reply neighbour: 10.2.0.10 answers at {self.appliance.mac}\n"
            "not looked at: .*\n"
            "verdict: passes$",
        )

    def test_a_dead_nexthop(self):
        self.appliance.remove_address("10.2.0.10/24")
        self.wait_for_record(
            lambda record: record["routes"][0]["state"] == "nexthop down"
        )
        status, text = self.trace("10.1.0.10", "172.16.0.1")
        self.assertEqual(1, status)
        self.assertIn("verdict: dropped: 10.2.0.10 does not answer ARP", text)

    def test_the_router_is_chosen_by_the_addresses_unless_they_fit_several(self):
        twin = payloads.router(payloads.port(3, "10.1.0.1/24"), name="twin")
        self.wait_for_record(bool, self.build(twin)["id"])
        for path in (
            ("192.0.2.1", FLOATING_IP),
            ("10.1.0.10", "10.2.0.10"),
            ("2001:db8:1::10", "2001:db8:2::10"),
            ("edge", "--port", "22", "10.1.0.10", "192.0.2.1"),
        ):
            status, text = self.trace(*path)
            self.assertEqual(0, status, text)
        for path, cause in (
            (("10.1.0.10", "192.0.2.1"), "several routers; name one of"),
            (("192.0.2.1", "192.0.2.2"), "no router on this node"),
        ):
            self.assertOneLineError(command.attempt("trace", *path), 2, cause)

    def test_a_tenants_default_route_does_not_move_the_outside_inside(self):
        self.outside.add_address("192.0.2.1", device="lo")
        self.router["routes"] = [payloads.route("0.0.0.0/0", "10.2.0.10")]
        self.agent.update(self.router)
        self.wait_for_record(lambda r: r["routes"][0]["destination"] == "0.0.0.0/0")
        self.assertIsNone(
            probes.source_seen(
                self.outside, self.exposed, FLOATING_IP, source="192.0.2.1"
            )
        )
        status, text = self.trace("192.0.2.1", FLOATING_IP)
        self.assertNotEqual(0, status)
        self.assertIn("ingress: qg-", text)
        self.assertIn("0.0.0.0/0 sends the reply inside", text)

    def test_the_rules_of_others_are_named(self):
        path = "198.18.0.1", FLOATING_IP, "--port=22"
        STATE.paused.add(self.router_id)
        self.addCleanup(self.agent.update, self.router)
        for rule, status, words in (
            ("-p tcp --dport 23", 0, "passes"),
            ("-m limit --limit 1/s", 2, "may drop it: -t filter -A FORWARD -m limit"),
            ("-d 10.1.0.10 -p tcp --dport 22", 1, "dropped: by the iptables rule"),
            ("-s 10.1.0.10", 1, "the reply: by the iptables rule"),
        ):
            self.namespace.run("iptables", "-I", "FORWARD", *rule.split(), "-j", "DROP")
            found, text = self.trace(*path)
            self.assertEqual(
                (status, True), (found, words in text.splitlines()[-1]), text
            )
            self.namespace.run("iptables", "-D", "FORWARD", "1")
        chain = "chain c { type filter hook forward priority 0; tcp dport 22 drop; }"
        self.namespace.run("nft", "-f", "-", stdin=f"table inet theirs {{\n{chain}\n}}")
        self.assertIn("uncertain: the nftables table inet theirs", self.trace(*path)[1])

    def test_what_it_cannot_tell_is_said(self):
        # Only a look-up: no packet is sent.
        status, text = self.trace("10.1.0.10", "169.254.169.254")
        self.assertEqual(2, status)
        self.assertIn("redirected to the metadata proxy", text)

        self.vm(B, 11)
        self.router["routes"].append(payloads.route("172.16.0.0/16", "10.2.0.11"))
        self.configure("l3_route_agent", ecmp_idle_timer=0)
        self.restart()
        self.agent.update(self.router)
        wait_until(
            lambda: re.search(
                "one of: 10.2.0.10.*; or 10.2.0.11",
                self.trace("10.1.0.10", "172.16.0.1")[1],
            ),
            "both legs",
        )

        STATE.paused.add(self.router_id)
        self.namespace.run(
            "nft", "insert", "rule", *OURS.split(), "guard_scope", "drop"
        )
        self.assertEqual(2, self.trace("10.1.0.10", "10.2.0.10")[0])
        STATE.paused.discard(self.router_id)

    def test_hand_edits(self):
        inner = base.device_of(self.router["_interfaces"][0])
        outer = base.device_of(self.router["gw_port"], "qg-")
        inbound, outbound = ("198.18.0.1", FLOATING_IP), ("10.2.0.10", "192.0.2.1")
        for edit, named, path, verdict in (
            (
                "ip route delete default",
                "route 0.0.0.0/0 via 198.18.0.1 is missing",
                outbound,
                "no usable route",
            ),
            (
                "ip route replace unreachable 172.16.0.0/16",
                "is replaced by",
                ("10.1.0.10", "172.16.0.1"),
                "is closed",
            ),
            (
                "ip route add blackhole 192.0.2.0/24",
                None,
                outbound,
                "192.0.2.0/24 is closed",
            ),
            (
                f"ip address delete {FLOATING_IP}/32 dev {outer}",
                f"{FLOATING_IP}/32 on {outer} is missing",
                inbound,
                "nobody answers ARP",
            ),
            (
                f"ip link set {inner} down",
                f"port {inner} is down",
                ("10.1.0.10", "10.2.0.10"),
                "is down",
            ),
            (
                f"ip address delete 10.1.0.1/24 dev {inner}",
                "10.1.0.1/24",
                ("10.1.0.10", "10.2.0.10"),
                "gateway, is missing",
            ),
            (f"ip link set {outer} mtu 1300", "has the MTU 1300, not 1500", None, None),
            (
                f"ip link set {outer} address 02:00:00:00:00:01",
                "has the MAC 02:",
                None,
                None,
            ),
            (
                "sysctl net.ipv4.ip_forward=0",
                "ip_forward is 0, not 1",
                outbound,
                "forwarding is off",
            ),
            (
                "sysctl net.ipv6.conf.all.forwarding=0",
                "all/forwarding is 0",
                ("2001:db8:1::10", "2001:db8:2::10"),
                "forwarding is off",
            ),
            (
                f"nft flush map {OURS} floating_to_fixed",
                f"floating_to_fixed {FLOATING_IP} is missing",
                inbound,
                "has no NAT",
            ),
            (
                f"nft flush set {OURS} allowed_exits",
                "allowed_exits ipv4",
                ("10.1.0.10", "10.2.0.10"),
                "different address scopes",
            ),
            (f"nft insert rule {OURS} guard_scope drop", "has other rules", None, None),
            (
                f"nft delete table {OURS}",
                "nftables table is missing",
                inbound,
                "has no NAT",
            ),
            ("iptables -t nat -F", "iptables does not hand", inbound, "has no NAT"),
            (
                f"ovs-vsctl set Port {outer} tag=4095",
                f"port {outer} is not wired",
                outbound,
                "see the L2 agent",
            ),
            (
                f"ovs-vsctl del-port {outer}",
                f"port {outer} is",
                inbound,
                f"the port {outer} is",
            ),
        ):
            STATE.paused.add(self.router_id)
            self.agent.services.prober.stop()
            with namespace_lock(f"qrouter-{self.router_id}"):
                self.namespace.run(*edit.split())
            if named:
                status, rows = command.table("check", self.router_id)
                self.assertEqual(1, status, edit)
                self.assertIn(
                    named, "\n".join(f"{r['Object']} {r['Difference']}" for r in rows)
                )
            if path:
                status, text = self.trace(*path)
                self.assertEqual(1, status, text)
                self.assertRegex(text, f"dropped: .*{verdict}")
            self.namespace.run("ip", "route", "flush", "type", "blackhole")
            self.agent.update(self.router)
        STATE.paused.discard(self.router_id)
        self.assertEqual((0, []), command.table("check"))

    def test_what_only_the_agents_memory_can_show(self):
        self.vm(B, 11)
        self.router["routes"] += [
            payloads.route("172.17.0.0/16", f"10.2.0.{host}") for host in (10, 11)
        ]
        self.agent.update(self.router)
        name = self.namespace.namespace

        def is_settled(record):
            memory = record["memory"][name]
            health = [state for _, _, state in memory["health"]]
            return (
                memory["iptables"] and health == ["up"] * 2 and not memory["settling"]
            )

        (group,) = (each for each in self.namespace.ip("nexthop") if "group" in each)
        one = f"group {group['group'][0]['id']} type resilient"
        for edit, named in (
            ("sysctl net.ipv4.fib_multipath_hash_policy=0", "hash_policy is 0, not 1"),
            ("iptables -t mangle -F PREROUTING", "iptables has other rules"),
            (f"ip nexthop replace id {group['id']} {one}", "lacks 10.2.0.1"),
        ):
            self.wait_for_record(is_settled)
            with namespace_lock(name):
                self.namespace.run(*edit.split())
                status, rows = command.table("check", self.router_id)
            (found,) = (f"{row['Object']} {row['Difference']}" for row in rows)
            self.assertEqual((1, True), (status, named in found), found)
            self.agent.services.watcher.revisit(name)
            wait_until(lambda: command.table("check") == (0, []), "the repair")

    def test_a_deleted_namespace(self):
        STATE.paused.add(self.router_id)
        run("ip", "netns", "delete", self.namespace.namespace)
        self.assertEqual("is missing", command.table("check")[1][0]["Difference"])
        STATE.paused.discard(self.router_id)
