import testtools

from l3_route_agent.agent.neutron.firewall import rules_in

ALLOW = "-A agent-iv4abc -s 10.0.0.0/8 -p tcp -j agent-accepted"
DENY = "-A agent-iv4abc -j agent-dropped"
FIRST, SECOND = (f"-A agent-FORWARD -o qr-{n} -j agent-iv4abc" for n in (1, 2))
MARK = "-A agent-FORWARD -j MARK --set-xmark 0x10000000/0x10000000"


def found(*lines):
    return rules_in("\n".join(lines))


class FirewallRulesTest(testtools.TestCase):
    def test_only_the_rules_their_order_and_the_guarded_ports_count(self):
        before = found(FIRST, SECOND, ALLOW, DENY)
        self.assertEqual(before, found(MARK, SECOND, FIRST, ALLOW, DENY))
        self.assertNotEqual(before, found(FIRST, SECOND, DENY, ALLOW))
        self.assertNotEqual(before, found(FIRST, ALLOW, DENY))
