"""Automatic and waiting floating IPs, on HA and distributed routers."""

from functional.cluster import base, sites
from functional.sandbox.cloud import PROJECT
from functional.stack.route_api import NOBODY


class FloatingIpPluginsTest(base.ClusterTestCase):
    def send(self, method, path, body, code):
        response = self.api.request(path, method, json=body)
        self.assertEqual(code, response.status_code, response.text)
        return response.json()

    def check(self, kind):
        network = self.cloud.network("own", "10.9.0.0/24")
        interface = {"subnet_id": network.subnet().id}
        self.api.update_network(network.id, auto_floating_network_id=self.public.id)
        vm = self.vm(network, self.compute)
        (floating_ip,) = self.api.ips(port_id=vm.port.id)
        address = floating_ip.floating_ip_address

        def serves():
            self.assertReaches(self.upstream, vm, at=address)
            self.cloud.wait_for_status(floating_ip, "ACTIVE")

        def waits():
            self.assertCutOff(self.upstream, vm, at=address)
            now = self.api.get_ip(floating_ip.id)
            self.assertEqual(("DOWN", vm.port.id), (now.status, now.port_id))

        gateway = {"external_gateway_info": {"network_id": self.public.id}}
        router = {"project_id": PROJECT, **gateway}
        router |= {name.removeprefix("is_"): True for name in sites.KINDS[kind]}
        bad = router | {"interfaces": [interface, {"subnet_id": NOBODY}]}
        self.send("POST", "/routers", {"router": bad}, 404)
        self.assertEqual(
            [vm.port.id], [p.id for p in self.api.ports(network_id=network.id)]
        )
        waits()

        good = {"router": router | {"interfaces": [interface]}}
        self.router = self.api.get_router(
            self.send("POST", "/routers", good, 201)["router"]["id"]
        )
        self.addCleanup(self._disable)
        serves()

        path, suspend = f"/routers/{self.router.id}", {"suspend_floating_ips": True}
        self.send("PUT", path, {"router": {"external_gateway_info": {}} | suspend}, 200)
        waits()
        self.send("PUT", path, {"router": gateway}, 200)
        serves()
        self.send("PUT", f"{path}/remove_router_interface", interface | suspend, 200)
        waits()
        self.send("PUT", f"{path}/add_router_interface", interface, 200)
        serves()

        own = self.cloud.floating_ip(self.public, vm)
        self.assertReaches(self.upstream, vm, at=own.floating_ip_address)
        self.assertCutOff(self.upstream, vm, at=address)
        self.assertIsNone(self.api.find_ip(floating_ip.id))

    def test_ha(self):
        self.check("ha")

    def test_distributed(self):
        self.check("dvr")

    def test_distributed_ha(self):
        self.check("dvr_ha")
