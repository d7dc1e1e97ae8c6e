"""The cluster that the tests of one process share, and their base class."""

import functools
import itertools

import testtools
from testtools import content

from functional.sandbox import config, queues
from functional.sandbox.assertions import ConnectivityAssertions
from functional.sandbox.cloud import PROJECT, Cloud
from functional.sandbox.cluster import Cluster
from functional.sandbox.stack import EXTENSION
from functional.sandbox.waiting import wait_until
from functional.stack.deployment import INTERNET
from functional.stack.tenant import FORWARDED_PORT
from functional.stack.traffic import Path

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
_NUMBERS = itertools.count(1)


@functools.cache
def shared():
    plugins = ("router", "port_forwarding", config.ROUTE_PLUGIN)
    cluster = Cluster(
        MODES, _AGENT_OPTIONS, service_plugins=plugins, extensions=OURS
    ).start()
    cloud = Cloud(cluster)
    public = cloud.network("public", "198.18.0.0/24", "2001:db8:e::/64", external=True)
    upstream = cloud.physical_host(
        "upstream", public, "198.18.0.1/24", "2001:db8:e::1/64"
    )
    for address in INTERNET.values():
        upstream.add_address(address, device="lo")
    return cluster, cloud, public, upstream


class ClusterTestCase(ConnectivityAssertions, testtools.TestCase):
    """Each test has a router between the subnets A and B, and ends with `check`."""

    connectivity_timeout = 60

    def setUp(self):
        super().setUp()
        self.cluster, self.cloud, self.public, self.upstream = shared()
        self.api = self.cloud.api
        self.net1, self.net2, self.compute, self.inner = self.cluster.nodes.values()
        # conntrackd syncs in bursts of hundreds of frames, on the tenants' cables.
        for machine in (self.cluster, *self.cluster.nodes.values()):
            queues.deepen_ports(machine.ovs)
        starts = {
            node: node.l3_agent.log_size() for node in self.cluster.nodes.values()
        }
        self.addOnException(lambda _: self._attach_logs(starts))

    def tearDown(self):
        for node in self.cluster.nodes.values():
            self.settle(node)
        super().tearDown()

    def settle(self, node):
        wait_until(
            lambda: node.command("check").returncode == 0,
            lambda: f"{node} to match: {node.command('check')}",
        )

    def build(self, **kind):
        self.a, self.b = (
            self.cloud.network(name, f"10.0.{number}.0/24", f"2001:db8:a:{number}::/64")
            for name, number in zip("ab", _NUMBERS, strict=False)
        )
        self.router = self.cloud.router("own", gateway=self.public, kind=kind)
        for network in (self.a, self.b):
            if kind.get("is_distributed"):
                # Of a port with several subnets, Neutron gives only one a SNAT port.
                for subnet in network.subnets:
                    self.api.add_interface_to_router(self.router, subnet.id)
            else:
                self.cloud.attach(self.router, network)
        self.addCleanup(self._disable)
        self.gateway = self.cloud.gateway_address(self.router)
        for subnet in (self.a.subnet(6), self.b.subnet(6)):
            way_back = self.cloud.gateway_address(self.router, 6)
            self.upstream.run("ip", "route", "add", subnet.cidr, "via", way_back)

    def vm(self, network, node):
        return self.cloud.vm("vm", network, node=node)

    def floating_ip(self, vm):
        floating_ip = self.cloud.floating_ip(self.public, vm)
        self.cloud.wait_for_status(floating_ip, "ACTIVE")
        return floating_ip.floating_ip_address

    def port_forward(self, vm):
        outside = self.cloud.floating_ip(self.public)
        self.api.create_floating_ip_port_forwarding(
            outside.id,
            protocol="udp",
            external_port=FORWARDED_PORT,
            internal_port=FORWARDED_PORT,
            internal_port_id=vm.port.id,
            internal_ip_address=vm.address(),
        )
        address, upstream = outside.floating_ip_address, self.upstream
        return Path(
            "port forward", upstream, vm, address, upstream.address(), FORWARDED_PORT
        )

    def static_route(self, destination, nexthop, **fields):
        body = {
            "project_id": PROJECT,
            "router_id": self.router.id,
            "destination": destination,
            "nexthop": nexthop,
        }
        response = self.api.post("/router-routes", json={"router_route": body | fields})
        response.raise_for_status()
        return response.json()["router_route"]["id"]

    def assertRouteStatus(self, route_id, status, reason=""):
        def shown():
            return self.api.get(f"/router-routes/{route_id}").json()["router_route"]

        wait_until(
            lambda: (
                (route := shown())["status"] == status
                and reason in route["status_reason"]
            ),
            lambda: f"{status} {reason!r}, not {shown()}",
        )

    def use_stock(self, *nodes):
        for node in nodes:
            self.addCleanup(self._ensure_ours, node)
            self.cluster.restart_agent(node, STOCK)

    def release(self, node):
        wait_until(
            lambda: node.command("release").returncode == 0,
            lambda: f"{node} to be released: {node.command('release')}",
        )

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
                    *(name for name in ports if not name.startswith(("host", "int-"))),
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
