"""Stacks that build one routed network between them, in any order."""

import contextlib
import random

from functional.heat import base, split
from functional.heat.stacks import StackFailed, example
from functional.sandbox.waiting import wait_until


class AnyOrderTest(base.HeatTestCase):
    def assertFollowsItsPath(self, site, story):
        if site.stacks.keys() >= {"floating-ip", "port"}:
            now, has_path = site.floating_ip(), site.stacks.keys() >= split.PATH
            self.assertEqual(
                (site.ids["port"], site.ids["router"] if has_path else None),
                (now.port_id, now.router_id),
                story,
            )
            self.assertTrue(has_path or now.status == "DOWN", story)

    def run_site(self, seed):
        rng, site = random.Random(seed), split.SplitSite(self.heat, f"site-{seed}")
        order = split.random_order(rng, split.NEEDS)
        for part in order:
            site.create(part)
            self.assertFollowsItsPath(site, f"creating {part} of {order}")

        vm = self.heat.boot(site.ids["port"])
        address = site.floating_ip().floating_ip_address
        self.assertReaches(self.upstream, vm, at=address)
        wait_until(lambda: site.floating_ip().status == "ACTIVE", "ACTIVE")
        network = vm.port.network_id
        client = self.heat.boot(
            self.api.create_port(network_id=network, project_id=vm.port.project_id).id
        )
        vm.add_address(split.ROUTED, device="lo")
        self.assertReaches(client, vm, at=split.ROUTED)
        self.api.delete_port(client.port.id)

        order = split.random_order(rng, split.HELD_BY)
        for part in order:
            site.delete(part)
            self.assertFollowsItsPath(site, f"deleting {part} of {order}")
        self.assertCutOff(self.upstream, vm, at=address)
        self.assertEqual([], list(self.api.ips(floating_ip_address=address)))
        self.assertIsNone(self.api.find_router(site.ids["router"]))

    def test_two_seeds(self):
        # With these, the interface and the gateway each come last, and each go first.
        for seed in (16, 19):
            self.run_site(seed)

    def test_ten_more_seeds(self):
        for seed in range(100, 110):
            self.run_site(seed)

    def test_a_router_with_its_own_gateway_and_interfaces(self):
        network = self.heat.cloud.network("whole", "10.0.1.0/24")
        self.api.update_network(
            network.id, auto_floating_network_id=self.heat.public.id
        )
        vm = self.heat.cloud.vm("vm", network)
        (floating_ip,) = self.api.ips(port_id=vm.port.id)
        address = floating_ip.floating_ip_address
        template = example("split/router")
        router = template["resources"]["router"]["properties"]
        router["value_specs"] = {"interfaces": [{"subnet_id": network.subnet().id}]}
        router["external_gateway_info"] = gateway = {"network": "public"}
        stack = self.heat.create(template, site="whole")
        self.assertReaches(self.upstream, vm, at=address)

        del router["external_gateway_info"]
        stack.update(site="whole")
        self.assertCutOff(self.upstream, vm, at=address)
        router["external_gateway_info"] = gateway
        stack.update(site="whole")
        self.assertReaches(self.upstream, vm, at=address)

        interfaces = router["value_specs"].pop("interfaces")
        stack.update(site="whole")
        self.assertCutOff(self.upstream, vm, at=address)
        router["value_specs"]["interfaces"] = interfaces
        stack.update(site="whole")
        self.assertReaches(self.upstream, vm, at=address)

        stack.delete()
        now = self.api.get_ip(floating_ip.id)
        self.assertEqual(("DOWN", vm.port.id), (now.status, now.port_id))

    def test_a_gateway_that_only_moves_within_a_template_stays(self):
        template = example("split/router")
        resources = template["resources"]
        resources["old"] = {
            "type": "OS::Neutron::RouterGateway",
            "properties": {
                "router_id": {"get_resource": "router"},
                "network": "public",
            },
        }
        stack = self.heat.create(template, site="moving")

        def gateway_ports():
            found = self.api.ports(
                device_id=stack.ids()["router"], network_id=self.heat.public.id
            )
            return [port.id for port in found]

        (port_id,) = gateway_ports()
        network = self.heat.cloud.network("moving", "10.0.1.0/24")
        interface = self.heat.cloud.attach(stack.ids()["router"], network)
        vm = self.heat.cloud.vm("vm", network)
        floating_ip = self.heat.cloud.floating_ip(self.heat.public, vm)
        resources["new"] = resources.pop("old")
        # As with Heat's own type, Neutron refuses it if the old one goes first.
        with contextlib.suppress(StackFailed):
            stack.update(site="moving")
        self.assertEqual([port_id], gateway_ports())
        del resources["new"]
        resources["router"]["properties"]["external_gateway_info"] = {
            "network": "public"
        }
        stack.update(site="moving")
        self.assertEqual([port_id], gateway_ports())
        self.assertReaches(self.upstream, vm, at=floating_ip.floating_ip_address)
        self.api.delete_ip(floating_ip)
        self.api.remove_interface_from_router(stack.ids()["router"], None, interface.id)
        stack.delete()
