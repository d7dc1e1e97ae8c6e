"""The agent, the server, the broker and ovsdb-server each go away and come back."""

import contextlib
import fcntl
import json

import psutil

from functional import convergence
from functional.sandbox import config, database, processes, seal, services
from functional.sandbox.stack import router_namespace
from functional.sandbox.waiting import wait_until
from functional.sandbox.writes import Writes
from functional.stack import agent_process, tenant_base
from functional.stack.routers import device_of, programs_serving
from functional.stack.traffic import Traffic, wait_for_paths

NEW_DESTINATION = "172.20.1.1"


def blocked_status_updates():
    waiting = (
        "SELECT 1 FROM information_schema.innodb_trx WHERE trx_state = 'LOCK WAIT'"
    )
    return len(services.sql(waiting))


@contextlib.contextmanager
def crashed(daemon):
    daemon.kill_group()
    try:
        yield
    finally:
        daemon.start()


class RestartTest(tenant_base.TenantTestCase):
    overrides = {"DEFAULT": {"rpc_response_timeout": 5}}  # noqa: RUF012

    def start_agent(self):
        self.stack.start_l3_agent()
        self.stack.wait_for_sync()

    def add_route(self):
        route = (f"{NEW_DESTINATION}/32", self.tenant.in_b.address())
        self.serve(NEW_DESTINATION, self.tenant.in_b)
        self.cloud.add_routes(self.router, route)
        self.addCleanup(self.cloud.remove_routes, self.router, route)

    def assertRouteArrives(self):
        a, b = self.tenant.in_a, self.tenant.in_b
        self.assertReaches(a, b, at=NEW_DESTINATION, timeout=120)

    @contextlib.contextmanager
    def assertWritesNothing(self):
        self.settle(self.router)
        wait_until(
            lambda: not self.namespace.run("ip", "-6", "address", "show", "tentative"),
            "the kernel to finish with its own addresses",
        )
        with Writes(self.namespace) as writes:
            yield
        self.assertEqual({}, writes.seen)

    def test_agent_restart_loses_nothing_and_writes_nothing(self):
        with self.assertLossless(), self.assertWritesNothing():
            self.restart()

    def test_status_report_that_times_out_in_the_first_pass_is_retried(self):
        tenant = self.tenant
        with self.assertLossless(), database.connect(autocommit=False) as lock_holder:
            self.stop_agent()
            floating_ip = self.floating_ip(tenant.in_b, tenant.external)
            lock_holder.cursor().execute(
                "SELECT id FROM floatingips WHERE id = %s FOR UPDATE", [floating_ip.id]
            )
            self.start_agent()
            self.assertLogged("cannot report floating IP statuses", "MessagingTimeout")
            address = floating_ip.floating_ip_address
            self.assertReaches(tenant.outside, tenant.in_b, at=address)
            wait_until(lambda: blocked_status_updates() > 1, "a second report")
            lock_holder.rollback()
            self.cloud.wait_for_status(floating_ip, "ACTIVE")

    def test_change_whose_notification_the_broker_loses_is_applied(self):
        agent = agent_process.worker(self.stack)
        with self.assertLossless():
            self.stack.broker.stop()
            # The agent's queue went with the broker, and now cannot be back in time.
            with contextlib.ExitStack() as frozen:
                try:
                    self.assertLogged("AMQP server", "is unreachable")
                    agent.suspend()
                    frozen.callback(agent.resume)
                finally:
                    self.stack.broker.start()
                self.add_route()
            self.assertRouteArrives()
            self.assertLogged("The broker is back")

    def test_the_server_knows_which_versions_to_push_to_it(self):
        ((versions,),) = services.sql(
            "SELECT resource_versions FROM agents WHERE topic = 'l3_agent'"
        )
        self.assertEqual(
            {"Port", "PortForwarding", "Subnet"}, json.loads(versions).keys()
        )

    def test_drift_is_repaired_without_the_server_and_changes_follow_it(self):
        # Or the last test's clean-up could still be on its way to the agent.
        self.settle(self.router)
        with self.assertLossless():
            payload = self.stack.payload(self.router.id)
            with crashed(self.stack.rpc_server):
                self.add_route()
                self.assertLogged("Timeout in RPC method sync_routers")
                self.namespace.run("ip", "route", "delete", "default")
                convergence.assert_converged(payload)
            self.assertRouteArrives()

    def test_port_forward_works_after_the_router_goes_down_and_up(self):
        wait_for_paths([self.tenant.port_forward])
        self.api.update_router(self.router.id, is_admin_state_up=False)
        wait_until(lambda: not self.namespace.exists(), "the namespace to go")
        self.api.update_router(self.router.id, is_admin_state_up=True)
        wait_for_paths(self.tenant.paths)

    def test_what_is_removed_while_the_agent_is_stopped_leaves_nothing(self):
        cidr4, cidr6 = self.deployment.tenant_cidrs()
        plain = self.cloud.network("plain", cidr4)
        slaac = self.cloud.slaac_network(cidr6)
        stripped = self.own_router(plain, gateway=self.public)
        doomed = self.cloud.router("doomed", gateway=self.public)
        self.api.add_interface_to_router(doomed, subnet=slaac.subnet(6).id)
        devices = {
            device_of(port)
            for router in (stripped, doomed)
            for port in self.api.ports(device_id=router.id)
        }

        def remains():
            namespace = router_namespace(doomed.id)
            links = processes.run("ip", "-brief", "link")
            links += router_namespace(stripped.id).run("ip", "-brief", "link")
            return {
                *([namespace.namespace] if namespace.exists() else []),
                *devices.intersection(self.stack.ovs.ports(config.INTEGRATION_BRIDGE)),
                *(device for device in devices if device in links),
                *programs_serving(doomed),
            }

        self.settle(stripped)
        self.settle(doomed)
        wait_until(lambda: remains() > {*devices, "haproxy", "radvd"}, "all to be made")
        self.stop_agent()
        self.api.remove_interface_from_router(stripped, subnet=plain.subnet().id)
        self.api.update_router(stripped.id, external_gateway_info={})
        self.api.remove_interface_from_router(doomed, subnet=slaac.subnet(6).id)
        self.api.delete_router(doomed.id)
        self.start_agent()
        wait_until(lambda: not remains(), lambda: f"these to go: {remains()}", 60)

    def test_a_namespace_that_is_deleted_takes_its_daemons_along(self):
        slaac = self.cloud.slaac_network(self.deployment.tenant_cidrs()[1])
        router = self.own_router()
        self.api.add_interface_to_router(router, subnet=slaac.subnet(6).id)
        self.addCleanup(
            self.api.remove_interface_from_router, router, subnet=slaac.subnet(6).id
        )
        wait_until(lambda: programs_serving(router) >= {"haproxy", "radvd"}, "both")
        self.settle(router)
        name = router_namespace(router.id).namespace
        former = set(processes.run("ip", "netns", "pids", name).split())
        self.assertLessEqual(2, len(former))
        processes.run("ip", "netns", "delete", name)
        wait_until(
            lambda: not any(psutil.pid_exists(int(each)) for each in former),
            "its daemons to end",
        )
        wait_until(lambda: programs_serving(router) >= {"haproxy", "radvd"}, "new ones")

    def test_agent_killed_amid_an_update_finishes_it_when_it_is_back(self):
        tenant = self.tenant
        network = self.cloud.network("late", self.deployment.tenant_cidrs()[0])
        vm = self.cloud.vm("late", network)
        lock = seal.STATE / "nft.lock"
        self.addCleanup(self._ensure_agent_runs)

        def nft_is_held():
            commands = (
                each.info["cmdline"] for each in psutil.process_iter(["cmdline"])
            )
            return any(str(lock) in (words or ()) for words in commands)

        # Ports are plugged before NAT is written, and addressed after.
        with self.assertLossless():
            with lock.open("w") as held:
                fcntl.flock(held, fcntl.LOCK_EX)
                wrapper = tenant_base.wrap_program("nft", f'flock {lock} $real "$@"')
                self.addCleanup(wrapper.unlink)
                port = self.cloud.attach(self.router, network)
                self.addCleanup(
                    self.api.remove_interface_from_router, self.router, port=port.id
                )
                wait_until(nft_is_held, "the update to reach its NAT")
                agent_process.crash(self.stack)
            (link,) = self.namespace.ip("address", "show", tenant.device(network))
            self.assertNotIn("inet", [each["family"] for each in link["addr_info"]])
            self.start_agent()
            self.assertReaches(vm, tenant.outside, as_source=tenant.gateway_address)

    def test_ovsdb_restart_leaves_routers_alone_and_ports_can_be_plugged_after(self):
        # The userspace datapath stops with the database, so loss would prove nothing.
        tenant = self.tenant
        wait_for_paths(tenant.paths)
        traffic = Traffic(tenant.paths, tenant.forbidden)
        with traffic, self.assertWritesNothing():
            self.stack.ovs.ovsdb.restart()
            _, _, vm = self.own_router_with_vm(self.public)
            self.assertReaches(vm, self.upstream, timeout=90)
        self.assertEqual([], traffic.broken_sessions + traffic.leaks())
