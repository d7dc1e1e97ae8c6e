import random
from unittest import mock

import fixtures
import testtools

from l3_route_agent.agent.neutron import refetch, resync


class Node:
    """Its timers run only when the test says so."""

    def __init__(self):
        self.sync, self.refetch = mock.Mock(), mock.Mock()
        self.planned = []
        timers = mock.Mock(call_later=lambda *plan: self.planned.append(plan))
        self.recovery = resync.OutageRecovery(self.sync, timers)
        self.refetcher = refetch.Refetcher(self.refetch, timers)
        self.recovery.sync_began()

    def run_next(self):
        delay, call = self.planned.pop(0)
        call()
        return delay


class OutageTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        for module in (resync, refetch):
            self.patch(module, "random", random.Random(0))
        self.useFixture(fixtures.FakeLogger("l3_route_agent"))
        self.node = Node()

    def test_an_idle_node_plans_nothing(self):
        self.assertEqual([], self.node.planned)

    def test_a_thousand_nodes_do_not_sync_together(self):
        nodes = [Node() for _ in range(1000)]
        for node in nodes:
            for _queue in range(5):
                node.recovery.notice_reconnection()
        times = [node.run_next() for node in nodes]
        self.assertLess(max(sum(t <= u < t + 3 for u in times) for t in times), 100)
        self.assertEqual({(1, 0)}, {(n.sync.call_count, len(n.planned)) for n in nodes})

    def test_a_broker_that_keeps_failing_does_not_shorten_the_pause(self):
        self.node.recovery.notice_reconnection()
        self.node.run_next()
        self.node.recovery.notice_reconnection()
        self.assertGreater(self.node.run_next(), 60)

    def test_a_sync_that_the_server_asked_for_meanwhile_is_enough(self):
        self.node.recovery.notice_reconnection()
        self.node.recovery.sync_began()
        self.node.run_next()
        self.node.sync.assert_not_called()

    def test_a_router_is_asked_for_until_it_is_fetched(self):
        self.node.refetcher.later(["a"])
        delays = [self.node.run_next() for _ in range(10)]
        self.assertEqual([mock.call(["a"])] * 10, self.node.refetch.mock_calls)
        self.assertTrue(delays[0] <= 1 and 30 <= delays[-1] <= 60, delays)
        self.node.refetcher.fetched(["a"])
        self.node.run_next()
        self.assertEqual([], self.node.planned)
