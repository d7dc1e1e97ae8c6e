"""The kernel datapath carries a packet's mark from one router into the next."""

import re

from functional.node import agent, base
from functional.node.base import FLOATING_IP, OUTSIDE, A, B
from tests import payloads

TRANSIT = 3
SECOND_GATEWAY_IP, SECOND_FLOATING_IP = "198.18.0.3", "198.18.0.60"
_COUNT_MARKED = """table ip watch { chain first {
    type filter hook prerouting priority -400; meta mark != 0 counter;
}; }"""


class MarksTest(base.NodeTest):
    """The first router has subnet A, and the second B. A transit network joins them."""

    def build_both(self, first_scope=None, second_scope=None, **second_fields):
        scopes = first_scope, None
        self.first = self.build(
            payloads.router(
                payloads.port(A, "10.1.0.1/24", scopes=scopes),
                payloads.port(TRANSIT, "10.3.0.1/24", scopes=scopes),
                gateway=payloads.port(OUTSIDE, f"{base.GATEWAY_IP}/24"),
                floating_ips=[payloads.floating_ip(FLOATING_IP, "10.2.0.10")],
                routes=[
                    payloads.route(prefix, "10.3.0.2")
                    for prefix in ("10.2.0.0/24", f"{SECOND_FLOATING_IP}/32")
                ],
            )
        )
        self.second = self.build(
            payloads.router(
                payloads.port(B, "10.2.0.1/24", scopes=(second_scope, None)),
                payloads.port(TRANSIT, "10.3.0.2/24", scopes=scopes),
                routes=[payloads.route("0.0.0.0/0", "10.3.0.1")],
                **second_fields,
            )
        )
        base.namespace_of(self.second).run("nft", "-f", "-", stdin=_COUNT_MARKED)

    def assertMarksCrossed(self):
        listing = base.namespace_of(self.second).run("nft", "list", "table", "watch")
        self.assertNotEqual("0", re.search(r"packets (\d+)", listing)[1])

    def test_a_scope_of_the_first_router_opens_none_in_the_second(self):
        caller, server = self.vm(A), self.vm(B)
        # Each router gives the first scope that it meets the same number.
        self.build_both("red", "blue")
        self.assertReaches(caller, base.namespace_of(self.second), at="10.3.0.2")
        self.assertNothingArrives(caller, server)
        self.assertMarksCrossed()
        self.second["_interfaces"][0]["address_scopes"]["4"] = "red"
        self.build(self.second)
        self.assertReaches(caller, server)

    def test_what_came_in_by_the_first_gateway_is_inside_traffic_to_the_second(self):
        outside, server = self.upstream(), self.vm(B)
        outside.add_address("203.0.113.5", "lo")
        outside.run("ip", "route", "add", SECOND_FLOATING_IP, "via", base.GATEWAY_IP)
        self.build_both(
            gateway=payloads.port(OUTSIDE, f"{SECOND_GATEWAY_IP}/24"),
            floating_ips=[payloads.floating_ip(SECOND_FLOATING_IP, server.address())],
        )
        self.assertReaches(
            outside,
            server,
            at=SECOND_FLOATING_IP,
            source="203.0.113.5",
            as_source=SECOND_GATEWAY_IP,
        )
        self.assertMarksCrossed()

    def test_a_router_on_the_stock_classes_carries_what_ours_has_marked(self):
        caller, outside, server = self.vm(A), self.upstream(), self.vm(B)
        second_id = payloads.new_id()
        self.configure(*agent.OURS, exclude_routers=[second_id])
        self.restart()
        self.build_both(id=second_id)
        self.assertReaches(caller, server, as_source=caller.address())
        self.assertReaches(outside, server, at=FLOATING_IP, as_source=outside.address())
        self.assertReaches(server, outside, as_source=FLOATING_IP)
        self.assertMarksCrossed()
