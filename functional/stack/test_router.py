"""A router's ports, the daemons that serve its VMs, and its deletion."""

import socket

from functional.sandbox import config, processes
from functional.sandbox.stack import router_namespace
from functional.sandbox.waiting import wait_until
from functional.stack import base
from functional.stack.routers import PROXY_PORT, device_of, programs_serving


class MtuTest(base.SharedSiteTestCase):
    def link(self, device):
        (link,) = self.namespace.ip("link", "show", device)
        return link

    def identity(self, device):
        row = self.stack.ovs.vsctl("get", "Interface", device, "_uuid", "ofport")
        return row, self.link(device)["ifindex"]

    def assertMtuFollows(self, network, sender, receiver):
        device = device_of(self.cloud.router_port(self.router, network))
        self.assertReaches(sender, receiver)
        identity = self.identity(device)

        def sender_is_told():
            with sender.socket(kind=socket.SOCK_DGRAM) as udp:
                udp.sendto(bytes(1450), (receiver.address(), 9))
            (route,) = sender.ip("route", "get", receiver.address())
            return route.get("metrics") == [{"mtu": 1400}]

        self.addCleanup(sender.run, "ip", "route", "flush", "cache")
        self.addCleanup(self.api.update_network, network.id, mtu=1500)
        self.api.update_network(network.id, mtu=1400)
        wait_until(sender_is_told, "the router to refuse a packet that is too big")
        self.assertEqual(1400, self.link(device)["mtu"])
        self.assertEqual(identity, self.identity(device))

    def test_interface_follows_its_network_without_being_plugged_again(self):
        self.assertMtuFollows(self.site.c, self.site.b2, self.site.c1)

    def test_gateway_follows_its_network_without_being_plugged_again(self):
        self.assertMtuFollows(self.public, self.site.b2, self.upstream)


class MetadataTest(base.SharedSiteTestCase):
    """By reading only: on a cloud's own machine that address is a real service."""

    def test_requests_are_marked_and_redirected_to_a_listening_proxy(self):
        wait_until(
            lambda: self.namespace.run("ss", "-Hltn", f"sport = :{PROXY_PORT}"),
            "the proxy to listen",
        )
        self.assertIn("haproxy", programs_serving(self.router))
        rules = self.namespace.run("iptables-save")
        request = r"-d 169\.254\.169\.254/32 -i qr-\+ .*--dport 80 "
        self.assertRegex(rules, request + f"-j REDIRECT --to-ports {PROXY_PORT}")
        self.assertRegex(rules, r"INPUT -m mark --mark 0x1/0xffff -j ACCEPT")
        self.assertRegex(rules, request + r"-j MARK --set-xmark 0x1/0xffff")


class LifeTest(base.StackTestCase):
    def attach_slaac_network(self, router):
        _, cidr = self.deployment.tenant_cidrs()
        network = self.cloud.slaac_network(cidr)
        self.api.add_interface_to_router(router, subnet=network.subnet(6).id)
        return network

    def test_vm_configures_itself_from_router_advertisements(self):
        router = self.own_router(gateway=self.public)
        network = self.attach_slaac_network(router)
        self.deployment.route_back(self.upstream, router, network.subnet(6))
        vm = self.cloud.vm("vm", network, configured=False)
        (fixed_ip,) = vm.port.fixed_ips

        self.assertReaches(
            vm, self.upstream, version=6, as_source=fixed_ip["ip_address"]
        )
        (default,) = vm.ip("-6", "route", "show", "default")
        self.assertEqual("ra", default["protocol"])

    def test_deletion_leaves_nothing_behind(self):
        router, _, vm = self.own_router_with_vm(self.public)
        self.attach_slaac_network(router)
        floating_ip = self.floating_ip(vm)
        self.assertReaches(self.upstream, vm, at=floating_ip.floating_ip_address)
        self.settle(router)
        wait_until(
            lambda: programs_serving(router) >= {"haproxy", "radvd"},
            "the router's daemons to run",
        )
        ports = list(self.api.ports(device_id=router.id))
        devices = {device_of(port) for port in ports}

        def remains():
            namespace = router_namespace(router.id)
            links = processes.run("ip", "-brief", "link")
            return [
                *([namespace] if namespace.exists() else []),
                *devices.intersection(self.stack.ovs.ports(config.INTEGRATION_BRIDGE)),
                *(device for device in devices if device in links),
                *programs_serving(router),
            ]

        self.assertLessEqual(devices, set(remains()))
        self.cloud.point(floating_ip, None)
        for port in ports:
            if port.device_owner == "network:router_interface":
                self.api.remove_interface_from_router(router, port=port.id)
        self.api.delete_router(router.id)
        self.routers.remove(router)
        wait_until(lambda: not remains(), lambda: f"these to go: {remains()}")
