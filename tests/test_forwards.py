"""Port forwards: from the server's objects to the elements of our maps."""

import random
import time
from unittest import mock

import testtools

from l3_route_agent.agent.neutron import forwards as intake
from l3_route_agent.model import forwards, ip, nat
from l3_route_agent.model.desired import desire
from l3_route_agent.model.payload import PayloadError, parse_router
from l3_route_agent.model.router import Settings
from tests import payloads

OUTSIDE, VM = "198.18.0.70", "10.1.0.10"


def desiring(*raws):
    payload = payloads.router(
        payloads.port(1, "10.1.0.1/24"),
        gateway=payloads.port(100, "198.18.0.2/24"),
        floating_ips=[payloads.floating_ip("198.18.0.50", "10.1.0.11")],
    )
    return desire(parse_router(payload | {forwards.PAYLOAD_KEY: raws}), Settings())


def target(desired, port, protocol=17):
    found = nat.forward_target(
        desired.elements, ip.parse_address(OUTSIDE), protocol, port
    )
    return found and (ip.show(found[0]), found[1])


class ModelTest(testtools.TestCase):
    def test_each_port_of_any_range_and_no_other_leads_to_its_own(self):
        for seed in range(60):
            chance = random.Random(seed)
            first = chance.choice([1, 255, 256, 257, chance.randint(1, 2000)])
            last = first + chance.choice([0, 254, 255, 256, chance.randint(0, 1500)])
            shift = chance.choice([0, 0, 7, None])
            inside = 22 if shift is None else f"{first + shift}:{last + shift}"
            desired = desiring(payloads.forward(OUTSIDE, f"{first}:{last}", VM, inside))
            for port in range(4000):
                wanted = VM, 22 if shift is None else port + shift
                self.assertEqual(
                    wanted if first <= port <= last else None, target(desired, port)
                )
            self.assertIsNone(target(desired, first, protocol=6))

    def test_fewer_ports_inside_are_used_again_as_an_edit_may_leave_them(self):
        desired = desiring(payloads.forward(OUTSIDE, "80:84", VM, "8080:8082"))
        self.assertEqual(
            [8080, 8081, 8082, 8080, 8081],
            [target(desired, p)[1] for p in range(80, 85)],
        )

    def test_all_ports_that_keep_their_numbers_take_few_elements(self):
        desired = desiring(payloads.forward(OUTSIDE, "1:65535", VM))
        self.assertEqual(
            [(VM, 1), (VM, 65535)], [target(desired, p) for p in (1, 65535)]
        )
        self.assertEqual(
            1 + 255 + 255, sum(len(desired.elements[n]) for n in nat.FORWARD_SETS)
        )

    def test_a_bad_one_fails_alone_with_its_reason(self):
        good = payloads.forward(OUTSIDE, "80:89", VM)
        for change, cause in (
            ({"protocol": "ipv6-icmp"}, "cannot be forwarded over IPv4"),
            ({"protocol": "udp; flush ruleset"}, "cannot be forwarded over IPv4"),
            ({"protocol": ["udp"]}, "is a list or an object"),
            ({"external_port_range": "0:0"}, "no range of ports"),
            ({"external_port_range": "9:8"}, "no range of ports"),
            ({"external_port_range": "1:65536"}, "no range of ports"),
            ({"external_port_range": None}, "external_port_range is missing"),
            ({"internal_ip_address": "2001:db8::1"}, "not a unicast IPv4 address"),
            ({"floating_ip_address": "198.18.0.2"}, "already uses 198.18.0.2"),
            ({"floating_ip_address": "198.18.0.50"}, "already uses 198.18.0.50"),
            ({"external_port_range": "89:89"}, f"{good['id']}' is there"),
        ):
            bad = payloads.forward(OUTSIDE, 90, VM) | change
            desired = desiring(bad, good)
            (problem,) = desired.router.problems
            self.assertIn(bad["id"], problem.subject)
            self.assertIn(cause, problem.cause)
            self.assertEqual(
                desiring(good).elements[nat.Set.FORWARDED_PORTS],
                desired.elements[nat.Set.FORWARDED_PORTS],
            )

    def test_past_the_limit_the_largest_are_left_out(self):
        large = payloads.forward(OUTSIDE, "1:60000", VM, "2:60001")
        larger = payloads.forward(OUTSIDE, "1:60001", VM, "2:60002", "tcp")
        desired = desiring(larger, large, payloads.forward(OUTSIDE, 65000, VM))
        ((subject, cause),) = desired.router.problems
        self.assertIn(larger["id"], subject)
        self.assertIn("100,000", cause)
        self.assertEqual(
            [(VM, 10), (VM, 65000)], [target(desired, p) for p in (9, 65000)]
        )


class IntakeTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.first, self.second = (
            payloads.forward(OUTSIDE, port, VM, router_id="ours") for port in (80, 81)
        )
        self.payload = {
            "id": "ours",
            "fip_managed_by_port_forwardings": [self.first["floatingip_id"]],
        }
        self.pull, self.refetch = mock.Mock(return_value=[self.first]), mock.Mock()
        self.timers = mock.Mock()
        self.forwards = intake.Forwards(self.pull, self.refetch, self.timers)

    def known(self):
        listed = self.forwards.facts(self.payload)[forwards.PAYLOAD_KEY]
        return {each["id"]: each["internal_port_range"] for each in listed}

    def test_nothing_is_taken_for_none_until_the_server_has_said_so(self):
        self.assertRaises(PayloadError, self.known)
        self.pull.return_value = [self.first | {"router_id": "its new router"}]
        self.forwards.refresh(self.payload)
        self.assertEqual({}, self.known())

    def test_a_creation_is_applied_with_no_question(self):
        self.forwards.hear(self.second, "created")
        self.forwards.refresh(self.payload)
        self.assertEqual(2, len(self.known()))
        self.refetch.assert_not_called()

    def test_neither_a_late_push_nor_an_uncommitted_deletion_brings_one_back(self):
        self.forwards.refresh(self.payload)
        for event in ("deleted", "created", "updated"):
            self.forwards.hear(self.second, event)
        self.assertEqual([self.first["id"]], list(self.known()))
        self.pull.return_value = [self.first, self.second]
        self.forwards.refresh(self.payload)
        self.assertEqual([self.first["id"]], list(self.known()))

    def test_a_deletion_that_was_rolled_back_is_undone(self):
        self.forwards.refresh(self.payload)
        self.forwards.hear(self.first, "deleted")
        self.assertEqual({}, self.known())
        ((delay, call),) = (each.args for each in self.timers.call_later.mock_calls)
        call()
        self.refetch.assert_called_once_with()
        with mock.patch("time.monotonic", return_value=time.monotonic() + delay):
            self.forwards.refresh(self.payload)
        self.assertEqual([self.first["id"]], list(self.known()))

    def test_a_last_forward_that_is_replaced_outlives_a_payload_from_between(self):
        self.forwards.refresh(self.payload)
        self.forwards.hear(self.first, "deleted")
        self.forwards.hear(self.second, "created")
        self.known()
        self.refetch.assert_called_once_with()

    def test_an_edit_is_applied_and_then_confirmed(self):
        self.forwards.refresh(self.payload)
        self.forwards.hear(self.first | {"internal_port_range": "90:90"}, "updated")
        self.forwards.hear(self.first, "created")
        self.assertEqual({self.first["id"]: "90:90"}, self.known())
        self.refetch.assert_called_once_with()

    def test_a_new_floating_ip_waits_for_a_payload(self):
        self.forwards.refresh(self.payload)
        self.forwards.hear(payloads.forward("198.18.0.71", 80, VM), "created")
        self.assertEqual([self.first["id"]], list(self.known()))
        self.refetch.assert_called_once_with()

    def test_the_floating_ips_of_a_refused_payload_are_not_served(self):
        later = payloads.forward("198.18.0.71", 80, VM, router_id="ours")
        self.pull.return_value = [self.first, later]
        self.forwards.refresh(self.payload)
        self.assertEqual([self.first["id"]], list(self.known()))

    def test_a_protocol_that_the_kernel_does_not_track_fails_alone(self):
        self.patch(intake.conntrack, "untracked_protocols", lambda: ["dccp"])
        self.pull.return_value = [self.first, self.second | {"protocol": "dccp"}]
        self.forwards.refresh(self.payload)
        router = desiring(
            *self.forwards.facts(self.payload)[forwards.PAYLOAD_KEY]
        ).router
        self.assertEqual([self.first["id"]], [each.id for each in router.forwards])
        self.assertIn("cannot track dccp", router.problems[0].cause)
