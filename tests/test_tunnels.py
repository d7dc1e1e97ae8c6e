"""Which ports a standby names to the server, to be sent their networks' tunnels."""

from types import SimpleNamespace
from unittest import mock

import testtools

from l3_route_agent.agent.ha.tunnels import TunnelRefresh


def ports(router, *networks):
    return [SimpleNamespace(id=f"{router} on {n}", network_id=n) for n in networks]


class TunnelRefreshTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.calls, self.ask = [], mock.Mock()
        timers = SimpleNamespace(call_later=lambda _, call: self.calls.append(call))
        self.refresh = TunnelRefresh(self.ask, timers)

    def asked(self):
        self.ask.reset_mock()
        while self.calls:
            self.calls.pop(0)()
        return [each.args[0] for each in self.ask.call_args_list]

    def test_a_standby_asks_as_each_port_is_wired(self):
        for networks, new in (("a", "a"), ("ab", "b"), ("b", ""), ("ab", "a")):
            self.refresh.notice("r", ports("r", *networks), is_standby=True)
            self.assertEqual([f"r on {each}" for each in new], self.asked())

    def test_routers_that_come_together_share_a_request(self):
        for router in "rst":
            self.refresh.notice(router, ports(router, "a", "b"), is_standby=True)
        self.assertEqual(["a", "b"], sorted(each[-1] for each in self.asked()))

    def test_a_change_of_role_asks_for_nothing(self):
        for is_standby in (False, True, False):
            self.refresh.notice("r", ports("r", "a"), is_standby)
        self.assertEqual([], self.asked())

    def test_a_port_that_has_gone_meanwhile_is_not_named(self):
        for router, networks in (("r", "ab"), ("s", "ac"), ("t", "a")):
            self.refresh.notice(router, ports(router, *networks), is_standby=True)
        self.refresh.forget("r")
        self.refresh.notice("s", [], is_standby=True)
        self.assertEqual(["t on a"], self.asked())

    def test_a_request_that_fails_is_made_again(self):
        self.ask.side_effect = [ConnectionError("no broker"), None]
        self.refresh.notice("r", ports("r", "a"), is_standby=True)
        self.assertEqual(["r on a", "r on a"], self.asked())
