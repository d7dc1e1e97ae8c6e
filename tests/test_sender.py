import queue
import threading

import testtools

from l3_route_agent.agent.status.floating_ips import FloatingIpStatuses
from l3_route_agent.agent.status.sender import Sender


class SenderTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.sender = Sender("floating IP", 100)
        self.addCleanup(self.sender.stop)
        self.sent = queue.Queue()
        self.server_answers = threading.Event()
        self.server_answers.set()
        self.statuses = FloatingIpStatuses(self.sender, self.send, "router")

    def send(self, _router_id, statuses):
        self.sent.put(statuses)
        self.server_answers.wait(10)

    def assertSent(self, *expected):
        self.assertTrue(self.sender.wait_until_sent(10))
        self.assertEqual(
            list(expected), [self.sent.get() for _ in range(self.sent.qsize())]
        )

    def test_only_news_is_sent(self):
        self.statuses.hear({"a": "ACTIVE", "b": "DOWN"})
        for _ in range(2):
            self.statuses.tell({"a": "ACTIVE", "b": "ACTIVE"})
        self.assertSent({"b": "ACTIVE"})

    def test_a_server_that_believes_otherwise_is_told_again(self):
        self.statuses.hear({"a": "ACTIVE"})
        self.statuses.hear({"a": "DOWN"})
        self.statuses.tell({"a": "ACTIVE"})
        self.assertSent({"a": "ACTIVE"})

    def test_a_departed_floating_ip_is_left_to_the_server(self):
        self.statuses.hear({"a": "ACTIVE"})
        self.statuses.tell({})
        self.assertSent({})

    def test_a_large_report_goes_in_parts(self):
        self.statuses.tell(dict.fromkeys(map(str, range(250)), "ACTIVE"))
        self.assertEqual(
            [100, 100, 50], [len(self.sent.get(timeout=10)) for _ in range(3)]
        )

    def test_a_broken_pass_vouches_only_for_what_worked(self):
        self.statuses.hear({"a": "ACTIVE", "b": "DOWN"})
        self.statuses.tell(self.statuses.vouch("ab"))
        self.assertSent({"b": "ERROR"})

    def test_a_change_during_a_slow_report_follows_it(self):
        self.server_answers.clear()
        self.statuses.tell({"a": "DOWN", "b": "DOWN"})
        self.assertEqual({"a": "DOWN", "b": "DOWN"}, self.sent.get(timeout=10))
        self.statuses.tell({"a": "ACTIVE", "b": "DOWN"})
        self.server_answers.set()
        self.assertSent({"a": "ACTIVE"})
