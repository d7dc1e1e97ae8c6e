"""A distributed router on two network nodes and two kinds of compute node."""

import contextlib

from functional.cluster import base
from functional.sandbox import probes
from functional.sandbox.cloud import PROJECT
from functional.sandbox.flows import used_by_new_flows
from functional.sandbox.waiting import wait_until
from functional.stack.deployment import INTERNET
from functional.stack.traffic import Path, Traffic, wait_for_paths

FAR = "172.16.0.1"
# Tables of the L2 agent's.
INGRESS_RULES, ARP_RESPONDER = 82, 21


class DistributedTestCase(base.ClusterTestCase):
    is_ha = False

    def setUp(self):
        super().setUp()
        self.build(is_distributed=True, is_ha=self.is_ha)
        self.near = self.vm(self.a, self.compute, secured=True)
        self.plain = self.vm(self.a, self.compute)
        self.far = self.vm(self.b, self.inner)
        self.snat_node = self.cluster.active_node(self.router, self.gateway, "snat-")
        self.floating, self.centralised = map(self.floating_ip, (self.near, self.far))
        near, far, upstream = self.near, self.far, self.upstream
        self.local_paths = [
            Path("east-west", near, far, far.address(), near.address()),
            Path("east-west IPv6", near, far, far.address(6), near.address(6)),
            Path("to a floating IP", upstream, near, self.floating, upstream.address()),
            Path("from a floating IP", near, upstream, INTERNET[4], self.floating),
        ]
        self.snat = Path("SNAT", self.plain, upstream, INTERNET[4], self.gateway)
        self.central_paths = [
            self.snat,
            Path("centralised", upstream, far, self.centralised, upstream.address()),
            Path("IPv6 outside", near, upstream, INTERNET[6], near.address(6)),
        ]
        wait_for_paths(self.local_paths + self.central_paths)

    @contextlib.contextmanager
    def assertLossless(self, paths):
        with Traffic(paths) as traffic:
            yield
        self.assertEqual([], traffic.faults())


class DistributedTest(DistributedTestCase):
    def assertHasFlow(self, bridge, table, text):
        dump = "ovs-ofctl", "-OOpenFlow14", "dump-flows", bridge, f"table={table}"
        wait_until(lambda: text in self.compute.run(*dump), f"{text} in {dump}")

    def test_compute_nodes_go_on_without_the_network_node(self):
        # So the firewall driver and the ARP responder are in the packets' way.
        self.assertHasFlow("br-int", INGRESS_RULES, "ct_state=")
        if self.cluster.tenant_networks == "vxlan":
            self.assertHasFlow("br-tun", ARP_RESPONDER, f"arp_tpa={self.far.address()}")
        with self.assertLossless(self.local_paths):
            self.crash(self.snat_node)
            self.assertCutOff(self.plain, self.upstream)
            self.cluster.start_node(self.snat_node)
            wait_for_paths(self.central_paths)

    @base.with_rp_filter(1)
    def test_extra_routes_apply_wherever_they_are_needed(self):
        beyond = self.cloud.physical_host("beyond", self.public, "198.18.0.222/24")
        self.addCleanup(beyond.destroy)
        beyond.add_address("172.17.0.1", "lo")
        appliances = [self.far, self.vm(self.b, self.compute)]
        for host in appliances:
            host.add_address(FAR, "lo")
        self.cloud.set_routes(
            self.router, *((f"{FAR}/32", h.address()) for h in appliances)
        )
        outer = self.static_route("172.17.0.0/16", beyond.address())
        inner = self.static_route("172.18.0.0/16", self.far.address())
        self.assertReaches(self.plain, beyond, at="172.17.0.1", as_source=self.gateway)
        # One floating IP came before the route, and one comes after.
        self.assertReaches(self.near, beyond, at="172.17.0.1", as_source=self.floating)
        late = self.floating_ip(self.plain)
        self.assertReaches(self.plain, beyond, at="172.17.0.1", as_source=late)
        wait_until(
            lambda: used_by_new_flows(self.near, appliances, FAR) == set(appliances),
            "both legs",
        )
        self.assertRouteStatus(outer, "ACTIVE", "answers")
        self.assertRouteStatus(inner, "ACTIVE", "answers")
        self.use_stock(self.inner)
        self.assertRouteStatus(inner, "PENDING", "lacks the l3_route_agent extension")
        excluded = {"l3_route_agent": {"exclude_routers": self.router.id}}
        self.cluster.restart_agent(self.inner, overrides=excluded)
        self.assertRouteStatus(inner, "PENDING", "leaves it on the stock classes")
        self.cluster.restart_agent(self.inner)
        self.assertRouteStatus(inner, "ACTIVE")

    @base.with_rp_filter(2)
    def test_a_port_forward_works_on_the_network_node(self):
        wait_for_paths([self.port_forward(self.plain)])
        self.cluster.settle(self.snat_node)

    def bind_as_nova(self, vm, **binding):
        self.api.put(
            f"/ports/{vm.port.id}",
            json={"port": {f"binding:{key}": value for key, value in binding.items()}},
            headers={
                "X-User-Id": "nova",
                "X-Project-Id": PROJECT,
                "X-Roles": "service,admin",
            },
            raise_exc=True,
        )

    def announce(self, vm):
        wired = probes.source_seen(vm, self.upstream, INTERNET[4])
        vm.run("arping", "-U", "-c", 1, "-I", "eth0", vm.address())
        return wired

    def test_floating_ips_follow_their_ports(self):
        # An unbound port's is centralised, until a host has the port.
        unbound = self.api.create_port(network_id=self.a.id, project_id=PROJECT)
        waiting = self.cloud.floating_ip(self.public, port_id=unbound.id)
        address = waiting.floating_ip_address
        self.assertIs(
            self.snat_node, self.cluster.active_node(self.router, address, "snat-")
        )
        self.api.delete_ip(waiting.id)

        destination = ({self.net1, self.net2} - {self.snat_node}).pop()
        for vm, node in (
            (self.plain, self.inner),
            (self.near, destination),
            (self.far, self.compute),
        ):
            self.bind_as_nova(vm, profile={"migrating_to": node.name})
            vm.move_to(node)
            self.bind_as_nova(vm, host_id=node.name, profile={})
            # As a hypervisor would, or the switch sends its frames to the old host.
            wait_until(lambda vm=vm: self.announce(vm), "its port to be wired")
        wait_for_paths(self.local_paths + self.central_paths)
        # The server tells only the two hosts, and not the network node.
        wait_until(
            lambda: not self.cluster.holders(self.router, self.centralised, "snat-"),
            "it to leave",
        )
        for node, address in (
            (destination, self.floating),
            (self.compute, self.centralised),
        ):
            self.assertIn(
                address, node.namespace(f"fip-{self.public.id}").run("ip", "route")
            )
        statuses = {each.status for each in self.api.ips(router_id=self.router.id)}
        self.assertEqual({"ACTIVE"}, statuses)

        self.far.move_to(self.inner)
        self.bind_as_nova(self.far, host_id=self.inner.name)
        wait_until(lambda: self.announce(self.far), "its port to be wired")
        wait_for_paths(self.central_paths)

    @base.with_rp_filter(2)
    def test_rolling_back_and_out_loses_nothing(self):
        nodes = (self.compute, self.inner, self.snat_node)
        # Each start of stock takes centralised floating IPs off, and puts them back.
        with self.assertLossless([*self.local_paths, self.snat]):
            self.use_stock(*nodes)
            for node in nodes:
                self.release(node)
        ipv4 = [*self.local_paths, *self.central_paths[:2]]
        wait_for_paths(ipv4)
        with self.assertLossless(ipv4):
            for node in nodes:
                self.cluster.restart_agent(node)
                self.cluster.settle(node)
        wait_for_paths(self.central_paths)

    def interfaces(self):
        ports = self.api.ports(device_id=self.router.id)
        return [each for each in ports if each.network_id in (self.a.id, self.b.id)]

    def wait_for_interfaces(self, status):
        def others():
            ports = self.interfaces()
            return [(p.device_owner, p.status) for p in ports if p.status != status]

        wait_until(lambda: not others(), lambda: f"{status}, not {others()}", 60)

    @base.with_rp_filter(2)
    def test_conversions_leave_nothing_behind(self):
        # In converting to distributed, the server makes no IPv6 SNAT ports here.
        central = [each for each in self.central_paths if "IPv6" not in each.name]
        for is_distributed, is_ha in (
            (True, True),
            (False, True),
            (False, False),
            (True, False),
        ):
            self.wait_for_interfaces("ACTIVE")
            self.api.update_router(self.router.id, is_admin_state_up=False)
            self.assertNothingLeft()
            # Or l2population would keep the old kind's entries.
            self.wait_for_interfaces("DOWN")
            self.api.update_router(
                self.router.id, is_distributed=is_distributed, is_ha=is_ha
            )
            # Or the server would not tell the L2 agents of their new device_owner.
            for port in self.interfaces():
                self.api.update_port(port, description=f"{is_distributed} {is_ha}")
            self.api.update_router(self.router.id, is_admin_state_up=True)
            wait_for_paths(self.local_paths + central, timeout=120)


class DistributedHaTest(DistributedTestCase):
    is_ha = True

    @base.with_rp_filter(1)
    def test_snat_fails_over_while_compute_nodes_go_on(self):
        self.far.add_address(FAR, "lo")
        route = self.static_route(f"{FAR}/32", self.far.address())
        self.assertReaches(self.near, self.far, at=FAR)
        self.assertRouteStatus(route, "ACTIVE")
        forward = self.port_forward(self.plain)
        wait_for_paths([forward])
        with self.assertLossless(self.local_paths):
            self.crash(self.snat_node)
            wait_for_paths([*self.central_paths, forward])
            self.cluster.start_node(self.snat_node)
        self.assertRouteStatus(route, "ACTIVE")
        self.assertIsNot(
            self.snat_node, self.cluster.active_node(self.router, self.gateway, "snat-")
        )

    def test_a_drain_moves_snat_and_keeps_its_sessions(self):
        def move(word):
            result = first.command(word, "--wait=90")
            self.assertEqual(0, result.returncode, result)
            active = self.cluster.active_node(self.router, self.gateway, "snat-")
            self.cluster.wait_for_bindings(self.cloud, self.router, active)
            return active

        first = self.snat_node
        self.addCleanup(first.command, "undrain", "--no-return")
        self.cluster.wait_for_bindings(self.cloud, self.router, first)
        with (
            self.assertLossless(self.local_paths),
            Traffic(self.central_paths) as moved,
        ):
            self.assertIsNot(first, move("drain"))
            moved.wait_for_echoes()
            self.assertIs(first, move("undrain"))
        self.assertEqual([], [each for each in moved.faults() if "lost" not in each])
        self.assertLess(max(moved.most_lost_in_a_row().values()), 10, moved.faults())
