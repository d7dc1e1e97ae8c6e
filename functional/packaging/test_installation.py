"""An installation outside the checkout does the main job, with only what it ships."""

import os
from pathlib import Path

import testtools

from functional import convergence
from functional.sandbox import client, config, processes
from functional.sandbox.assertions import ConnectivityAssertions
from functional.sandbox.cloud import Cloud
from functional.sandbox.stack import Stack


class InstallationTest(ConnectivityAssertions, testtools.TestCase):
    def test_it_runs_a_router(self):
        prefix = Path(os.environ["L3_AGENT_PREFIX"])
        self.assertFalse(prefix.is_relative_to(config.CHECKOUT))
        locate = "import l3_route_agent; print(l3_route_agent.__file__)"
        location = processes.run(prefix / "bin/python", "-P", "-c", locate)
        self.assertTrue(Path(location.strip()).is_relative_to(prefix), location)
        self.assertIn("release", processes.run(prefix / "bin/l3-route-agent", "--help"))
        workstation = Path(os.environ["CLIENT_PREFIX"])
        installed = processes.run(workstation / "bin/pip", "list", "--format=freeze")
        self.assertNotIn("neutron==", installed)

        stack = Stack(
            service_plugins=("router", config.ROUTE_PLUGIN),
            l3_prefix=prefix,
            server_prefix=prefix,
        ).start()
        cloud = Cloud(stack)
        public = cloud.network("public", "198.18.0.0/24", external=True)
        private = cloud.network("private", "10.0.1.0/24")
        router = cloud.router("router", private, gateway=public)
        vm = cloud.vm("vm", private)
        outside = cloud.physical_host("outside", public, "198.18.0.1/24")
        vm.add_address("10.200.0.1", device="lo")
        client.static_route(
            *("create", router.name, "--destination", "10.200.0.0/24"),
            *("--nexthop-port", vm.port.name, "--wait"),
            prefix=workstation,
        )
        floating_ip = cloud.floating_ip(public, vm)

        self.assertReaches(outside, vm, at=floating_ip.floating_ip_address)
        gateway = cloud.gateway_address(router)
        self.assertReaches(vm, outside, source="10.200.0.1", as_source=gateway)
        self.assertTrue(stack.programmed_by_extension(router.id))
        convergence.assert_converged(stack.payload(router.id))
