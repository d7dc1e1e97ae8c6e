"""Going in and coming out, under traffic."""

import contextlib

import testtools

from functional.node import agent, base, kernel_state
from functional.node.base import FLOATING_IP, GATEWAY_IP, A, B
from functional.sandbox import command
from functional.sandbox.iptables import LegacyBackend
from functional.sandbox.probes import TcpSession
from functional.sandbox.processes import CommandFailed
from functional.sandbox.stream import Stream
from tests import payloads, random_routers


class TakeoverTest(base.NodeTest):
    extensions = agent.STOCK

    @contextlib.contextmanager
    def assertLossless(self, *paths):
        """Each path is (client, server, address); it carries a stream and a session."""
        with contextlib.ExitStack() as running:
            for client, server, address in paths:
                self.assertReaches(client, server, at=address)
            sessions = [running.enter_context(TcpSession(*path)) for path in paths]
            streams = [running.enter_context(Stream(*path)) for path in paths]
            for stream in streams:
                stream.wait_for_echoes()
            yield
            for stream in streams:
                stream.wait_for_echoes()
            self.assertEqual([True] * len(paths), [each.alive() for each in sessions])
        self.assertEqual([[]] * len(paths), [stream.lost for stream in streams])
        self.assertEqual([1] * len(paths), [len(stream.sources) for stream in streams])

    def test_in_and_out_lose_nothing_and_leave_nothing(self):
        router = self.build(base.usual_router())
        namespace = base.namespace_of(router)
        a, b, outside = self.vm(A), self.vm(B), self.upstream()
        stock_rules = sorted(kernel_state.iptables_rules(namespace))
        with self.assertLossless(
            (outside, a, FLOATING_IP),
            (b, outside, outside.address()),
            (b, a, FLOATING_IP),
            (a, b, b.address()),
            (a, outside, outside.address(6)),
        ):
            self.restart(agent.OURS)
            rules = "\n".join(kernel_state.iptables_rules(namespace))
            self.assertNotRegex(rules, "-j (SNAT|DNAT|DROP|CONNMARK)")
            self.assertReaches(a, outside, as_source=FLOATING_IP)
            with testtools.ExpectedException(CommandFailed, "(?s).*still goes through"):
                command.run("release")
            self.assertTrue(kernel_state.has_our_table(namespace))

            with self.assertWritesNothing(router):
                self.restart(agent.OURS)
            self.restart(agent.STOCK)
            self.assertIn("removed the nftables table", command.run("release"))
        self.assertFalse(kernel_state.has_our_table(namespace))
        self.assertEqual(stock_rules, sorted(kernel_state.iptables_rules(namespace)))
        self.assertIn("nothing of ours", command.run("release", router["id"]))

    def test_address_scopes_hold_throughout(self):
        router = base.usual_router()
        for port in (router["_interfaces"][1], router["gw_port"]):
            port["address_scopes"]["4"] = random_routers.SCOPE
        self.build(router)
        a, plain, b, outside = self.vm(A), self.vm(A, 11), self.vm(B), self.upstream()
        # A host of its own, so that its flood fills no queue that the others use.
        intruder = self.vm(A, 12)
        with self.assertLossless(
            (outside, a, FLOATING_IP),
            (plain, outside, outside.address()),
            (b, outside, outside.address()),
        ):
            with Stream(intruder, b, b.address(), interval=0.001) as forbidden:
                self.restart(agent.OURS)
                self.restart(agent.OURS)
            self.assertEqual([], forbidden.arrivals)
            with self.assertLossless((plain, outside, outside.address())):
                self.restart(agent.STOCK)
        self.assertNothingArrives(plain, b)

    def test_stocks_marks_drop_nothing_though_it_numbered_scopes_otherwise(self):
        self.restart(agent.OURS)
        router = self.build(base.usual_router())
        a, b, outside = self.vm(A), self.vm(B), self.upstream()
        # What stock's mangle table does until the commit after the filter table's.
        manager = self.agent.router_info[router["id"]].iptables_manager
        rule = "-j MARK --set-xmark 0x4070000/0xffff0000"
        manager.ipv4["mangle"].add_rule("PREROUTING", rule, top=True)
        manager.apply()
        self.assertReaches(a, b, as_source=a.address())
        self.assertReaches(outside, a, at=FLOATING_IP, as_source=outside.address())

    def test_a_live_ecmp_route_keeps_its_order_and_hash_policy(self):
        nexthops = ("10.1.0.12", "10.1.0.10", "10.1.0.11")
        routes = [payloads.route("172.16.0.0/16", nexthop) for nexthop in nexthops]
        namespace = base.namespace_of(self.build(base.usual_router(routes=routes)))
        before = kernel_state.routes(namespace)
        self.restart(agent.OURS)
        self.assertEqual(before, kernel_state.routes(namespace))
        self.assertEqual("0", namespace.sysctl("net/ipv4/fib_multipath_hash_policy"))

    def test_a_connected_route_that_stock_replaced_comes_back(self):
        routes = [payloads.route("10.2.0.0/24", "10.1.0.99")]
        self.build(base.usual_router(routes=routes))
        self.restart(agent.OURS)
        self.assertReaches(self.vm(A), self.vm(B))

    def test_a_forgotten_table_delivers_nothing_to_the_old_vm(self):
        self.restart(agent.OURS)
        router = self.build(base.usual_router())
        old, new, outside = self.vm(A), self.vm(B), self.upstream()
        self.restart(agent.STOCK)
        router["_floatingips"][0]["fixed_ip_address"] = new.address()
        self.agent.update(router)
        self.assertReaches(outside, new, at=FLOATING_IP)
        self.assertReaches(old, outside, as_source=GATEWAY_IP)

        # Now no rule of stock's claims the address, and only the mark protects.
        router["_floatingips"] = []
        self.agent.update(router)
        mac = router["gw_port"]["mac_address"]
        outside.run(
            "ip", "neighbour", "replace", FLOATING_IP, "lladdr", mac, "dev", "eth0"
        )
        self.assertTrue(kernel_state.has_our_table(base.namespace_of(router)))
        self.assertNothingArrives(outside, old, at=FLOATING_IP, timeout=0)

    def test_release_removes_routes_that_stock_cannot(self):
        self.restart(agent.OURS)
        routes = [payloads.route("172.16.0.0/16", "10.2.0.10")]
        router = self.build(base.usual_router(routes=routes))
        router["_interfaces"][1]["admin_state_up"] = False
        self.agent.update(router)
        self.restart(agent.STOCK)
        self.assertIn("routes removed: 1", command.run("release"))
        self.assertNotIn("172.16", base.namespace_of(router).run("ip", "route"))

    def test_options_choose_the_routers(self):
        routers = [self.build(payloads.router()) for _ in range(3)]
        first, second, _ = (router["id"] for router in routers)
        self.configure(
            "l3_route_agent",
            include_routers=[first.upper(), second],
            exclude_routers=[second],
        )
        self.restart(agent.OURS)
        taken = [kernel_state.has_our_table(base.namespace_of(r)) for r in routers]
        self.assertEqual([True, False, False], taken)


class NeighbourRulesTest(base.NodeTest):
    def setUp(self):
        super().setUp()
        self.router = self.build(base.usual_router())
        self.manager = self.agent.router_info[self.router["id"]].iptables_manager
        self.a, self.b, self.outside = self.vm(A), self.vm(B), self.upstream()

    def test_an_accept_in_the_nat_table_exempts_traffic_from_snat(self):
        self.outside.add_address("198.18.0.9/24")
        rule = "-d 198.18.0.9/32 -j ACCEPT"
        self.manager.ipv4["nat"].add_rule("POSTROUTING", rule, top=True)
        self.manager.apply()
        for vm, translated in ((self.a, FLOATING_IP), (self.b, GATEWAY_IP)):
            self.assertReaches(
                vm, self.outside, at="198.18.0.9", as_source=vm.address()
            )
            self.assertReaches(vm, self.outside, as_source=translated)

    def test_anothers_nat_rule_wins_and_returns_after_a_flush(self):
        rule = f"-d {FLOATING_IP}/32 -p udp -j DNAT --to-destination {self.b.address()}"
        self.manager.ipv4["nat"].add_rule("PREROUTING", rule)
        self.manager.apply()
        base.namespace_of(self.router).run("iptables", "-t", "nat", "-F")
        self.assertReaches(self.outside, self.b, at=FLOATING_IP, protocols=["udp"])
        self.assertReaches(self.outside, self.a, at=FLOATING_IP, protocols=["tcp"])


class LegacyNeighbourRulesTest(NeighbourRulesTest):
    def setUp(self):
        self.useFixture(LegacyBackend())
        super().setUp()


class LegacyTakeoverTest(TakeoverTest):
    def setUp(self):
        self.useFixture(LegacyBackend())
        super().setUp()
