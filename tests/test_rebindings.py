"""For how long an HA router's ports must be guarded."""

from unittest import mock

import testtools

from l3_route_agent.agent.ha import rebinding
from l3_route_agent.model.rebindings import Rebindings
from l3_route_agent.ovs.tag_guard import Wiring

HERE, AWAY = True, False


def done_after(roles, pushes):
    rebindings = Rebindings()
    for is_active in roles:
        rebindings.expect(is_active)
    return list(map(rebindings.hear, pushes))


class RebindingsTest(testtools.TestCase):
    def test_a_push_from_before_the_rebinding_ends_nothing_in_either_role(self):
        self.assertEqual([False, True], done_after([False], [HERE, AWAY]))
        self.assertEqual([False, True], done_after([True], [AWAY, HERE]))

    def test_nor_when_the_role_is_back_before_the_server_has_heard_that_it_left(self):
        self.assertEqual(
            [False, False, True], done_after([False, True], [HERE, AWAY, HERE])
        )

    def test_a_report_that_is_repeated_binds_nothing_more(self):
        self.assertEqual([True, False], done_after([True, True], [HERE, AWAY]))


class GuardTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.patch(rebinding, "_LINGERING_SECONDS", 0)
        self.patch(rebinding, "entrypoints", mock.MagicMock())
        self.patch(rebinding, "fields_of", dict)
        self.tags, self.timers = mock.MagicMock(), mock.Mock()
        bridge = mock.Mock(wiring=lambda _: Wiring("row", 1, 1))
        self.guard = rebinding.RebindingGuard(bridge, self.tags, "here", self.timers)

    def report(self, is_active, had_rival=False):
        member = mock.Mock(is_active=is_active, take_rival=lambda: had_rival)
        member.ports = [mock.Mock(id="port")]
        self.guard.begin([member])

    def is_guarded_after(self, host, status="ACTIVE"):
        port = {"id": "port", "admin_state_up": True, "status": status}
        self.guard.notice_port(port | {"bindings": [{"host": host}]})
        _, next_round = self.timers.call_later.call_args.args
        next_round()
        return bool(self.tags.keep.call_args.args[0])

    def test_a_former_active_node_guards_until_the_port_works_elsewhere(self):
        self.report(is_active=False)
        self.assertTrue(self.is_guarded_after("here"))
        self.assertTrue(self.is_guarded_after("away", "DOWN"))
        self.assertFalse(self.is_guarded_after("away"))

    def test_a_second_change_of_role_waits_for_both_rebindings(self):
        self.report(is_active=False)
        self.report(is_active=True)
        self.assertTrue(self.is_guarded_after("here"))
        self.assertTrue(self.is_guarded_after("away"))
        self.assertFalse(self.is_guarded_after("here"))

    def test_so_does_the_report_that_corrects_a_rivals(self):
        self.report(is_active=True)
        self.report(is_active=True, had_rival=True)
        self.assertTrue(self.is_guarded_after("here"))
        self.assertTrue(self.is_guarded_after("away"))
        self.assertFalse(self.is_guarded_after("here"))
