"""A router with two providers, each of which serves the same far addresses."""

import collections
import json

from functional.node import agent, base, objects
from functional.node.base import FLOATING_IP, GATEWAY_IP, OUTSIDE, A, B
from functional.node.ha_base import stop_keepalived
from functional.sandbox import command, probes
from functional.sandbox.capture import Capture
from functional.sandbox.crashes import kill, revive
from functional.sandbox.flows import Flows
from functional.sandbox.waiting import wait_until
from l3_route_agent.model import gateway_api
from tests import payloads
from tests.random_routers import SCOPE

SECOND = OUTSIDE + 1
SECOND_IP, SECOND_FLOATING, FORWARDED = (f"198.19.0.{n}" for n in (2, 50, 70))
FAR, FAR_V6, PARTNER = "203.0.113.1", "2001:db8:ffff::1", "192.0.2.1"


def on_second(floating_ip):
    return floating_ip | {"floating_network_id": payloads.network_id(SECOND)}


class GatewaysTest(base.NodeTest):
    extensions = (*agent.OURS, "port_forwarding")
    with_route_plugin = True

    def setUp(self):
        super().setUp()
        self.configure("l3_route_agent", nexthop_rejoin_after=2)
        self.restart(self.extensions)
        self.first = self.upstream()
        self.second = self.host(
            SECOND,
            *("198.19.0.1/24", "2001:db8:101::1/64"),
            gateways=[SECOND_IP, "2001:db8:101::2"],
        )
        for host in (self.first, self.second):
            for address in (FAR, FAR_V6, PARTNER):
                host.add_address(address, "lo")
        self.on_first, self.on_second, self.plain = (
            self.vm(A),
            self.vm(A, 11),
            self.vm(B),
        )
        self.gateway = payloads.port(SECOND, f"{SECOND_IP}/24", "2001:db8:101::2/64")
        self.router = base.usual_router(other_gw_ports=[self.gateway])
        self.floating_ip = on_second(payloads.floating_ip(SECOND_FLOATING, "10.1.0.11"))
        self.router[gateway_api.WITHHELD_KEY] = {
            "_floatingips": [self.floating_ip],
            "_pf_floatingips": [],
        }
        self.namespace = base.namespace_of(self.router)

    def flows(self, client, at=FAR, count=8):
        flows = Flows(client, [self.first, self.second], at, count)
        self.addCleanup(flows.close)
        return flows

    def assertOn(self, flows, *hosts):
        return wait_until(
            lambda: set(owners := flows.survey(0.3)) == set(hosts) and owners,
            lambda: f"flows on {hosts}, not {set(flows.survey())}",
        )

    def assertStates(self, *states):
        def found():
            rows = command.table("routes", self.router["id"])[1] or ()
            defaults = (r for r in rows if r["Destination"] in ("0.0.0.0/0", "::/0"))
            return [r["State"] for r in defaults if "heard from" not in r["Reason"]]

        wait_until(
            lambda: found() == [*states, *states], lambda: f"{states}: {found()}"
        )

    def assertEachKeepsToItsGateway(self):
        self.assertReaches(self.plain, self.first, at=FAR, as_source=GATEWAY_IP)
        self.assertReaches(self.plain, self.first, at=FAR_V6)
        for vm, provider, floating in (
            (self.on_first, self.first, FLOATING_IP),
            (self.on_second, self.second, SECOND_FLOATING),
        ):
            self.assertReaches(vm, provider, at=FAR, as_source=floating)
            self.assertReaches(provider, vm, at=floating, source=FAR)
        self.assertReaches(self.second, self.plain, version=6, source=FAR_V6)
        self.assertStatus(self.floating_ip, "ACTIVE")

    def assertOnlyOwnSources(self, capture, own):
        sent = (p for kind in ("udp", "tcp") for p in capture.packets(protocol=kind))
        self.assertEqual(set(), {p.source for p in sent if "." in p.source} - own)

    def trace(self, source, destination):
        status, steps = command.table("trace", self.router["id"], source, destination)
        return status, {each["Step"]: each["Result"] for each in steps}


class BackupTest(GatewaysTest):
    def test_each_address_keeps_to_its_gateway_and_a_dead_one_is_left(self):
        self.router["routes"] = [payloads.route(f"{PARTNER}/32", self.second.address())]
        self.build(self.router)
        self.namespace.set_sysctls({"net/ipv4/conf/all/rp_filter": 1})
        self.build(self.router)
        captures = [self.enterContext(Capture(h)) for h in (self.first, self.second)]
        self.assertStates("active", "standby")
        self.assertEachKeepsToItsGateway()
        self.assertReaches(self.on_first, self.second, at=PARTNER, as_source=SECOND_IP)
        self.assertReaches(self.first, self.on_first, at=FLOATING_IP, source=PARTNER)
        self.assertReaches(self.plain, self.on_second, at=SECOND_FLOATING)
        self.second.run("ping", "-c1", "-w5", "-I", FAR, SECOND_IP)
        self.assertNothingArrives(self.second, self.first, timeout=0)

        moving = [self.flows(self.plain), self.flows(self.on_first)]
        moving.append(self.flows(self.plain, FAR_V6))
        for each in moving:
            self.assertOn(each, self.first)
        staying = self.enterContext(probes.TcpSession(self.on_second, self.second, FAR))
        command.run("pause", self.router["id"])
        kill(self.first)
        for each in moving:
            self.assertOn(each, self.second)
        command.run("resume", self.router["id"])
        self.assertStates("nexthop down", "active")
        for vm in (self.plain, self.on_first):
            self.assertReaches(vm, self.second, at=FAR, as_source=SECOND_IP)
        later = self.enterContext(probes.TcpSession(self.plain, self.second, FAR))

        revive(self.first)
        self.assertStates("active", "standby")
        with self.assertWritesNothing(self.router):
            self.restart(self.extensions)
            self.assertStates("active", "standby")
        self.assertEachKeepsToItsGateway()
        self.assertEqual({self.second}, {host for f in moving for host in f.survey()})
        self.assertEqual((True, True), (staying.alive(), later.alive()))
        self.assertOnlyOwnSources(captures[0], {GATEWAY_IP, FLOATING_IP})
        self.assertOnlyOwnSources(captures[1], {SECOND_IP, SECOND_FLOATING})

    def test_forwards_commands_repair_and_the_loss_of_the_first_gateway(self):
        forward = objects.forward(self.router, FORWARDED, 7000, self.plain.address())
        self.server.objects.store(forward)
        fetch = self.server.objects.of_router

        def on_its_network(router_id):
            found = fetch(router_id)
            return found | {
                "_pf_floatingips": list(map(on_second, found["_pf_floatingips"]))
            }

        self.server.objects.of_router = on_its_network
        self.build(self.router)
        self.assertStates("active", "standby")
        self.second.run("ip", "route", "add", FORWARDED, "dev", "eth0", "src", FAR)
        wait_until(
            lambda: (
                probes.forwarded_source(
                    self.second, self.plain, (FORWARDED, 7000), 7000
                )
                == FAR
            ),
            "the forward to work",
        )

        device = base.device_of(self.gateway, "qg-")
        status, steps = self.trace("10.1.0.11", FAR)
        self.assertEqual((0, device), (status, steps["egress"]))
        self.assertEqual(f"10.1.0.11 becomes {SECOND_FLOATING}", steps["SNAT"])
        status, steps = self.trace(FAR, SECOND_FLOATING)
        self.assertEqual((0, device), (status, steps["ingress"]))
        self.assertIn(device, steps["reply route"])
        shown = json.loads(command.run("show", self.router["id"], "-f", "json"))
        self.assertEqual(device, shown["gateway"][1]["device"])
        self.assertIn(self.router["id"], command.run("find", SECOND_IP, "-f", "json"))

        for edit in (
            f"ip address delete {SECOND_FLOATING}/32 dev {device}",
            "nft flush ruleset",
        ):
            self.namespace.run(*edit.split())
            self.assertReaches(
                self.second, self.on_second, at=SECOND_FLOATING, source=FAR
            )
            self.assertReaches(
                self.on_second, self.second, at=FAR, as_source=SECOND_FLOATING
            )

        staying = self.enterContext(probes.TcpSession(self.on_second, self.second, FAR))
        self.router |= {
            "gw_port": self.gateway,
            "other_gw_ports": [],
            "_floatingips": [],
        }
        self.build(self.router)
        self.assertReaches(self.plain, self.second, at=FAR, as_source=SECOND_IP)
        self.assertTrue(staying.alive())
        self.assertEqual(3, len(self.namespace.ip("rule")))

    def test_routes_and_lost_ports_send_no_address_out_by_another_gateway(self):
        firewall, beside = (
            self.vm(B, 11),
            self.host(OUTSIDE, "198.18.0.254/24", gateways=[GATEWAY_IP]),
        )
        firewall.add_address(PARTNER, "lo")
        beside.add_address(FAR, "lo")
        self.router["router_routes"] = [
            payloads.resource(f"{PARTNER}/32", firewall.address()),
            payloads.resource(f"{PARTNER}/32", self.first.address(), distance=2),
            payloads.resource(f"{FAR}/32", "10.9.0.5"),
            *(
                payloads.resource("0.0.0.0/0", host.address(), distance=distance)
                for distance, host in enumerate((self.first, beside, self.second), 1)
            ),
        ]
        self.build(self.router)
        capture = self.enterContext(Capture(self.second))
        self.assertReaches(self.on_first, firewall, at=PARTNER)
        self.assertEachKeepsToItsGateway()

        # Too big for the VM's network, which only the sender's provider can tell it.
        self.router["_interfaces"][0]["mtu"] = 1300
        self.build(self.router)
        with probes.TcpSession(self.on_second, self.second, FAR) as session:
            self.assertTrue(session.download(50_000, 10))
        self.assertIn(
            "mtu 1300",
            self.second.run("ip", "route", "get", SECOND_FLOATING, "from", FAR),
        )

        kill(self.first)
        self.assertReaches(self.plain, beside, at=FAR, as_source=GATEWAY_IP)
        self.assertReaches(beside, self.on_first, at=FLOATING_IP, source=FAR)

        flows = Flows(self.on_first, [beside, self.second], FAR, 8)
        self.addCleanup(flows.close)
        self.assertOn(flows, beside)
        # The server would have the port brought up again.
        self.server.failure = TimeoutError("the server is away")
        self.namespace.run(
            "ip", "link", "set", base.device_of(self.router["gw_port"], "qg-"), "down"
        )
        self.assertOn(flows, self.second)
        self.assertOnlyOwnSources(capture, {SECOND_IP, SECOND_FLOATING})
        self.server.failure = None
        self.build(self.router)

    def test_stock_serves_the_first_and_release_says_what_to_do(self):
        self.build(self.router)
        self.assertEachKeepsToItsGateway()
        running = self.enterContext(probes.TcpSession(self.on_first, self.first, FAR))
        self.restart(agent.STOCK)
        self.assertTrue(running.alive())
        self.assertReaches(self.on_second, self.first, at=FAR, as_source=GATEWAY_IP)
        self.assertReaches(self.first, self.on_first, at=FLOATING_IP, source=FAR)
        self.assertReaches(self.on_second, self.plain)
        status, said = self.release(self.router)
        self.assertEqual(1, status)
        self.assertIn(
            f"remove gateway {self.router['id']} {self.gateway['network_id']}", said
        )
        self.assertEqual(0, self.release(self.router | {"other_gw_ports": []})[0])
        self.assertEqual(3, len(self.namespace.ip("rule")))
        self.assertTrue(running.alive())


class SharingTest(GatewaysTest):
    def test_a_gateway_that_is_added_moves_no_connection_and_gets_its_share(self):
        self.configure("l3_route_agent", ecmp_idle_timer=2)
        self.restart(self.extensions)
        self.router["enable_default_route_ecmp"] = True
        self.build(self.router | {"other_gw_ports": [], gateway_api.WITHHELD_KEY: None})
        self.assertReaches(self.plain, self.first, at=FAR)
        idle = self.flows(self.plain, count=32)
        self.assertOn(idle, self.first)
        self.build(self.router)
        self.assertStates("active", "active")
        for at in (FAR, FAR_V6):
            new = collections.Counter(
                self.assertOn(self.flows(self.plain, at, 96), self.first, self.second)
            )
            self.assertGreater(min(new.values()), 20)
        self.assertEqual({self.first}, set(idle.survey()))
        self.assertEqual(
            {self.second}, set(self.flows(self.on_second, count=16).survey())
        )

        spread = self.flows(self.plain, count=32)
        before = self.assertOn(spread, self.first, self.second)
        entries = self.namespace.run(
            "conntrack", "-L", "-o", "id", "-q", GATEWAY_IP, "-p", "udp"
        )
        kill(self.second)
        self.assertOn(spread, self.first)
        after = self.namespace.run("conntrack", "-L", "-o", "id")
        ids = [line.split()[-1] for line in entries.splitlines()]
        self.assertGreater(len(ids), before.count(self.first))
        self.assertEqual([], [each for each in ids if each not in after])

    def test_two_gateways_on_one_network(self):
        beside = payloads.port(OUTSIDE, "198.18.0.3/24", "2001:db8:100::3/64")
        self.router |= {
            "other_gw_ports": [beside],
            "enable_default_route_ecmp": True,
            gateway_api.WITHHELD_KEY: None,
        }
        self.build(self.router)
        self.assertStates("active", "active")
        sources = {
            probes.source_seen(self.plain, self.first, FAR, "tcp", 5) for _ in range(40)
        }
        self.assertEqual({GATEWAY_IP, "198.18.0.3"}, sources)
        for at in (FAR, self.first.address()):
            seen = {
                probes.source_seen(self.on_first, self.first, at, "tcp", 5)
                for _ in range(10)
            }
            self.assertEqual({FLOATING_IP}, seen)


class ScopesTest(GatewaysTest):
    def test_a_subnet_leaves_untranslated_only_by_the_gateway_of_its_scope(self):
        self.gateway["address_scopes"] = {"4": SCOPE, "6": SCOPE}
        self.router["_interfaces"][1]["address_scopes"] = {"4": SCOPE, "6": SCOPE}
        self.router |= {
            "gw_port": self.gateway,
            "other_gw_ports": [self.router["gw_port"]],
        }
        self.router["_floatingips"][0]["floating_network_id"] = payloads.network_id(
            OUTSIDE
        )
        self.build(self.router)
        self.assertStates("active", "standby")
        self.assertReaches(
            self.plain, self.second, at=FAR, as_source=self.plain.address()
        )
        self.assertReaches(self.second, self.plain, source=FAR)
        self.assertReaches(
            self.on_second, self.second, at=FAR, as_source=SECOND_FLOATING
        )
        self.assertReaches(self.second, self.on_second, at=SECOND_FLOATING, source=FAR)
        self.assertNothingArrives(self.first, self.plain, timeout=0)
        for vm, provider in ((self.plain, self.second), (self.on_first, self.first)):
            self.assertReaches(vm, provider, at=FAR_V6)

        routed = self.flows(self.plain)
        self.assertOn(routed, self.second)
        with Capture(self.first) as capture:
            kill(self.second)
            self.assertOn(routed, self.first)
            self.assertNothingArrives(self.plain, self.first, at=FAR_V6, timeout=0)
            self.assertOnlyOwnSources(capture, {GATEWAY_IP})

        revive(self.second)
        self.router["enable_snat"] = False
        self.build(self.router)
        self.assertStates("active", "standby")
        self.assertReaches(
            self.on_second, self.second, at=FAR, as_source=SECOND_FLOATING
        )
        unscoped = self.vm(A, 12)
        self.assertReaches(unscoped, self.first, at=FAR, as_source=unscoped.address())


class HaTest(GatewaysTest):
    def test_all_gateways_follow_the_role(self):
        self.router = self.build(payloads.with_vrrp(self.router))
        self.assertStates("active", "standby")
        self.assertEachKeepsToItsGateway()
        stop_keepalived(self.router)
        self.assertStates("standby", "standby")
        self.assertCutOff(self.second, self.on_second, at=SECOND_FLOATING)
        self.build(self.router)
        self.assertEachKeepsToItsGateway()
        kill(self.first)
        self.assertReaches(self.plain, self.second, at=FAR, as_source=SECOND_IP)
