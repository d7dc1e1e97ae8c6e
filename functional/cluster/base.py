"""The cluster that the tests of one process share, and their base class."""

import functools
import os

import testtools
from testtools import content

from functional.cluster import sites
from functional.sandbox import config, queues
from functional.sandbox.assertions import ConnectivityAssertions
from functional.sandbox.cloud import Cloud
from functional.sandbox.cluster import Cluster
from functional.sandbox.reverse_path import ReversePathFilter
from functional.sandbox.stack import EXTENSION
from functional.sandbox.waiting import wait_until

MODES = {
    "net1": "dvr_snat",
    "net2": "dvr_snat",
    "compute": "dvr",
    "inner": "dvr_no_external",
}
OURS = (EXTENSION, "port_forwarding")
STOCK = ("port_forwarding",)
# At one second, a busy machine makes keepalived fail over by itself.
_AGENT_OPTIONS = {"DEFAULT": {"ha_vrrp_advert_int": 2, "ha_conntrackd_enabled": True}}
_OTHER_PORTS = "host", "int-", "patch-tun"


@functools.cache
def shared():
    plugins = (
        "router",
        "port_forwarding",
        config.ROUTE_PLUGIN,
        config.GATEWAY_PLUGIN,
        *config.FLOATING_IP_PLUGINS,
    )
    cluster = Cluster(
        MODES,
        _AGENT_OPTIONS,
        os.environ.get("TENANT_NETWORKS", "vxlan"),
        service_plugins=plugins,
        extensions=OURS,
    ).start()
    cloud = Cloud(cluster)
    return cluster, cloud, *sites.outside(cloud)


def with_rp_filter(value):
    """For a test's router namespaces: 1 is strict, and 2 is loose."""

    def mark(test):
        test.rp_filter = value
        return test

    return mark


class ClusterTestCase(ConnectivityAssertions, testtools.TestCase):
    """Each test has a router between the subnets A and B, and ends with `check`."""

    connectivity_timeout = 60

    def setUp(self):
        super().setUp()
        self.cluster, self.cloud, self.public, self.upstream = shared()
        self.api = self.cloud.api
        self.net1, self.net2, self.compute, self.inner = self.cluster.nodes.values()
        queues.deepen_all(self.cluster)
        starts = {
            node: node.l3_agent.log_size() for node in self.cluster.nodes.values()
        }
        self.addOnException(lambda _: self._attach_logs(starts))
        value = getattr(getattr(self, self._testMethodName), "rp_filter", 0)
        self._filter = self.useFixture(
            ReversePathFilter(self.cluster.nodes.values(), value)
        )

    def tearDown(self):
        for node in self.cluster.nodes.values():
            self.cluster.settle(node)
            self.assertEqual(set(), set(node.namespaces()) - self._filter.set_in)
        super().tearDown()

    def build(self, **kind):
        self.router, self.a, self.b = sites.dual_stack_router(
            self.cloud, self.public, self.upstream, **kind
        )
        self.addCleanup(self._disable)
        self.gateway = self.cloud.gateway_address(self.router)

    def vm(self, network, node, secured=False):
        return self.cloud.vm("vm", network, node=node, secured=secured)

    def floating_ip(self, vm):
        floating_ip = self.cloud.floating_ip(self.public, vm)
        self.cloud.wait_for_status(floating_ip, "ACTIVE")
        return floating_ip.floating_ip_address

    def port_forward(self, vm):
        return sites.port_forward(self.cloud, self.public, self.upstream, vm)

    def static_route(self, destination, nexthop):
        return sites.static_route(self.cloud, self.router, destination, nexthop)

    def assertRouteStatus(self, route_id, status, reason=""):
        sites.wait_for_route(self.cloud, route_id, status, reason)

    def use_stock(self, *nodes):
        for node in nodes:
            self.addCleanup(self._ensure_ours, node)
            self.cluster.restart_agent(node, STOCK)

    def crash(self, node):
        self.addCleanup(self._ensure_running, node)
        node.crash()

    def release(self, node):
        wait_until(
            lambda: node.command("release").returncode == 0,
            lambda: f"{node} to be released: {node.command('release')}",
        )

    def _ensure_running(self, node):
        if not node.l3_agent.running:
            if node.ovs.vswitchd.running:
                node.crash()
            self.cluster.start_node(node)

    def _ensure_ours(self, node):
        if node.command("ready").returncode:
            self.cluster.restart_agent(node)

    def _disable(self):
        """Far quicker than deleting it, and the agents do the same."""
        self.api.update_router(self.router.id, is_admin_state_up=False)
        self.assertNothingLeft()

    def assertNothingLeft(self):
        def remains():
            found = {}
            for node in self.cluster.nodes.values():
                ports = node.ovs.ports(config.INTEGRATION_BRIDGE)
                found[node] = [
                    *node.namespaces(),
                    *(name for name in ports if not name.startswith(_OTHER_PORTS)),
                    *(
                        p
                        for p in node.run("ps", "-eo", "args").splitlines()
                        if self.router.id in p
                    ),
                ]
            return {node: left for node, left in found.items() if left}

        wait_until(
            lambda: not remains(), lambda: f"nothing to be left: {remains()}", 60
        )

    def _attach_logs(self, starts):
        for node, start in starts.items():
            self.addDetail(
                node.name, content.text_content(node.l3_agent.log(since=start))
            )
            tail = node.l2_agent.log_tail(100)
            self.addDetail(f"{node}'s L2 agent", content.text_content(tail))
            if node.ovs.vswitchd.running:
                flows = node.run("ovs-ofctl", "-OOpenFlow14", "dump-flows", "br-tun")
                self.addDetail(f"{node}'s tunnels", content.text_content(flows))
