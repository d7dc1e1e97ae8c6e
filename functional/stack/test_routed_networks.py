"""An external network of two segments, behind our gateway bridge.

This node reaches the near segment only. A real router joins it to the far one.
"""

import json

from functional.sandbox import command, config, fabric, seal
from functional.sandbox.cloud import PROJECT
from functional.sandbox.processes import run
from functional.sandbox.stack import router_namespace
from functional.sandbox.waiting import wait_until
from functional.stack import base, plugins
from functional.stack.deployment import nth_address, nth_cidr
from l3_route_agent.model.uplink import Pair

SCHEDULER = "l3_route_agent.server.scheduler.SegmentScheduler"
ZONE_SCHEDULER = "l3_route_agent.server.scheduler.AZSegmentScheduler"
FAR_NODE = "far-node"


class RoutedNetworkTest(base.StackTestCase):
    def setUp(self):
        super().setUp()
        plugins.enable("segments", router_scheduler_driver=SCHEDULER)
        self.network = self.cloud.network("routed", external=True)
        (near,) = self.api.segments(network_id=self.network.id)
        self.near_physical = near.physical_network
        self.far_physical = f"far{self.network.vlan}"
        far = self.api.create_segment(
            network_id=self.network.id,
            network_type="flat",
            physical_network=self.far_physical,
        )
        self.near, self.far = (
            self.new_subnet(segment_id=segment.id) for segment in (near, far)
        )

    def new_subnet(self, **attributes):
        cidr, _ = self.deployment.external_cidrs()
        return self.cloud.subnet(self.network, cidr, **attributes)

    def gateway_on(self, subnet):
        fixed_ips = [{"subnet_id": subnet.id}]
        return {"network_id": self.network.id, "external_fixed_ips": fixed_ips}

    def hosts_of(self, router):
        return [agent.host for agent in self.api.routers_hosting_l3_agents(router)]

    def build_the_outside(self):
        """Returns the upstream router, and a host on the far segment."""
        switch = fabric.Fabric(self.stack.ovs)
        self.addCleanup(switch.destroy)
        pair = Pair(config.PHYSICAL_BRIDGE, switch.uplink)
        self.addCleanup(self.stack.ovs.vsctl, "del-br", pair.bridge)
        self.addCleanup(self.stack.ovs.vsctl, "del-port", f"{pair.bridge}-up")
        self.restart_agent({"l3_route_agent": {"gateway_uplinks": str(pair)}})
        self.bridge = pair.bridge

        upstream = switch.host(self.network.vlan, nth_cidr(self.near, 1))
        upstream.set_sysctls({"net/ipv4/ip_forward": 1})
        distant = fabric.Peer(nth_cidr(self.far, 200))
        self.addCleanup(distant.destroy)
        cable = distant.port_name
        run("ip", "link", "set", cable, "netns", upstream.namespace, "up")
        self.addCleanup(upstream.run, "ip", "link", "set", cable, "netns", 1)
        upstream.add_address(nth_cidr(self.far, 1), cable)
        distant.run("ip", "route", "add", "default", "via", nth_address(self.far, 1))
        return upstream, distant

    def test_only_the_gateways_segment_and_routed_subnets_work_here(self):
        beside = self.new_subnet(segment_id=self.near.segment_id)
        routed = self.new_subnet(service_types=["network:routed", "network:floatingip"])
        upstream, distant = self.build_the_outside()
        upstream.add_address(nth_cidr(beside, 1))

        router, _, vm = self.own_router_with_vm(self.network)
        (port,) = self.api.ports(device_id=router.id, network_id=self.network.id)
        self.assertEqual("deferred", port.ip_allocation)
        wait_until(lambda: self.api.get_port(port.id).fixed_ips, "the binding")
        address = self.cloud.gateway_address(router)
        self.assertReaches(vm, distant, as_source=address)
        for subnet, on_link in (
            (self.near, 1),
            (beside, 1),
            (self.far, 0),
            (routed, 0),
        ):
            self.assertEqual(on_link, len(self.kernel_routes(router, subnet.cidr)))

        foreign = self.cloud.floating_ip(self.network, vm, subnet_id=self.far.id)
        self.cloud.wait_for_status(foreign, "ERROR")
        self.assertLogged(foreign.id, self.far.cidr, self.far.segment_id)
        self.assertReaches(vm, distant, as_source=address)

        def reason():
            shown = json.loads(command.run("show", router.id, "-f", "json"))
            return "".join(each["reason"] or "" for each in shown["floating_ips"])

        wait_until(lambda: self.far.segment_id in reason(), "`show` to say why")
        self.api.delete_ip(foreign.id)

        working = self.cloud.floating_ip(self.network, vm, subnet_id=routed.id)
        floating = working.floating_ip_address
        self.cloud.wait_for_status(working, "ACTIVE")
        upstream.run("ip", "route", "add", floating, "via", address)
        self.assertReaches(distant, vm, at=floating, as_source=distant.address())
        self.assertReaches(vm, distant, as_source=floating)

        # The VLAN, and the bridge, were learned from the real L2 agent's work.
        steering = f"table=2,arp,arp_tpa={address}"

        def steered():
            fabric.ask(upstream, address)
            listing = run("ovs-ofctl", "dump-flows", self.bridge, steering)
            return port.mac_address in listing and "n_packets=0," not in listing

        wait_until(steered, "a request for the gateway to be steered")

    def add_node(self, host, physical_network, zone="nova"):
        report = self.stack.rpc.report_agent
        report(host, "Open vSwitch agent", bridge_mappings={physical_network: "br-0"})
        report(host, "L3 agent", zone, agent_mode="legacy")
        for agent in self.api.agents(host=host):
            self.addCleanup(self.api.delete_agent, agent)

    def new_router(self, **attributes):
        router = self.api.create_router(project_id=PROJECT, **attributes)
        self.addCleanup(self.api.delete_router, router)
        return router

    def test_routers_are_placed_where_their_gateways_segment_is(self):
        nowhere = self.new_router(external_gateway_info=self.gateway_on(self.far))
        self.assertEqual([], self.hosts_of(nowhere))
        later = self.new_router()
        self.api.update_router(later, description="any update schedules it")
        self.assertEqual([seal.HOSTNAME], self.hosts_of(later))
        wait_until(router_namespace(later.id).exists, "the router with no gateway")

        # With no routers, it is the stock scheduler's first choice.
        self.add_node(FAR_NODE, self.far_physical)
        near = self.new_router(external_gateway_info=self.gateway_on(self.near))
        self.assertEqual([seal.HOSTNAME], self.hosts_of(near))
        far = self.new_router(external_gateway_info=self.gateway_on(self.far))
        self.assertEqual([FAR_NODE], self.hosts_of(far))

        self.api.update_router(later, external_gateway_info=self.gateway_on(self.far))
        self.assertEqual([FAR_NODE], self.hosts_of(later))
        wait_until(lambda: not router_namespace(later.id).exists(), "it to leave")

        (here,) = self.api.agents(host=seal.HOSTNAME, agent_type="L3 agent")
        reply = self.api.post(
            f"/agents/{here.id}/l3-routers", json={"router_id": nowhere.id}
        )
        self.assertEqual(409, reply.status_code)
        self.assertIn("does not reach the segment", reply.text)
        # A starting agent asks for every router that has no node.
        self.assertNotIn(nowhere.id, self.stack.rpc.router_ids())
        self.settle(near)

    def test_with_zones_an_ha_router_gets_the_nodes_of_one_segment(self):
        plugins.enable(router_scheduler_driver=ZONE_SCHEDULER)
        # The near segment has the most nodes, but not in the router's zone.
        for host, zone in (("near-1", "nova"), ("near-2", "edge")):
            self.add_node(host, self.near_physical, zone)
        for host in ("far-1", "far-2"):
            self.add_node(host, self.far_physical, "edge")
        router = self.new_router(
            is_ha=True,
            availability_zone_hints=["edge"],
            external_gateway_info={"network_id": self.network.id},
        )
        self.assertCountEqual(["far-1", "far-2"], self.hosts_of(router))
