"""The base of tests that drive an in-process agent."""

import contextlib
import ipaddress
import logging
from unittest import mock

import fixtures
import testtools

from functional import convergence
from functional.node import agent
from functional.node.route_plugin import RoutePlugin
from functional.sandbox import command, config, hosts
from functional.sandbox.assertions import ConnectivityAssertions
from functional.sandbox.waiting import wait_until
from functional.sandbox.writes import Writes
from l3_route_agent.agent.neutron.routers.base import ReconciledRouter
from l3_route_agent.cli import main
from l3_route_agent.state import State
from tests import payloads

A, B, OUTSIDE = 1, 2, 100
GATEWAY_IP = "198.18.0.2"
FLOATING_IP = "198.18.0.50"


def usual_router(**fields):
    """Two dual-stack subnets, a gateway, and a floating IP for 10.1.0.10."""
    fields.setdefault("floating_ips", [payloads.floating_ip(FLOATING_IP, "10.1.0.10")])
    return payloads.router(
        payloads.port(A, "10.1.0.1/24", "2001:db8:1::1/64"),
        payloads.port(B, "10.2.0.1/24", "2001:db8:2::1/64"),
        gateway=payloads.port(OUTSIDE, f"{GATEWAY_IP}/24", "2001:db8:100::2/64"),
        **fields,
    )


def namespace_of(payload):
    return hosts.Namespace("qrouter-" + payload["id"])


def device_of(port, prefix="qr-"):
    return prefix + port["id"][:11]


class NodeTest(ConnectivityAssertions, testtools.TestCase):
    connectivity_timeout = 15
    extensions = agent.OURS
    with_route_plugin = False

    def setUp(self):
        super().setUp()
        self.ovs = agent.open_vswitch()
        self.logs = self.useFixture(
            fixtures.FakeLogger("l3_route_agent", level=logging.INFO)
        )
        self.server = agent.Server()
        if self.with_route_plugin:
            # It must outlast the agent, whose last reports would wait for a timeout.
            self.plugin = RoutePlugin(self.server)
            self.addCleanup(self.plugin.stop)
        self.settings = {}
        # Routers that a test leaves short of their payload on purpose.
        self.unconverged = set()
        self.agent = agent.Agent(self.server, self.extensions)
        self.addCleanup(self._remove_routers)

    def tearDown(self):
        for router_id, payload in self.server.routers.items():
            ours = isinstance(self.agent.router_info.get(router_id), ReconciledRouter)
            if ours and router_id not in self.unconverged:
                convergence.assert_converged(payload, timeout=10, **self.settings)
        super().tearDown()

    def _remove_routers(self):
        for router_id in list(self.server.routers):
            self.agent.remove(router_id)
            # An agent without the extension leaves its record for later tests to find.
            State(config.NEUTRON_STATE).forget(router_id)
        self.agent.halt()

    def configure(self, group=None, **options):
        for name, value in options.items():
            agent.cfg.CONF.set_override(name, value, group)
            self.addCleanup(agent.cfg.CONF.clear_override, name, group)
        if "ecmp_idle_timer" in options:
            self.settings["idle_seconds"] = options["ecmp_idle_timer"]
        if "ovs_use_veth" in options:
            self.settings["use_veth"] = options["ovs_use_veth"]

    def restart(self, extensions=agent.OURS):
        self.agent.halt()
        self.agent = agent.Agent(self.server, extensions)
        for router_id in list(self.server.routers):
            self.agent.process(self.server.fetch(router_id))

    def build(self, payload):
        self.agent.update(payload)
        return payload

    def host(self, network, *addresses, gateways=None):
        """By default, its gateways are its subnets' first addresses."""
        if gateways is None:
            gateways = [ipaddress.ip_interface(a).network[1] for a in addresses]
        host = hosts.Host(
            self.ovs, agent.BRIDGE, addresses=addresses, gateways=gateways, tag=network
        )
        self.addCleanup(host.destroy)
        return host

    def vm(self, network, number=10):
        return self.host(
            network, f"10.{network}.0.{number}/24", f"2001:db8:{network}::{number}/64"
        )

    def upstream(self):
        return self.host(
            OUTSIDE,
            "198.18.0.1/24",
            "2001:db8:100::1/64",
            gateways=[GATEWAY_IP, "2001:db8:100::2"],
        )

    def release(self, payload):
        """Its exit status and warnings. Its own process could not reach our server."""
        with (
            mock.patch("l3_route_agent.cli.server.fetch_router", return_value=payload),
            mock.patch("l3_route_agent.cli.base.Command.warn") as warn,
        ):
            return main.main([*command.FILE_OPTIONS, "release"]), str(warn.mock_calls)

    def log_lines(self, *words):
        lines = self.logs.output.splitlines()
        return [line for line in lines if all(word in line for word in words)]

    def assertStatus(self, floating_ip, status):
        wait_until(
            lambda: self.server.statuses.get(floating_ip["id"]) == status,
            lambda: f"{floating_ip['id']} to be {status}: {self.server.statuses}",
        )

    @contextlib.contextmanager
    def assertWritesNothing(self, payload):
        """No change in its namespace or in OVSDB, by their own account."""
        namespace = namespace_of(payload)
        wait_until(
            lambda: not namespace.run("ip", "address", "show", "tentative"),
            "the link-local addresses to settle",
        )
        before = self.ovs.vsctl("get", "Open_vSwitch", ".", "next_cfg")
        with Writes(namespace) as writes:
            yield
        self.assertEqual({}, writes.seen)
        self.assertEqual(before, self.ovs.vsctl("get", "Open_vSwitch", ".", "next_cfg"))
