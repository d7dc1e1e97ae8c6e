import testtools

from l3_route_agent.diagnosis.firewall import Crossing, Firewall
from l3_route_agent.model import ip
from l3_route_agent.model.kernel import Packet

PACKET = Packet(*map(ip.parse_address, ("10.1.0.10", "10.2.0.10")), 6, 40000, 22)
UNKNOWN = "-m set --match-set s src"


def suspects(*rules, policy="ACCEPT", is_reply=False):
    saved = "\n".join(
        ["*filter", f":FORWARD {policy} [0:0]", *(f"-A {r}" for r in rules)]
    )
    found = Firewall(saved).suspects(
        "FORWARD", Crossing(PACKET, "qr-a", "qr-b", is_reply)
    )
    return [each.is_certain for each in found]


class FirewallTest(testtools.TestCase):
    def test_each_match(self):
        for conditions, expected in (
            ("", [True]),
            ("-s 10.1.0.0/24 -d 10.2.0.10/32", [True]),
            ("! -s 10.1.0.0/24", []),
            ("-i qr-+ ! -o qg-+", [True]),
            ("-o qr-a", []),
            ("-p udp", []),
            ("-p tcp -m tcp --dport 20:25", [True]),
            ("-p tcp -m multiport --dports 80,443", []),
            ("-m state --state INVALID", []),
            ('-m comment --comment "-j"', [True]),
            (UNKNOWN, [False]),
            (f"-p udp {UNKNOWN}", []),
        ):
            self.assertEqual(
                expected, suspects(f"FORWARD {conditions} -j DROP"), conditions
            )

    def test_what_comes_first_decides(self):
        drop = "FORWARD -j REJECT --reject-with icmp-port-unreachable"
        known = "FORWARD -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT"
        self.assertEqual([True], suspects(known, drop, drop))
        self.assertEqual([], suspects(known, drop, is_reply=True))
        self.assertEqual([False], suspects(f"FORWARD {UNKNOWN} -j ACCEPT", drop))
        self.assertEqual([], suspects("FORWARD -j c", drop, "c -j ACCEPT"))
        self.assertEqual(
            [True], suspects("FORWARD -j c", drop, "c -j RETURN", "c -j ACCEPT")
        )
        maybe = f"c {UNKNOWN} -j RETURN"
        self.assertEqual([False], suspects("FORWARD -j c", drop, maybe, "c -j ACCEPT"))
        self.assertEqual([False], suspects("FORWARD -j c", maybe, "c -j DROP"))
        self.assertEqual([True], suspects(policy="DROP"))
