"""Routes through appliances: checks, servicing, and connections that stay put."""

import collections
import contextlib
import select
import socket

from functional.node import base, test_route_resources
from functional.node.base import A, B
from functional.sandbox import command, firewalls, probes
from functional.sandbox.capture import Capture
from functional.sandbox.crashes import kill, revive
from functional.sandbox.waiting import wait_until
from l3_route_agent.dataplane import entrypoints, frames
from l3_route_agent.model import ip
from l3_route_agent.model.probing import Manner
from tests import payloads

PORT = 8443
BEHIND = 4


class Base(test_route_resources.ResourcesTest):
    def change(self, route, **fields):
        route.update(fields, revision_number=route["revision_number"] + 1)
        self.agent.update(self.router, wire=False)

    def assertShares(self, *routes_and_shares):
        def shares():
            statuses = self.server.route_statuses
            return [
                statuses.get(r["id"], {}).get("share") for r, _ in routes_and_shares
            ]

        wanted = [share for _, share in routes_and_shares]
        wait_until(lambda: shares() == wanted, lambda: f"{wanted}, not {shares()}")

    def sessions(self, client, server, at, count=24):
        return [
            self.enterContext(probes.TcpSession(client, server, at))
            for _ in range(count)
        ]

    def assertAlive(self, sessions):
        self.assertEqual([True] * len(sessions), [each.alive(5) for each in sessions])

    def other_router(self, *networks):
        """It has the second address of each."""
        ports = (
            payloads.port(n, f"10.{n}.0.2/24", f"2001:db8:{n}::2/64") for n in networks
        )
        return self.build(payloads.router(*ports))

    def address(self, network, number):
        if self.version == 4:
            return f"10.{network}.0.{number}"
        return f"2001:db8:{network}::{number}"

    def subnet(self, network):
        return self.address(network, 0) + ("/24" if self.version == 4 else "/64")


class ServicingTest(Base):
    def test_a_hung_appliance_leaves_and_returns_to_its_share_of_new_flows(self):
        first, second, _ = self.appliances
        pinged = self.route(first, health_check={"type": "icmp"})
        check = {"type": "tcp", "port": PORT, "address": self.service}
        called, unchecked = (
            self.route(second, health_check=check),
            self.route(first, self.other_prefix),
        )
        listener = self.enterContext(second.socket(probes.family_of(self.service)))
        listener.bind((self.service, PORT))
        with Capture(first) as capture:
            self.set_resources(pinged, called, unchecked)
            self.assertReported(called, "NEXTHOP_DOWN", f"{self.service} port {PORT}")
            listener.listen()
            self.assertReported(called, "ACTIVE", "is answered")
            self.assertEqual(
                [], capture.packets(protocol="tcp", destination=self.service)
            )
        self.assertShares((pinged, 0.5), (called, 0.5), (unchecked, 1))
        # Enough to keep nearly every bucket busy.
        steady = self.flows(count=400)
        before = self.spread_over(steady, first, second)

        firewalls.hang(first)
        self.assertStay(before, self.spread_over(steady, second), but_for=first)
        self.assertReported(pinged, "NEXTHOP_DOWN", "no answer to a ping")
        self.assertShares((pinged, 0), (called, 1))
        self.assertReported(unchecked, "ACTIVE")

        firewalls.unhang(first)
        self.assertShares((pinged, 0.5), (called, 0.5))
        new = collections.Counter(self.flows(count=128).survey())
        self.assertGreater(min(new[first], new[second]), 32)
        self.assertEqual({second}, set(steady.survey()))
        self.assertEqual([], second.run("ss", "-Htn", "state", "syn-recv").split()[4:])
        self.assertEqual(0, self.agent.services.repairs)

    def test_a_disabled_route_lets_its_flows_finish_and_a_primary_may_wait(self):
        first, second, _ = self.appliances
        self.namespace.set_sysctls({"net/ipv4/conf/all/rp_filter": 1})
        alone = self.route(first, self.other_prefix)
        self.set_resources(alone)
        unnumbered = self.sessions(self.client, first, self.other_service, 2)
        self.change(alone, admin_state_up=False)
        self.assertReported(alone, "DISABLED", "running ones may finish")
        self.assertAlive(unnumbered)
        self.assertCutOff(self.client, first, at=self.other_service)

        primary = self.route(first, preempt=False)
        backup = self.route(second, distance=2)
        self.set_resources(alone, primary, backup)
        on_primary = self.flows(count=8)
        self.spread_over(on_primary, first)
        self.change(primary, admin_state_up=False)
        on_backup = self.flows(count=8)
        self.assertEqual({second}, set(on_backup.survey()))
        self.assertShares((primary, 0), (backup, 1))
        with self.assertWritesNothing(self.router):
            self.restart()
            self.assertState(second, "active", "answers")
        self.assertEqual({first}, set(on_primary.survey()))
        kill(first)
        self.spread_over(on_primary, second)

        revive(first)
        self.change(primary, admin_state_up=True)
        self.assertReported(primary, "STANDBY", "does not preempt")
        self.assertEqual({second}, set(self.flows(count=8).survey()))
        self.change(primary, preempt=True)
        self.assertReported(primary, "ACTIVE")
        self.assertEqual({first}, set(self.flows(count=8).survey()))
        self.assertEqual({second}, {*on_backup.survey(), *on_primary.survey()})

        self.set_resources(primary)
        self.assertEqual({first}, set(on_backup.survey()))
        self.assertEqual(3 - (self.version == 6), len(self.policy_rules()))

    def policy_rules(self):
        return self.namespace.ip(f"-{self.version}", "rule")


class ServicingV6Test(ServicingTest):
    version = 6


class PairTest(Base):
    def test_both_directions_cross_one_firewall_whichever_side_begins(self):
        back = self.other_router(B, BEHIND)
        server = self.host(
            BEHIND,
            *(f"10.{BEHIND}.0.10/24", f"2001:db8:{BEHIND}::10/64"),
            gateways=[f"10.{BEHIND}.0.2", f"2001:db8:{BEHIND}::2"],
        )
        near, far, pair = self.subnet(A), self.subnet(BEHIND), self.appliances[:2]
        for host in pair:
            ways = {near: self.address(B, 1), far: self.address(B, 2)}
            firewalls.make_firewall(host, ways)

        def routes(prefix, weights, beyond):
            check = {"type": "icmp", "address": beyond}
            return [
                self.route(host, prefix, weight=weight, health_check=check)
                for host, weight in zip(pair, weights, strict=True)
            ]

        # With equal weights, two routers of one kernel would hash alike.
        back["router_routes"] = routes(near, (1, 3), self.address(A, 1))
        self.agent.update(back)
        ours = routes(far, (3, 1), self.address(BEHIND, 2))
        self.set_resources(*ours)
        for route in (*ours, *back["router_routes"]):
            self.assertReported(route, "ACTIVE", "is answered")
        self.assertShares(*zip(ours, (0.75, 0.25), strict=True))
        self.assertShares(*zip(back["router_routes"], (0.25, 0.75), strict=True))
        sessions = [
            *self.sessions(self.client, server, server.address(self.version)),
            *self.sessions(server, self.client, self.client.address(self.version)),
        ]
        self.assertAlive(sessions)
        seen = list(map(firewalls.connections_seen, pair))
        self.assertEqual((len(sessions), True), (sum(seen), all(seen)))

        self.change(ours[0], admin_state_up=False)
        self.assertAlive(
            sessions + self.sessions(self.client, server, server.address(self.version))
        )
        self.assertEqual(seen[0], firewalls.connections_seen(pair[0]))

        wait_until(lambda: command.table("check") == (0, []), "the record")
        command.run("pause", self.router["id"])
        rule = self.namespace.ip(f"-{self.version}", "rule")[1]
        words = f"-{self.version} rule delete table {rule['table']}".split()
        self.namespace.run("ip", *words)
        status, rows = command.table("check", self.router["id"])
        self.assertEqual((1, 1), (status, len(rows)))
        self.assertIn(f"to table {rule['table']}", rows[0]["Object"])
        command.run("resume", self.router["id"])
        wait_until(lambda: self.agent.services.repairs, "a repair")
        self.assertAlive(sessions)


class PairV6Test(PairTest):
    version = 6


class OneWayTest(Base):
    def test_connections_whose_answers_take_another_router_stay_too(self):
        first, second, _ = self.appliances
        self.other_router(A, B)
        for host in (first, second):
            host.run("ip", "route", "add", self.subnet(A), "via", self.address(B, 2))
        primary, backup = self.route(second), self.route(first, distance=2)
        primary["admin_state_up"] = False
        self.set_resources(primary, backup)
        self.assertReaches(self.client, first, at=self.service)
        sessions = self.sessions(self.client, first, self.service, 8)
        self.assertAlive(sessions)
        self.change(primary, admin_state_up=True)
        self.assertReaches(self.client, second, at=self.service)
        self.assertAlive(sessions)


class CheckTest(Base):
    def test_an_answer_that_takes_longer_than_a_round_counts(self):
        first = self.appliances[0]
        first.set_sysctls({"net/ipv4/icmp_echo_ignore_all": 1})
        pings = self.enterContext(first.socket(kind=socket.SOCK_RAW, protocol=1))
        route = self.route(first, health_check={"type": "icmp"})
        self.set_resources(route)
        self.assertReported(route, "NEXTHOP_DOWN")

        def answer_the_last_but_one():
            while select.select([pings], [], [], 0)[0]:
                heard.append(pings.recv(64)[20:])
                for echo in heard[-2:-1]:
                    reply = bytes(4) + echo[4:]
                    reply = bytes(2) + frames.checksum(reply) + reply[4:]
                    pings.sendto(reply, ("10.2.0.1", 0))
            return self.server.route_statuses[route["id"]]["status"] == "ACTIVE"

        heard = []
        wait_until(answer_the_last_but_one, "the route to be used")

    def test_a_first_reply_goes_back_even_to_a_nexthop_that_counts_as_dead(self):
        first, second, _ = self.appliances
        dead = self.route(first, health_check={"type": "tcp", "port": PORT})
        self.set_resources(dead, self.route(second))
        self.assertReported(dead, "NEXTHOP_DOWN")
        self.assertReaches(self.client, second, at=self.service)
        for address in ("10.1.0.1", self.client.address()):
            first.run("ping", "-c1", "-w5", "-I", self.service, address)

    def test_no_check_goes_to_a_link_local_address(self):
        first, link_local = self.appliances[0], "169.254.7.7"
        bad = self.route(first, health_check={"type": "icmp", "address": link_local})
        good = self.route(first, self.other_prefix, health_check={"type": "icmp"})
        device = base.device_of(self.router["_interfaces"][1])
        source, nexthop, address = map(
            ip.parse_address, ("10.2.0.1", first.address(), link_local)
        )
        probe = (
            source,
            (device, nexthop, 1, 0, address),
            bytes.fromhex(first.mac.replace(":", "")),
        )
        wire = self.namespace.namespace, device, 4, Manner.CHECK
        with contextlib.closing(Capture(first)) as capture:
            self.assertRaises(
                ValueError, entrypoints.send_probes, {wire: [probe]}, None
            )
            self.set_resources(bad, good)
            self.assertReported(bad, "REFUSED", "link-local")
            self.assertReported(good, "ACTIVE", "is answered")
            pings = capture.packets(protocol="icmp")
        self.assertEqual({("10.2.0.1", first.address())}, {each[1:3] for each in pings})
