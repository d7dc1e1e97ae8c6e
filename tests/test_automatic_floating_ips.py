"""The rules for automatic floating IPs, from every state that a port can be in."""

import dataclasses
import itertools

import testtools

from l3_route_agent.server.automatic import rules
from l3_route_agent.server.automatic.rules import Action, Address, Claim, Facts, Stage

OURS = Address("port", rules.DESCRIPTION)
ADDRESSES = (
    OURS,
    Address(None, rules.DESCRIPTION),
    Address("another port", rules.DESCRIPTION),
    Address("port", "mine"),
    Address("port", "mine", has_target=False),
)


def every_state():
    held = [(None, None)]
    for enabled in (False, True):
        held += [(Claim(stage, enabled), None) for stage in Stage]
        held += [
            (Claim(stage, enabled, "id"), address)
            for stage in (Stage.ASSIGNED, Stage.RELEASING)
            for address in ADDRESSES
        ]
    flags = itertools.product((False, True), (None, "pool"), (False, True))
    return [Facts("port", *each, *stored) for each in flags for stored in held]


def settle(facts):
    """Returns the facts at rest, and the actions on the way."""
    actions = []
    for _ in range(8):
        step, claim = rules.next_step(facts), facts.claim
        if step is None:
            return facts, actions
        actions.append(step)
        if step is Action.ALLOCATE:
            now = {
                "claim": Claim(Stage.ASSIGNED, claim.enabled, "new"),
                "address": OURS,
            }
        elif step is Action.RELEASE:
            now = {"claim": Claim(claim.stage, claim.enabled), "address": None}
        elif step is Action.FORGET:
            now = {"claim": None}
        elif step.floatingip_id:
            now = {"claim": step}
        else:
            stays = bool(facts.address) and facts.address.port_id == "port"
            now = {"claim": step, "address": None}
            now["has_own_address"] = facts.has_own_address or stays
        facts = dataclasses.replace(facts, **now)
    raise AssertionError(f"no rest for {facts}: {actions}")


class RulesTest(testtools.TestCase):
    def test_at_rest_only_a_vm_that_wants_an_address_has_one(self):
        for start in every_state():
            end, _ = settle(start)
            wants = end.is_vm and not end.has_own_address
            wants = wants and (end.claim is None or end.claim.enabled)
            if end.floating_network_id:
                self.assertEqual(wants, end.address == OURS, start)
            elif end.address:
                self.assertTrue(wants and start.address == OURS, start)
            self.assertEqual(
                bool(end.address), rules.status(end, None)[0] == "ASSIGNED"
            )

    def test_an_address_that_a_user_has_changed_is_never_released(self):
        for start in every_state():
            if (
                start.address != OURS
                and start.claim
                and start.claim.stage is Stage.ASSIGNED
            ):
                self.assertNotIn(Action.RELEASE, settle(start)[1], start)

    def test_a_removed_address_does_not_come_back(self):
        for address in (None, Address(None, rules.DESCRIPTION)):
            claim = Claim(Stage.ASSIGNED, True, address and "id")
            end, actions = settle(Facts("port", True, "pool", False, claim, address))
            self.assertNotIn(Action.ALLOCATE, actions)
            self.assertEqual("DISABLED", rules.status(end, None)[0])

    def test_it_stays_removed_while_its_network_has_no_setting(self):
        facts = Facts("port", True, None, False, Claim(enabled=False), None)
        self.assertIsNone(rules.next_step(facts))

    def test_one_whose_fixed_address_is_gone_is_replaced(self):
        claim = Claim(Stage.ASSIGNED, True, "id")
        address = dataclasses.replace(OURS, has_target=False)
        end, actions = settle(Facts("port", True, "pool", False, claim, address))
        self.assertIn(Action.RELEASE, actions)
        self.assertEqual("new", end.claim.floatingip_id)
