"""The base class of tests that have an HA router on two network nodes."""

import contextlib
import functools

from functional.cluster import base
from functional.sandbox.capture import Capture
from functional.sandbox.hosts import Namespace
from functional.sandbox.waiting import side_by_side, wait_until
from functional.stack.deployment import INTERNET
from functional.stack.traffic import Path, Traffic, wait_for_paths

FAR = {4: "172.16.0.1", 6: "2001:db8:f::1"}
PREFIXES = {4: "172.16.0.0/16", 6: "2001:db8:f::/48"}


class HaTestCase(base.ClusterTestCase):
    # For the network nodes' agents, beside the cluster's.
    agent_options = None

    def setUp(self):
        super().setUp()
        if self.agent_options:
            self.addCleanup(self._restart_network_agents)
            self._restart_network_agents(self.agent_options)
        self.build(is_ha=True)
        self.client = self.vm(self.a, self.compute, secured=True)
        self.appliances = [self.vm(self.b, self.compute), self.vm(self.b, self.inner)]
        for host in self.appliances:
            for address in FAR.values():
                host.add_address(address, "lo")
        self.route_through(self.appliances[0])
        self.find_roles()
        self.floating = self.floating_ip(self.client)

    def _restart_network_agents(self, options=None):
        side_by_side(
            *(
                functools.partial(self.cluster.restart_agent, node, None, options)
                for node in (self.net1, self.net2)
            )
        )

    def route_through(self, *hosts):
        routes = [(PREFIXES[v], host.address(v)) for v in (4, 6) for host in hosts]
        self.cloud.set_routes(self.router, *routes)

    def share_between_appliances(self):
        """Afresh, since a second nexthop would wait for the idle timer."""

        def have_routes():
            nodes = self.active, self.standby
            return [bool(each.table("routes", self.router.id)) for each in nodes]

        wait_until(lambda: all(have_routes()), "the routes")
        self.route_through()
        wait_until(lambda: not any(have_routes()), "no routes")
        self.route_through(*self.appliances)

    def find_roles(self):
        self.active = self.cluster.active_node(self.router, self.gateway)
        (self.standby,) = {self.net1, self.net2} - {self.active}

    def reported_role(self, node):
        agents = self.api.get(f"/routers/{self.router.id}/l3-agents").json()["agents"]
        return next(each["ha_state"] for each in agents if each["host"] == node.name)

    def namespace(self, node):
        return node.namespace(f"qrouter-{self.router.id}")

    def paths(self, *versions):
        client, appliance, upstream = self.client, self.appliances[0], self.upstream
        paths = {
            4: [
                Path(
                    "floating IP", upstream, client, self.floating, upstream.address()
                ),
                Path("SNAT", appliance, upstream, INTERNET[4], self.gateway),
                Path("extra route", client, appliance, FAR[4], client.address()),
            ],
            6: [
                Path("IPv6 outside", client, upstream, INTERNET[6], client.address(6)),
                Path("IPv6 route", client, appliance, FAR[6], client.address(6)),
            ],
        }
        return [path for version in versions for path in paths[version]]

    def fail_over(self):
        """By cutting the active node off for a while. It comes back as the standby."""
        before = self.active
        self.addCleanup(before.set_cable, up=True)
        before.set_cable(up=False)
        wait_until(
            lambda: self.standby in self.cluster.holders(self.router, self.gateway),
            "a failover",
        )
        port = next(
            n
            for n in self.namespace(before).ip("link")
            if n["ifname"].startswith("ha-")
        )
        # Or both would be active when the cable is back, and either might yield.
        self.namespace(before).run("ip", "link", "set", port["ifname"], "down")
        wait_until(
            lambda: before not in self.cluster.holders(self.router, self.gateway),
            "it to yield",
        )
        # Its ports fall silent only when its agent has heard of the change.
        if before.l3_agent.running:
            wait_until(lambda: self.reported_role(before) == "standby", "it to say so")
        before.set_cable(up=True)
        self.namespace(before).run("ip", "link", "set", port["ifname"], "up")
        self.active, self.standby = self.standby, before
        if self.active.l3_agent.running:
            self.cluster.wait_for_bindings(self.cloud, self.router, self.active)
            # Stock's standby sends frames in the updates that this brings on.
            self.wait_for_updates()

    def wait_for_updates(self):
        def idle(node):
            log = node.l3_agent.log()
            began = log.count(f"Starting router update for {self.router.id}")
            return began == log.count(f"Finished a router update for {self.router.id}")

        wait_until(
            lambda: idle(self.net1) and idle(self.net2), "the updates to end", 90
        )

    @contextlib.contextmanager
    def assertUndisturbed(self, *versions, trunk_lasts=True):
        """No packet is lost, and the roles stay."""
        paths = self.paths(*versions)
        wait_for_paths(paths)
        trunk = Capture(Namespace("/proc/1/ns/net"), self.standby.outer_trunk)
        with trunk, Traffic(paths) as traffic:
            yield
            sent = self.routers_frames(trunk) if trunk_lasts else []
        self.assertEqual([], traffic.faults(), f"the standby sent {sent}")
        self.assertEqual([self.active], self.cluster.holders(self.router, self.gateway))

    def routers_frames(self, capture):
        macs = {
            port.mac_address
            for port in self.api.ports(device_id=self.router.id)
            if "ha_interface" not in port.device_owner
        }
        return [each for each in capture.packets() if each.source_mac in macs]
