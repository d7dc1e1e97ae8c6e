"""Handovers and fast failover, with seeded timing and loss."""

import unittest

from l3_route_agent.model import succession
from l3_route_agent.model.peers import Uplink
from tests.simulated_peers import Network

SEEDS = range(12)


class HandoverTest(unittest.TestCase):
    def test_a_drain_moves_the_role_once_to_a_node_that_is_fit(self):
        for seed in SEEDS:
            network = Network(seed, count=4)
            network.loss = 0.01
            first, *others = network.nodes
            network.random.shuffle(others)
            fit, unready, cut_off = others
            unready.tell(is_ready=False)
            cut_off.tell(uplink=Uplink.DOWN)
            network.run(5)
            first.tell(is_drained=True)
            network.run(60)
            self.assertEqual([fit], network.active, seed)
            self.assertEqual(1, sum(each.promotions for each in network.nodes), seed)
            self.assertNotIn(0, network.counts, seed)

    def test_a_drain_names_what_keeps_the_role_here(self):
        for facts, words in (
            ({"is_ready": False}, "is not ready"),
            ({"unwired_ports": 1}, "is not ready"),
            ({"is_drained": True}, "is drained too"),
            ({"uplink": Uplink.DOWN}, "does not reach the upstream"),
            ({"uplink": Uplink.UNKNOWN}, "does not reach the upstream"),
            (None, "no standby is heard"),
        ):
            network = Network(0)
            first, second = network.nodes
            second.agent_runs = facts is not None
            second.tell(**facts or {})
            network.run(10)
            first.tell(is_drained=True)
            network.run(30)
            self.assertEqual(([first], 0), (network.active, second.promotions))
            found = succession.obstacle(first.facts, first.peering.peers)
            self.assertIn(words, found)

    def test_a_successor_that_is_not_prepared_is_not_given_the_role(self):
        network = Network(0)
        first, second = network.nodes
        second.tell(handover=False)
        first.tell(is_drained=True)
        network.run(30)
        self.assertEqual([first], network.active)

    def test_a_successor_may_die_at_any_moment(self):
        for tenths in range(40):
            network = Network(tenths)
            first, second = network.nodes
            first.tell(is_drained=True)
            network.run(tenths / 10)
            had_moved, second.is_up = second.is_active, False
            network.run(10)
            self.assertEqual([first], network.active)
            self.assertEqual(had_moved, 0 in network.counts)

    def test_the_role_returns_to_a_node_that_asks(self):
        network = Network(0)
        network.nodes[1].tell(wants_role=True)
        network.run(10)
        self.assertEqual([network.nodes[1]], network.active)

    def test_a_lost_uplink_yields_even_to_a_drained_node_which_keeps_the_role(self):
        for seed in SEEDS:
            network = Network(seed)
            first, second = network.nodes
            second.tell(is_drained=True)
            first.tell(uplink=Uplink.DOWN)
            network.run(60)
            self.assertEqual(([second], 1), (network.active, second.promotions))
            self.assertEqual({1}, network.counts)

    def test_an_upstream_that_dies_and_returns_moves_nothing(self):
        for seed in SEEDS:
            network = Network(seed)
            first, second = network.nodes
            # The active node is the first to miss it, and the last to hear it again.
            for node, uplink, lead in (
                (first, Uplink.DOWN, 1.2),
                (second, Uplink.DOWN, 20),
                (second, Uplink.UP, 4),
                (first, Uplink.UP, 20),
            ):
                node.tell(uplink=uplink)
                network.run(lead)
            self.assertEqual(0, second.promotions)

    def test_a_standby_knows_the_dead_nexthops_after_one_round_of_each_node(self):
        network = Network(0)
        first, second = network.nodes
        first.tell(dead_nexthops=(bytes(4),))
        network.run(0.2)
        self.assertEqual((bytes(4),), second.peering.dead_nexthops)
        first.agent_runs = False
        network.run(10)
        self.assertEqual((), second.peering.dead_nexthops)


class FastFailoverTest(unittest.TestCase):
    def test_a_dead_node_is_replaced_within_its_budget(self):
        for seed in range(40):
            network = Network(seed, count=2 + seed % 2, heartbeats=True)
            network.nodes[0].is_up = False
            self.assertLess(network.run(10, until=lambda n=network: n.active), 1.35)
            network.run(10)
            self.assertEqual(1, len(network.active))

    def test_without_the_option_keepaliveds_timers_decide(self):
        network = Network(0)
        network.nodes[0].is_up = False
        self.assertGreater(network.run(10, until=lambda: network.active), 4.7)

    def test_loss_and_stalls_and_restarts_cause_no_failover(self):
        for seed in SEEDS:
            network = Network(seed, count=3, heartbeats=True)
            network.loss, pick = 0.01, network.random
            first = network.nodes[0]
            for _ in range(40):
                node = pick.choice(network.nodes)
                node.agent_runs = False
                network.run(pick.uniform(0.1, 5))
                if pick.random() < 0.5:
                    node.restart_agent()
                node.agent_runs = True
                network.run(pick.uniform(1, 10))
            self.assertEqual([first], network.active, seed)
            self.assertEqual(0, sum(each.promotions for each in network.nodes), seed)

    def test_a_standby_that_hears_but_is_not_heard_stays_one(self):
        network = Network(0, heartbeats=True)
        second = network.nodes[1]
        second.can_send = False
        network.run(60)
        self.assertEqual(0, second.promotions)

    def test_a_standby_whose_own_switch_stalls_stays_one(self):
        for seed in SEEDS:
            network = Network(seed, heartbeats=True)
            second = network.nodes[1]
            for _ in range(5):
                second.has_switch = False
                network.run(network.random.uniform(0.3, 2.5))
                second.has_switch = True
                network.run(3)
            self.assertEqual(0, second.promotions, seed)
