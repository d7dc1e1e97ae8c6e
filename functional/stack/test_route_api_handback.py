"""A route is ACTIVE only while the real agent, with the extension, holds it."""

import concurrent.futures
import shlex

from functional.sandbox import client, command, config, processes, seal
from functional.sandbox.stack import router_namespace
from functional.sandbox.waiting import wait_until
from functional.stack import route_api
from functional.stack.route_api import OWNER


class HandBackTest(route_api.RouteApiTestCase):
    def test_the_status_lapses_and_returns_with_the_extension(self):
        network = self.cloud.network("own", self.deployment.tenant_cidrs()[0])
        self.router = self.own_router(network)
        route = self.route(nexthop_port_id=self.cloud.vm("vm", network).port.id)
        self.assertStatus(route, "ACTIVE")

        (agent,) = self.api.agents(agent_type="L3 agent", host=seal.HOSTNAME)
        self.api.remove_router_from_agent(agent, self.router)
        self.assertStatus(route, "PENDING", "not on any agent", timeout=0)
        self.api.add_router_to_agent(agent, self.router)
        self.assertStatus(route, "ACTIVE")

        try:
            excluded = {"l3_route_agent": {"exclude_routers": self.router.id}}
            self.stack.restart_l3_agent(overrides=excluded)
            self.assertStatus(route, "PENDING", "has not reported")
            self.stack.restart_l3_agent(extensions=())
            self.assertStatus(route, "PENDING", "lacks the l3_route_agent extension")
        finally:
            self.stack.restart_and_sync()
        self.assertStatus(route, "ACTIVE")

        # The namespace, and all that the agent knew of it, go with the move.
        self.api.delete_port(route["nexthop_port_id"])
        self.api.remove_router_from_agent(agent, self.router)
        wait_until(lambda: not router_namespace(self.router.id).exists(), "it to leave")
        self.api.add_router_to_agent(agent, self.router)
        self.settle(self.router)
        self.assertInKernel(route, "unreachable")
        OWNER.delete(route)
        self.assertInKernel(route, None)

    def test_release_waits_asks_the_server_and_advises_no_backup(self):
        network = self.cloud.network("own", self.deployment.tenant_cidrs()[0])
        self.router = self.own_router(network)
        first, backup = (self.cloud.vm("vm", network) for _ in range(2))
        route = self.route(nexthop=first.address())
        self.route(
            destination=route["destination"], nexthop=backup.address(), distance=2
        )
        self.assertStatus(route, "ACTIVE", "answers")
        file = seal.STATE / "queue-manager.ini"
        config.write_ini(file, {"oslo_messaging_rabbit": {"use_queue_manager": True}})
        words = f"--config-file={file}", "release", self.router.id
        self.assertIn("--wait", command.attempt(*words).stderr)

        excluded = {"l3_route_agent": {"exclude_routers": self.router.id}}
        try:
            with concurrent.futures.ThreadPoolExecutor() as pool:
                waiting = pool.submit(command.attempt, *words, "--wait", "100")
                self.stack.restart_l3_agent(overrides=excluded)
        finally:
            self.stack.restart_and_sync()
        result = waiting.result()
        self.assertEqual(0, result.returncode, result.stderr)
        program, *advice = shlex.split(result.stderr.splitlines()[-1])
        self.assertEqual("openstack", program)
        processes.run(*client.command(), *advice)
        self.assertEqual(
            [{"destination": route["destination"], "nexthop": first.address()}],
            self.api.get_router(self.router.id).routes,
        )
