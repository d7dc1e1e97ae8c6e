"""Bandwidth limits, on a kernel that has tc's police action."""

import contextlib
import json
import random
import sys

from neutron.api.rpc.callbacks import events

from functional.kernel import rates
from functional.node import agent, base, kernel_state, objects
from functional.node.base import FLOATING_IP, GATEWAY_IP, A
from functional.sandbox import command, crashes, hosts, seal
from functional.sandbox.processes import CommandFailed
from functional.sandbox.waiting import wait_until
from functional.sandbox.writes import Writes
from tests import payloads

STOCK = "fip_qos", "gateway_ip_qos", "port_forwarding"
OURS = (*agent.OURS, *STOCK)
FORWARDED = "198.18.0.70"
_BURST_KB = 80
_OFFERED_KBPS = 2400
_STRAY = "protocol ip prio 1 u32 match ip dst {address} police rate 8kbit burst 1k drop"
_DELETION = "ip link delete {device}"
_EDITS = (
    "tc qdisc delete dev {device} root",
    "tc qdisc delete dev {device} ingress",
    "tc filter delete dev {device} ingress",
    # With `root`, the kernel would take the ingress qdisc, whose handle is ffff:.
    "tc filter delete dev {device}",
    f"tc filter add dev {{device}} ingress {_STRAY} flowid :1",
    _DELETION,
)


class LimitsTest(base.NodeTest):
    extensions = OURS

    def setUp(self):
        super().setUp()
        self.outside = self.upstream()
        self.vms = {"floating": self.vm(A), "gateway": self.vm(A, 11)}
        self.policies = {
            "floating": objects.limits(ingress=(400, _BURST_KB), egress=(800, 0)),
            "gateway": objects.limits(ingress=(1200, 0), egress=(600, _BURST_KB)),
        }
        self.server.objects.store(*self.policies.values())
        self.router = base.usual_router()
        self.router["_floatingips"][0]["qos_policy_id"] = self.policies["floating"].id
        self.router["external_gateway_info"]["qos_policy_id"] = self.policies[
            "gateway"
        ].id
        self.namespace = base.namespace_of(self.router)
        self.gateway = base.device_of(self.router["gw_port"], "qg-")

    def policers(self, namespace=None, device=None):
        """As tc prints them: each direction and address, with its rate and burst."""
        run, found = (namespace or self.namespace).run, {}
        for side in (), ("ingress",):
            listed = run(
                "tc", "-p", "filter", "show", "dev", device or self.gateway, *side
            )
            for each in listed.split(" match IP ")[1:]:
                words = each.split()
                terms = (words[words.index(name) + 1] for name in ("rate", "burst"))
                key = f"{words[0]} {words[1].removesuffix('/32')}"
                self.assertNotIn(key, found)
                found[key] = " ".join(terms)
        return found

    def assertSurvivesEdits(self, namespace, device, address):
        """Each kind of edit twice, in random order."""
        # What the pass of a change of role mends is not counted as drift.
        loop = self.agent.services.watcher.find(namespace.namespace)
        wait_until(
            lambda: not loop.nexthops.standby and loop.settled, "the active role"
        )
        intact = self.policers(namespace, device)

        def is_intact():
            # Its device may be away, and a stray filter may repeat an address.
            with contextlib.suppress(CommandFailed, AssertionError):
                return self.policers(namespace, device) == intact

        for edit in random.Random(1).sample(_EDITS * 2, 2 * len(_EDITS)):
            repairs = self.agent.services.repairs
            if edit == _DELETION and not device.startswith("rfp-"):
                crashes.delete_device(namespace, device)
            else:
                namespace.run(*edit.format(device=device, address=address).split())
            wait_until(lambda n=repairs: self.agent.services.repairs > n, edit)
            wait_until(is_intact, f"the limits to recover from `{edit}`")
        self.agent.wire(self.router)

    def assertRate(self, vm, direction, kbps):
        with rates.udp_ends(vm, self.outside) as ends:
            sender, target, receiver = ends[direction]
            kilobits, spent = rates.offer(sender, target, receiver, 900, 3)
        self.assertAlmostEqual(kbps, (kilobits - _BURST_KB) / spent, delta=kbps / 10)


class BesideStockTest(LimitsTest):
    extensions = STOCK

    def measure(self):
        self.assertReaches(self.outside, self.vms["floating"], at=FLOATING_IP)
        return {
            (name, protocol, direction): round(kbps)
            for name, vm in self.vms.items()
            for protocol, found in (
                ("udp", rates.udp(vm, self.outside, _OFFERED_KBPS, 4)),
                ("tcp", rates.tcp(vm, self.outside, 10)),
            )
            for direction, kbps in found.items()
        }

    def test_ours_deliver_what_stocks_do(self):
        self.build(self.router)
        theirs, as_stock_made = self.measure(), self.policers()
        self.agent.remove(self.router["id"])
        self.restart(OURS)
        self.build(self.router)
        self.assertEqual(as_stock_made, self.policers())
        ours = self.measure()
        print({key: (ours[key], theirs[key]) for key in ours}, file=sys.stderr)
        for key, kbps in theirs.items():
            self.assertLess(kbps, _OFFERED_KBPS * 0.7, key)
            self.assertAlmostEqual(kbps, ours[key], None, key, delta=kbps / 10)

    def test_a_takeover_touches_no_filter_and_stock_finds_ours(self):
        self.build(self.router)
        before = self.policers()
        with Writes(self.namespace) as writes:
            self.restart(OURS)
        self.assertEqual([], [each for each in writes.seen if "tc" in each])
        self.assertEqual(4, len(before))

        self.namespace.run("tc", "qdisc", "delete", "dev", self.gateway, "root")
        self.namespace.run("tc", "qdisc", "delete", "dev", self.gateway, "ingress")
        wait_until(lambda: self.policers() == before, "a repair")
        edited = objects.limits(
            self.policies["floating"].id, ingress=(600, _BURST_KB), egress=(80, 80)
        )
        self.server.objects.store(edited)
        self.restart(STOCK)
        self.assertEqual(
            before
            | {
                f"dst {FLOATING_IP}": "600Kbit 10Kb",
                f"src {FLOATING_IP}": "80Kbit 10Kb",
            },
            self.policers(),
        )


class OursTest(LimitsTest):
    def test_they_follow_a_policy_and_are_repaired(self):
        self.build(self.router)
        vm, policy_id = self.vms["floating"], self.policies["floating"].id
        self.assertReaches(self.outside, vm, at=FLOATING_IP)
        self.assertRate(vm, "ingress", 400)

        self.agent.change(
            objects.limits(policy_id, ingress=(900, _BURST_KB)), events.UPDATED
        )
        wait_until(lambda: f"src {FLOATING_IP}" not in self.policers(), "the edit")
        self.assertRate(vm, "ingress", 900)

        intact = self.policers()
        self.namespace.run("tc", "qdisc", "delete", "dev", self.gateway, "ingress")
        wait_until(lambda: self.policers() == intact, "a repair")

    def test_a_soak(self):
        self.build(self.router)
        self.assertSurvivesEdits(self.namespace, self.gateway, FLOATING_IP)
        self.assertReaches(self.outside, self.vms["floating"], at=FLOATING_IP)
        self.assertRate(self.vms["floating"], "ingress", 400)

    def test_they_hold_on_a_gateway_that_is_not_the_first(self):
        own = self.router["gw_port"]
        self.router["_floatingips"][0]["floating_network_id"] = own["network_id"]
        first = payloads.port(base.OUTSIDE + 1, "198.19.0.2/24")
        self.build(self.router | {"gw_port": first, "other_gw_ports": [own]})
        self.assertReaches(self.outside, self.vms["floating"], at=FLOATING_IP)
        self.assertRate(self.vms["floating"], "ingress", 400)
        self.assertRate(self.vms["gateway"], "egress", 600)

    def test_the_commands_cover_them(self):
        self.build(self.router)
        wait_until(lambda: command.table("check") == (0, []), "check to pass")
        shown = json.loads(command.run("show", self.router["id"], "-f", "json"))
        terms = "400 kbit/s, burst 80 kbit"
        self.assertIn(
            [FLOATING_IP, "ingress", terms, self.policies["floating"].id],
            [list(each.values()) for each in shown["limits"]],
        )
        _, steps = command.table("trace", self.router["id"], "198.18.0.1", FLOATING_IP)
        results = [(each["Step"], each["Result"]) for each in steps]
        self.assertIn(("limit", f"ingress: {terms}"), results)

        command.run("pause", self.router["id"])
        self.namespace.run("tc", "qdisc", "delete", "dev", self.gateway, "ingress")
        self.namespace.run("tc", "qdisc", "add", "dev", self.gateway, "ingress")
        for address in (FLOATING_IP, "198.18.0.99"):
            rule = f"u32 match ip dst {address} police rate 8kbit burst 8kbit drop"
            words = f"filter add dev {self.gateway} ingress protocol ip prio 1 {rule}"
            self.namespace.run("tc", *words.split(), "flowid", ":1")
        self.assertEqual(
            {
                GATEWAY_IP: "is missing",
                FLOATING_IP: f"is 8 kbit/s, burst 8 kbit, not {terms}",
                "198.18.0.99": "should not be there",
            },
            {
                row["Object"].split()[2].rstrip(","): row["Difference"]
                for row in command.table("check")[1]
            },
        )
        command.run("resume", self.router["id"])

    def test_extremes_a_forward_a_missing_policy_and_a_new_gateway_device(self):
        most = 2**31 - 1
        extremes = objects.limits(ingress=(most, most), egress=(1, most))
        forward = objects.forward(self.router, FORWARDED, 80, "10.1.0.11")
        self.server.objects.store(extremes, forward)
        self.server.objects.policy_of[forward.floatingip_id] = extremes.id
        lost = payloads.floating_ip("198.18.0.51", "10.1.0.12")
        self.router["_floatingips"].append(lost | {"qos_policy_id": payloads.new_id()})
        self.build(self.router)
        self.assertStatus(lost, "ACTIVE")
        self.assertEqual(1, len(self.log_lines("198.18.0.51", "has no QoS policy")))
        before = self.policers()
        self.assertEqual("2147Gbit", before[f"dst {FORWARDED}"].split()[0])
        self.assertEqual(6, len(before))

        self.router["gw_port"] = base.usual_router()["gw_port"]
        self.build(self.router)
        self.gateway = base.device_of(self.router["gw_port"], "qg-")
        self.assertEqual(before, self.policers())

    def test_an_ha_routers_standby_has_them_ready(self):
        router = self.build(payloads.with_vrrp(self.router, "DOWN"))
        self.assertEqual(4, len(self.policers()))
        router["_ha_interface"]["status"] = "ACTIVE"
        self.build(router)
        self.assertReaches(self.outside, self.vms["floating"], at=FLOATING_IP)
        self.assertRate(self.vms["floating"], "ingress", 400)

    def test_the_stock_extensions_serve_the_routers_that_are_not_ours(self):
        ours = payloads.router(gateway=payloads.port(base.OUTSIDE, "198.18.0.9/24"))
        ours["external_gateway_info"]["qos_policy_id"] = self.policies["gateway"].id
        self.configure("l3_route_agent", include_routers=[ours["id"]])
        self.restart(OURS)
        for router in (self.router, ours):
            self.build(router)
        self.assertFalse(kernel_state.has_our_table(self.namespace))
        self.assertEqual(4, len(self.policers()))
        device = base.device_of(ours["gw_port"], "qg-")
        self.assertEqual(2, len(self.policers(base.namespace_of(ours), device)))


class DistributedTest(LimitsTest):
    of_its_kind = staticmethod(dict)

    def setUp(self):
        agent.open_vswitch()
        self.configure(agent_mode="dvr_snat")
        super().setUp()

    def test_each_address_is_limited_where_it_passes(self):
        self.router["_floatingips"][0]["host"] = seal.HOSTNAME
        self.build(self.of_its_kind(payloads.distributed(self.router, seal.HOSTNAME)))
        snat = hosts.Namespace(f"snat-{self.router['id']}")
        self.assertEqual(
            {f"{e} {GATEWAY_IP}" for e in ("src", "dst")}, set(self.policers(snat))
        )
        self.assertEqual(
            {f"{end} {FLOATING_IP}" for end in ("src", "dst")},
            set(self.policers(device=f"rfp-{self.router['id'][:10]}")),
        )
        vm = self.vms["floating"]
        self.assertReaches(self.outside, vm, at=FLOATING_IP)
        self.assertRate(vm, "ingress", 400)

    def test_a_soak(self):
        self.router["_floatingips"][0]["host"] = seal.HOSTNAME
        self.router = self.of_its_kind(payloads.distributed(self.router, seal.HOSTNAME))
        self.build(self.router)
        snat = hosts.Namespace(f"snat-{self.router['id']}")
        self.assertSurvivesEdits(snat, self.gateway, GATEWAY_IP)
        pair = f"rfp-{self.router['id'][:10]}"
        self.assertSurvivesEdits(self.namespace, pair, FLOATING_IP)
        self.assertReaches(self.outside, self.vms["floating"], at=FLOATING_IP)
        self.assertRate(self.vms["floating"], "ingress", 400)


class DistributedHaTest(DistributedTest):
    of_its_kind = staticmethod(payloads.with_vrrp)
