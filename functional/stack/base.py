"""Base classes whose tests all end by asserting that a fresh plan is empty."""

import uuid

import testtools
from testtools import content

from functional import convergence
from functional.sandbox.assertions import ConnectivityAssertions
from functional.sandbox.stack import router_namespace
from functional.sandbox.waiting import wait_until
from functional.stack import deployment


class StackTestCase(ConnectivityAssertions, testtools.TestCase):
    customises_agent = False

    def setUp(self):
        super().setUp()
        self.deployment = deployment.deployment()
        self.stack = self.deployment.stack
        self.cloud = self.deployment.cloud
        self.api = self.cloud.api
        self.public = self.deployment.public
        self.upstream = self.deployment.upstream
        self.routers = []
        self.agent_settings = {}
        # Only now, which spares a restart between two classes that both customise it.
        if not self.customises_agent and self.deployment.agent_is_customised:
            self.stack.restart_and_sync()
            self.deployment.agent_is_customised = False
        self._log_start = self.stack.l3_agent.log_size()
        self.addOnException(self._attach_agent_log)

    def tearDown(self):
        for router in self.routers:
            self.settle(router)
        super().tearDown()

    def settle(self, router):
        """Wait until the extension has made the kernel match the server."""
        payload = self.stack.payload(router.id)
        convergence.assert_converged(payload, **self.agent_settings)
        self.assertTrue(self.stack.programmed_by_extension(router.id))

    def refetch(self, router):
        """Have the agent act on changes of which the server tells it nothing."""
        self.api.update_router(router.id, description=str(uuid.uuid4()))
        self.settle(router)

    def own_router(self, *networks, **attributes):
        router = self.cloud.router("own", *networks, **attributes)
        self.routers.append(router)
        return router

    def own_router_with_vm(self, gateway):
        network = self.cloud.network("own", *self.deployment.tenant_cidrs())
        router = self.own_router(network, gateway=gateway)
        return router, network, self.cloud.vm("vm", network)

    def floating_ip(self, vm=None, network=None):
        floating_ip = self.cloud.floating_ip(network or self.public, vm)
        self.addCleanup(self.api.delete_ip, floating_ip.id)
        return floating_ip

    def serve(self, address, *hosts):
        """Have hosts answer at an address that only a route can lead to."""
        for host in hosts:
            host.add_address(address, device="lo")
            self.addCleanup(host.remove_address, address, device="lo")

    def stop_agent(self):
        self.stack.l3_agent.stop()
        self.addCleanup(self._ensure_agent_runs)

    def restart_agent(self, overrides, **settings):
        """`settings` says the same as the ini `overrides`, in the model's terms."""
        self.addCleanup(self.stack.restart_and_sync)
        self.addCleanup(self.agent_settings.clear)
        self.agent_settings.update(settings)
        self.stack.restart_and_sync(overrides=overrides)

    def kernel_routes(self, router, prefix, version=4):
        namespace = router_namespace(router.id)
        return namespace.ip(f"-{version}", "route", "show", "exact", prefix)

    def assertNoRoute(self, router, prefix, version=4):
        wait_until(
            lambda: not self.kernel_routes(router, prefix, version),
            f"the route to {prefix} to go",
        )

    def agent_log(self):
        return self.stack.l3_agent.log(since=self._log_start)

    def assertLogged(self, *words):
        wait_until(
            lambda: any(
                all(word in line for word in words)
                for line in self.agent_log().splitlines()
            ),
            f"the agent to log a line with {words}",
        )

    def _ensure_agent_runs(self):
        if not self.stack.l3_agent.running:
            self.stack.start_l3_agent()
            self.stack.wait_for_sync()

    def _attach_agent_log(self, _exception):
        self.addDetail("l3-agent-log", content.text_content(self.agent_log()))


class SharedSiteTestCase(StackTestCase):
    """Tests on the shared router, which is far quicker than building one each."""

    def setUp(self):
        super().setUp()
        self.site = deployment.site()
        self.router = self.site.router
        self.routers.append(self.router)
        self.namespace = router_namespace(self.router.id)
        self.settle(self.router)

    def set_port_up(self, network, up):
        port = self.cloud.router_port(self.router, network)
        self.api.update_port(port.id, is_admin_state_up=up)
        if not up:
            self.addCleanup(self.refetch, self.router)
            self.addCleanup(self.api.update_port, port.id, is_admin_state_up=True)
