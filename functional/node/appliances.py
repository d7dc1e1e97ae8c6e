"""A router with appliances that all serve one far prefix, for tests of nexthops."""

import json

from functional.node import base
from functional.sandbox import command
from functional.sandbox.flows import Flows
from functional.sandbox.processes import CommandFailed, run
from functional.sandbox.waiting import wait_until
from tests import payloads

PREFIXES = {
    4: ("172.16.0.0/16", "172.17.0.0/16"),
    6: ("2001:db8:f::/48", "2001:db8:e::/48"),
}
SERVICES = {4: ("172.16.0.1", "172.17.0.1"), 6: ("2001:db8:f::1", "2001:db8:e::1")}


class AppliancesTest(base.NodeTest):
    version = 4
    options = ()

    def setUp(self):
        super().setUp()
        self.configure("l3_route_agent", nexthop_rejoin_after=3, **dict(self.options))
        self.restart(self.extensions)
        self.addCleanup(
            run,
            "ovs-ofctl",
            "replace-flows",
            "br-int",
            "-",
            stdin="priority=0,actions=normal",
        )
        self.prefix, self.other_prefix = PREFIXES[self.version]
        self.service, self.other_service = SERVICES[self.version]
        self.router = self.build(base.usual_router())
        self.namespace = base.namespace_of(self.router)
        self.client = self.vm(base.A)
        self.appliances = [self.appliance(number) for number in (11, 12, 13)]
        self.assertReaches(self.client, self.appliances[0], version=self.version)

    def appliance(self, number):
        host = self.vm(base.B, number)
        for service in SERVICES[self.version]:
            host.add_address(service, "lo")
        return host

    def via(self, *nexthops, prefix=None):
        """Each is a host or an address."""
        return [
            payloads.route(prefix or self.prefix, self.address_of(n)) for n in nexthops
        ]

    def address_of(self, nexthop):
        return nexthop if isinstance(nexthop, str) else nexthop.address(self.version)

    def set_routes(self, routes):
        self.router["routes"] = routes
        self.agent.update(self.router, wire=False)

    def flows(self, *more_hosts, service=None, count=64):
        flows = Flows(
            self.client, [*self.appliances, *more_hosts], service or self.service, count
        )
        self.addCleanup(flows.close)
        return flows

    def spread_over(self, flows, *hosts):
        """Waits until every flow arrives and each host has some. Returns the owners."""
        return wait_until(
            lambda: set(owners := flows.survey()) == set(hosts) and owners,
            lambda: f"flows over {hosts}, not {set(flows.survey())}: {self.rows()}",
        )

    def rows(self):
        try:
            return json.loads(command.run("routes", self.router["id"], "-f", "json"))
        except CommandFailed as error:
            if "is not programmed" not in str(error):
                raise
            return []

    def assertState(self, nexthop, state, reason="", prefix=None):
        wanted = prefix or self.prefix, self.address_of(nexthop), state

        def matching():
            for row in self.rows():
                found = row["Destination"], row["Nexthop"], row["State"]
                if found == wanted and reason in row["Reason"]:
                    return row
            return None

        return wait_until(matching, lambda: f"{wanted} {reason!r} among {self.rows()}")

    def assertStay(self, before, after, but_for=None):
        """No flow has moved, but for those that were on that host."""
        moved = [
            n for n, owner in enumerate(before) if owner not in (but_for, after[n])
        ]
        self.assertEqual([], moved)
