"""Bandwidth limits: from a policy's rules to the steps of a plan."""

import ipaddress
from unittest import mock

import testtools

from l3_route_agent.agent.neutron import qos
from l3_route_agent.model import additions, limits
from l3_route_agent.model.parts import desire_parts
from l3_route_agent.model.payload import PayloadError
from l3_route_agent.model.router import Settings
from l3_route_agent.plan import steps
from tests import payloads
from tests.test_planner import Agent

GATEWAY_IP, FLOATING = "198.18.0.2", "198.18.0.50"


def router(**fields):
    fields.setdefault("floating_ips", [payloads.floating_ip(FLOATING, "10.1.0.10")])
    return payloads.router(
        payloads.port(1, "10.1.0.1/24", port_id=payloads.network_id(1)),
        gateway=payloads.port(100, f"{GATEWAY_IP}/16", port_id=payloads.network_id(2)),
        id=payloads.network_id(3),
        **fields,
    )


def desiring(*entries, **fields):
    payload = router(**fields) | {limits.PAYLOAD_KEY: entries}
    return desire_parts(payload, Settings()).namespaces[0]


class ModelTest(testtools.TestCase):
    def test_rates_and_bursts_are_in_tcs_units(self):
        for terms, wanted in (
            ((1000, 100), [(125_000, 102_400)]),
            ((1000, 0), [(125_000, 819_200)]),
            ((1, 2**31 - 1), [(125, 274_000_000)]),
            ((0, 100), []),
        ):
            desired = desiring(payloads.limited(FLOATING, egress=terms))
            self.assertEqual(wanted, [each[3:] for each in desired.limits])

    def test_a_bad_rule_fails_alone_with_its_reason(self):
        for bad, cause in (
            ({"sideways": (5, 5)}, "neither ingress nor egress"),
            ({"ingress": (-1, 5)}, "max_kbps -1 is no integer"),
            ({"ingress": (5, "5")}, "max_burst_kbps '5' is no integer"),
        ):
            desired = desiring(payloads.limited(FLOATING, **bad, egress=(5, 5)))
            self.assertEqual(["egress"], [each.direction for each in desired.limits])
            (problem,) = desired.router.problems
            self.assertIn(FLOATING, problem.subject)
            self.assertIn(cause, problem.cause)

    def test_those_past_the_limit_fail_alone(self):
        count, first = limits.MAX_ADDRESSES + 1, ipaddress.ip_address("198.18.1.0")
        desired = desiring(
            *(payloads.limited(str(first + n), egress=(5, 5)) for n in range(count)),
            floating_ips=payloads.many_floating_ips(count, first, "10.1.0.2"),
        )
        self.assertEqual(
            (count - 1, 1), (len(desired.limits), len(desired.router.problems))
        )


class PlanTest(testtools.TestCase):
    def kinds(self, agent, desired):
        wanted = steps.Limits, steps.Table
        return [type(each) for each in agent.run(desired) if isinstance(each, wanted)]

    def test_a_limit_comes_before_its_nat_changes_in_place_and_goes_after_it(self):
        agent, bare = Agent(), desiring(floating_ips=[])
        agent.run(bare)
        first, second = (
            desiring(payloads.limited(FLOATING, egress=(n, 0))) for n in (5, 6)
        )
        self.assertEqual([steps.Limits, steps.Table], self.kinds(agent, first))
        handles = list(agent.kernel.limits)
        self.assertEqual([steps.Limits], self.kinds(agent, second))
        self.assertEqual(handles, list(agent.kernel.limits))
        self.assertEqual([steps.Table, steps.Limits], self.kinds(agent, bare))

    def test_with_no_qos_extension_tc_is_left_alone(self):
        agent = Agent()
        agent.run(desiring(payloads.limited(FLOATING, egress=(5, 5))))
        agent.run(desire_parts(router(), Settings()).namespaces[0])
        self.assertEqual(1, len(agent.kernel.limits))


class IntakeTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.payload = router()
        self.payload["_floatingips"][0]["qos_policy_id"] = "floating"
        self.payload["external_gateway_info"]["qos_policy_id"] = "gateway"
        self.pull = mock.Mock(return_value=[{"id": "floating"}, {"id": "gateway"}])

    def test_each_extension_limits_only_its_own_addresses(self):
        for name, address in zip(additions.QOS, (FLOATING, GATEWAY_IP), strict=True):
            policies = qos.Policies(self.pull, [name])
            policies.refresh(self.payload)
            entries = policies.facts(self.payload)[limits.PAYLOAD_KEY]
            self.assertEqual([address], [each["address"] for each in entries])

    def test_a_policy_that_was_never_heard_of_lifts_no_limit(self):
        policies = qos.Policies(self.pull, additions.QOS)
        policies.refresh(self.payload)
        heard = policies.facts(self.payload)
        self.pull.side_effect = TimeoutError
        self.assertRaises(TimeoutError, policies.refresh, self.payload)
        self.assertEqual(heard, policies.facts(self.payload))
        self.payload["_floatingips"][0]["qos_policy_id"] = "another"
        self.assertRaises(TimeoutError, policies.refresh, self.payload)
        self.assertRaises(PayloadError, policies.facts, self.payload)
        self.assertIn("another", policies.ids)
