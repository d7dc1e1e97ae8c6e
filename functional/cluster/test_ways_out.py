"""Nexthops that fail on a distributed router, and an HA router with two gateways."""

from functional.cluster import base, ha_base, sites
from functional.sandbox import firewalls, probes
from functional.stack.deployment import INTERNET

FAR = {4: "172.16.0.1", 6: "2001:db8:f::1"}
CHECKED = "172.17.0.1"


class DistributedTest(base.ClusterTestCase):
    @base.with_rp_filter(1)
    def test_a_backup_takes_over_on_every_host(self):
        self.build(is_distributed=True)
        primary = self.vm(self.b, self.compute, secured=True)
        backup = self.vm(self.b, self.inner)
        clients = [self.vm(self.a, node) for node in (self.compute, self.inner)]
        routes = {}
        for address in (*FAR.values(), CHECKED):
            version = 6 if ":" in address else 4
            check = {"type": "icmp"} if address == CHECKED else None
            for distance, host in enumerate((primary, backup), 1):
                host.add_address(address, "lo")
                routes[address, host] = sites.static_route(
                    *(self.cloud, self.router, address, host.address(version)),
                    distance=distance,
                    health_check=check,
                )
        pairs = [{"ip_address": each} for each in (*FAR.values(), CHECKED)]
        self.api.update_port(primary.port.id, allowed_address_pairs=pairs)

        def assert_served(host, *addresses):
            for address in addresses:
                self.assertRouteStatus(routes[address, host], "ACTIVE", "answer")
                for client in clients:
                    self.assertReaches(client, host, at=address)

        assert_served(primary, *FAR.values(), CHECKED)
        firewalls.hang(primary)
        assert_served(backup, CHECKED)
        self.assertRouteStatus(routes[CHECKED, primary], "NEXTHOP_DOWN", "a ping")
        self.assertRouteStatus(routes[FAR[4], primary], "ACTIVE", "the nexthop answers")

        # The L2 agent still answers broadcasts for it.
        primary.run("ip", "link", "set", "eth0", "arp", "off")
        primary.run("nft", "flush chain inet hung arriving")
        assert_served(backup, *FAR.values())
        sessions = [
            self.enterContext(probes.TcpSession(client, backup, address))
            for client in clients
            for address in FAR.values()
        ]
        self.assertTrue(all(each.alive(5) for each in sessions))
        primary.run("ip", "link", "set", "eth0", "arp", "on")
        firewalls.unhang(primary)
        assert_served(primary, *FAR.values(), CHECKED)
        self.assertEqual([True] * 4, [each.alive(5) for each in sessions])


class HaTest(ha_base.HaTestCase):
    def test_both_gateways_fail_over_with_their_sessions(self):
        other = self.cloud.network("other", "198.18.9.0/24", external=True)
        provider = self.cloud.physical_host("provider", other, "198.18.9.1/24")
        self.addCleanup(provider.destroy)
        provider.add_address(INTERNET[4], "lo")
        body = {"router": {"external_gateways": [{"network_id": other.id}]}}
        self.api.add_external_gateways(self.router.id, body)
        vm = self.appliances[0]
        floating_ip = self.cloud.floating_ip(other, vm)
        floating = floating_ip.floating_ip_address

        def assert_served():
            self.cloud.wait_for_status(floating_ip, "ACTIVE")
            self.assertReaches(vm, provider, at=INTERNET[4], as_source=floating)
            self.assertReaches(provider, vm, at=floating, source=INTERNET[4])
            self.assertReaches(
                self.client, self.upstream, at=INTERNET[4], as_source=self.floating
            )

        assert_served()
        with (
            probes.TcpSession(vm, provider, INTERNET[4]) as outward,
            probes.TcpSession(provider, vm, floating, source=INTERNET[4]) as inward,
        ):
            self.fail_over()
            assert_served()
            self.assertEqual((True, True), (inward.alive(30), outward.alive(30)))

        # The dead node still counts as active, beside a successor that lacks us.
        self.use_stock(self.standby)
        self.crash(self.active)
        self.cloud.wait_for_status(floating_ip, "DOWN")
        self.assertReaches(vm, self.upstream, at=INTERNET[4], as_source=self.gateway)
        self.cluster.restart_agent(self.standby)
        assert_served()
        self.cluster.start_node(self.active)
