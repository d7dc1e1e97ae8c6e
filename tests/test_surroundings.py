"""The health probes of a whole node, against a simulated network."""

import collections
import random

import testtools

from l3_route_agent.model import faults, ip, surroundings, vms, watches
from l3_route_agent.model.faults import Cause
from l3_route_agent.model.kernel import BridgePort
from l3_route_agent.model.parts import desire_parts
from l3_route_agent.model.payload import parse_router
from l3_route_agent.model.router import Settings
from l3_route_agent.model.watches import Heard
from tests import payloads

UPSTREAM, VM = ip.parse_address("198.18.0.1"), ip.parse_address("10.1.0.10")
UPSTREAM_MAC, VM_MAC, RIVAL_MAC = (bytes([2, 0, 0, 0, 0, n]) for n in (1, 2, 3))
# Ten seconds, less the time to record it.
IN_TIME = 11


class Node:
    """`hosts` has the MAC of each address that is there."""

    def __init__(self, routers):
        self.model = surroundings.Surroundings()
        self.hosts = {UPSTREAM: UPSTREAM_MAC, VM: VM_MAC}
        # For which OVS answers broadcasts, as l2population has it do.
        self.responder = {}
        self.cut_off, self.outer, self.floating = set(), [], []
        self.sent = collections.Counter()
        self._heard = {}
        for number in range(routers):
            address = f"198.18.{number // 100 + 10}.{number % 100}"
            payload = payloads.router(
                payloads.port(1, "10.1.0.1/24"),
                gateway=payloads.port(
                    100, f"198.18.{number // 100 + 1}.{number % 100}/16"
                ),
                floating_ips=[payloads.floating_ip(address, "10.1.0.10")],
            )
            (desired,) = desire_parts(payload, Settings()).namespaces
            for place, watch in watches.watches_of(desired, desired.devices).items():
                self.model.watch(place, watch)
            self.outer.append((desired.namespace, desired.router.gateway.device))
            self.floating.append(ip.parse_address(address))

    def hear(self, place):
        return self._heard.setdefault(place, Heard({}, []))

    def call_roll(self, caller):
        self.sent["roll call"] += 1
        for place in set(self.outer) - self.cut_off - {caller}:
            if caller not in self.cut_off:
                self._heard[place] = self.hear(place)._replace(has_roll_call=True)

    def run(self, rounds):
        for _ in range(rounds):
            heard, self._heard = self._heard, {}
            self.model.conclude(heard, ())
            for place, probes in self.model.next_probes().items():
                for _, target, mac, seeks_rival, calls_roll in probes:
                    if calls_roll:
                        self.call_roll(place)
                        continue
                    self.sent["rival" if seeks_rival else target] += 1
                    answer = self.hosts.get(target) or (
                        not mac and self.responder.get(target)
                    )
                    if answer and place not in self.cut_off:
                        self.hear(place).senders[target] = answer
        return {
            (namespace, fault.cause)
            for namespace, found in self.model.findings(lambda _: False).items()
            for _, fault in found
        }


class SurroundingsTest(testtools.TestCase):
    def test_500_routers_ask_their_upstream_no_more_than_one_does(self):
        for routers in (1, 500):
            node = Node(routers)
            self.assertEqual(set(), node.run(400))
            node.sent.clear()
            self.assertEqual(set(), node.run(100))
            self.assertLessEqual(node.sent[UPSTREAM], 23)
            self.assertLessEqual(node.sent["rival"], 17)
            self.assertLessEqual(node.sent[VM], 100 * vms.MOST_VMS_PER_ROUND)
            del node.hosts[UPSTREAM]
            node.sent.clear()
            node.run(100)
            self.assertLessEqual(node.sent[UPSTREAM], 35)

    def test_a_silent_upstream_is_told_in_time_whenever_it_falls_silent(self):
        for routers in (1, 2, 50):
            for start in range(12):
                node = Node(routers)
                node.run(start)
                del node.hosts[UPSTREAM]
                every = {(each[0], Cause.UPSTREAM_SILENT) for each in node.outer}
                self.assertEqual(every, node.run(IN_TIME), (routers, start))
                node.hosts[UPSTREAM] = UPSTREAM_MAC
                self.assertEqual(set(), node.run(20), (routers, start))

    def test_what_a_tenant_can_cause_is_not_the_operators(self):
        node = Node(1)
        del node.hosts[UPSTREAM]
        node.run(IN_TIME)
        for is_overlay, owner in ((False, faults.OPERATOR), (True, faults.TENANT)):
            (((_, fault),),) = node.model.findings(lambda _, i=is_overlay: i).values()
            self.assertEqual((Cause.UPSTREAM_SILENT, owner), fault[:2])
        for fields, expected in (
            ({}, (Cause.PORT_UNWIRED, faults.OPERATOR)),
            ({"binding:vnic_type": "direct"}, (Cause.PORT_UNWIRED, faults.TENANT)),
            ({"admin_state_up": False}, (Cause.GATEWAY_DISABLED, faults.TENANT)),
        ):
            gateway = payloads.port(100, "198.18.0.2/24") | fields
            port = parse_router(payloads.router(gateway=gateway)).gateway
            rows = {port.device: BridgePort(port.device, port.id, port.mac, "")}
            self.assertEqual(expected, faults.port_fault(port, False, rows)[:2])

    def test_ports_that_alone_get_no_answer_are_told_from_the_others(self):
        node = Node(50)
        node.run(10)
        node.cut_off.update(node.outer[10:18])
        wrong = {(place[0], Cause.UPSTREAM_SILENT) for place in node.cut_off}
        for _ in range(600):
            self.assertLessEqual(found := node.run(1), wrong)
        self.assertEqual(wrong, found)
        node.cut_off.clear()
        self.assertEqual(set(), node.run(60))

    def test_ovs_answering_for_a_stopped_vm_does_not_hide_it(self):
        node = Node(1)
        node.run(10)
        node.responder[VM] = node.hosts.pop(VM)
        node.run(IN_TIME)
        for _ in range(50):
            self.assertEqual({(node.outer[0][0], Cause.VM_SILENT)}, node.run(1))

    def test_a_rival_is_found_by_its_frame_or_by_a_request_for_the_address(self):
        for is_heard in (True, False):
            node = Node(200)
            place, address = node.outer[150], node.floating[150]
            node.run(150)
            node.hosts[address] = RIVAL_MAC
            if is_heard:
                node.hear(place).senders[address] = RIVAL_MAC
            else:
                node.hear(place).asked.append(address)
            self.assertEqual({(place[0], Cause.ADDRESS_CLAIMED)}, node.run(6))
            self.assertEqual({(place[0], Cause.ADDRESS_CLAIMED)}, node.run(50))
            del node.hosts[address]
            self.assertEqual(set(), node.run(IN_TIME))

    def test_a_rival_that_was_there_before_the_agent_is_found(self):
        node = Node(10)
        node.hosts[node.floating[-1]] = RIVAL_MAC
        self.assertEqual(
            {(node.outer[-1][0], Cause.ADDRESS_CLAIMED)}, node.run(IN_TIME)
        )

    def test_one_stray_frame_and_an_upstream_that_proxies_are_no_rivals(self):
        node = Node(2)
        node.run(10)
        node.hear(node.outer[0]).senders[node.floating[0]] = RIVAL_MAC
        node.hosts[node.floating[1]] = UPSTREAM_MAC
        for _ in range(60):
            self.assertEqual(set(), node.run(1))

    def test_ranges_cover_every_address_and_no_other_if_there_are_enough(self):
        rng = random.Random(0)
        for size in (0, 1, 5, 64, 65, 3000):
            numbers = set(rng.sample(range(10_000), size))
            ranges = watches.covering_ranges(each.to_bytes(4) for each in numbers)
            covered = {n for first, last in ranges for n in range(first, last + 1)}
            self.assertLessEqual(len(ranges), 64)
            self.assertTrue(covered == numbers if size <= 64 else covered > numbers)

    def test_one_port_that_is_cut_off_is_found_in_time_on_a_full_node(self):
        for routers in (2, 3, 500):
            node = Node(routers)
            node.run(200)
            for phase in range(6):
                node.run(phase)
                node.cut_off = {place := node.outer[phase * 83 % routers]}
                found = {(place[0], Cause.UPSTREAM_SILENT)}
                self.assertEqual(found, node.run(IN_TIME), (routers, phase))
                node.cut_off = set()
                self.assertEqual(set(), node.run(30))
            node.sent.clear()
            node.run(100)
            self.assertEqual(20, node.sent["roll call"])
