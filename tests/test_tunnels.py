"""Which ports a node names to the server, to be sent their networks' tunnels."""

from types import SimpleNamespace
from unittest import mock

import oslo_messaging
import testtools
from neutron_lib import context, rpc
from oslo_config import cfg

from l3_route_agent.agent.ha import tunnels
from l3_route_agent.agent.neutron.rpc import Server
from l3_route_agent.model.peers import Tunnels


def ports(router, *networks):
    return [SimpleNamespace(id=f"{router} on {n}", network_id=n) for n in networks]


class TunnelRefreshTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.calls, self.ask = [], mock.Mock()
        timers = SimpleNamespace(call_later=lambda _, call: self.calls.append(call))
        self.refresh = tunnels.TunnelRefresh(self.ask, timers)
        self.now = 100
        self.patch(tunnels, "time", SimpleNamespace(monotonic=lambda: self.now))

    def asked(self):
        self.ask.reset_mock()
        for _ in range(10):
            if self.calls:
                self.calls.pop(0)()
        self.assertEqual([], self.calls)
        return [each.args[0] for each in self.ask.call_args_list]

    def test_a_router_awaits_its_tunnels_until_its_last_request_is_2_s_old(self):
        self.refresh.notice("r", ports("r", "a", "b"))
        for _ in "ab":
            self.now += 60
            self.assertEqual(Tunnels.AWAITED, self.refresh.progress("r"))
            self.calls.pop()()
        self.now += 1.5
        self.assertEqual(Tunnels.AWAITED, self.refresh.progress("r"))
        self.now += 0.5
        self.refresh.notice("s", ports("s", "a"))
        self.assertEqual(Tunnels.ASKED, self.refresh.progress("r"))

    def test_a_request_that_is_slow_and_then_fails_does_not_count(self):
        seen = []

        def fail_slowly(_port_id):
            self.now += 60
            seen.append(self.refresh.progress("r"))
            raise oslo_messaging.MessageDeliveryFailure("no broker")

        self.refresh.notice("r", ports("r", "a"))
        for answer in (fail_slowly, fail_slowly, None):
            self.ask.side_effect = answer
            self.calls.pop()()
            self.now += 60
            seen.append(self.refresh.progress("r"))
        self.refresh.notice("r", ports("r", "b"))
        seen.append(self.refresh.progress("r"))
        self.assertEqual(
            ["AWAITED", *["CANNOT_ASK"] * 3, "ASKED", "AWAITED"],
            [each.name for each in seen],
        )

    def test_a_failure_is_forgotten_with_its_router(self):
        self.ask.side_effect = oslo_messaging.MessageDeliveryFailure("no broker")
        self.refresh.notice("r", ports("r", "a"))
        self.calls.pop()()
        self.refresh.forget("r")
        self.assertEqual([], self.asked())
        self.refresh.notice("s", ports("s", "b"))
        self.assertEqual(Tunnels.AWAITED, self.refresh.progress("s"))

    def test_a_node_asks_as_each_port_is_wired(self):
        for networks, new in (("a", "a"), ("ab", "b"), ("b", ""), ("ab", "a")):
            self.refresh.notice("r", ports("r", *networks))
            self.assertEqual([f"r on {each}" for each in new], self.asked())

    def test_routers_that_come_together_share_a_request(self):
        for router in "rst":
            self.refresh.notice(router, ports(router, "a", "b"))
        self.assertEqual(["a", "b"], sorted(each[-1] for each in self.asked()))

    def test_a_port_that_has_gone_meanwhile_is_not_named(self):
        for router, networks in (("r", "ab"), ("s", "ac"), ("t", "a")):
            self.refresh.notice(router, ports(router, *networks))
        self.refresh.forget("r")
        self.refresh.notice("s", [])
        self.assertEqual(["t on a"], self.asked())

    def test_a_request_that_the_broker_does_not_take_is_made_again(self):
        # Older oslo.messaging registers some options in the global configuration only.
        transport = oslo_messaging.get_rpc_transport(cfg.CONF, "fake:/")
        self.patch(rpc, "TRANSPORT", transport)
        self.patch(context, "get_admin_context_without_session", mock.MagicMock())
        failure = oslo_messaging.MessageDeliveryFailure("no broker")
        self.patch(transport, "_send", mock.Mock(side_effect=[failure, None]))
        self.ask.side_effect = Server(SimpleNamespace(host="net1")).refresh_tunnels
        self.refresh.notice("r", ports("r", "a"))
        self.assertEqual(["r on a", "r on a"], self.asked())
