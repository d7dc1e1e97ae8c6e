"""One node of an HA router. functional/cluster has the tests that need two."""

import contextlib

import psutil

from functional import convergence
from functional.node import base
from functional.node.base import FLOATING_IP, A, B
from functional.sandbox import command, probes
from functional.sandbox.advertisements import (
    ROUTER_SOLICITATION,
)
from functional.sandbox.capture import Capture
from functional.sandbox.processes import terminate
from functional.sandbox.waiting import wait_until
from l3_route_agent.agent.locks import Busy
from l3_route_agent.agent.reconcile import drift
from tests import payloads

FAR, FAR_V6 = "172.16.0.1", "2001:db8:f::1"


def daemons_of(router):
    return [
        process
        for process in psutil.process_iter(["name", "cmdline", "status"])
        if router["id"] in " ".join(process.info["cmdline"] or ())
        and process.info["status"] != psutil.STATUS_ZOMBIE
    ]


def stop_keepalived(router):
    terminate(each for each in daemons_of(router) if each.info["name"] == "keepalived")


def wait_for_promotion(agent, router):
    """Neutron drops a demotion that comes while it is still delaying a promotion."""
    info = agent.router_info[router["id"]]
    wait_until(
        lambda: info.ha_state == "primary" and not agent._transition_states,
        "the agent to act on the promotion",
    )


class HaNodeTest(base.NodeTest):
    def setUp(self):
        super().setUp()
        self.client, self.outside = self.vm(A), self.upstream()
        self.appliances = [self.vm(B, 11), self.vm(B, 12)]
        for each in self.appliances:
            each.add_address(FAR, "lo")
        routes = [payloads.route(f"{FAR}/32", a.address()) for a in self.appliances]
        self.router = payloads.with_vrrp(base.usual_router(routes=routes), "DOWN")
        self.namespace = base.namespace_of(self.router)
        (self.floating_ip,) = self.router["_floatingips"]

    def activate(self):
        self.router["_ha_interface"]["status"] = "ACTIVE"
        self.build(self.router)
        self.assertReaches(self.outside, self.client, at=FLOATING_IP)
        convergence.assert_converged(self.router)

    def activate_with_no_pass(self):
        self.router["_ha_interface"]["status"] = "ACTIVE"
        self.patch(drift, "_POLL_SECONDS", 3600)
        self.restart()
        self.patch(self.agent, "_enqueue_state_change", lambda *_: None)
        self.patch(self.agent.services.ha_rounds, "join", lambda *_: None)
        self.build(self.router)
        self.assertReaches(self.outside, self.client, at=FLOATING_IP)

    def demote(self):
        wait_until(lambda: self.listed()["Role"] == "active", "the role to be listed")
        stop_keepalived(self.router)
        wait_until(lambda: self.listed()["Role"] == "standby", "the role to be listed")

    def listed(self):
        return command.table("list")[1][0]

    def visited(self):
        with contextlib.suppress(Busy):
            self.agent.services.watcher.find(self.namespace.namespace).maintain(
                urgent=True
            )
            return True

    @contextlib.contextmanager
    def assertSilent(self):
        ports = (*self.router["_interfaces"], self.router["gw_port"])
        macs = {each["mac_address"] for each in ports}
        with contextlib.ExitStack() as stack:
            captures = [
                stack.enter_context(Capture(host))
                for host in (self.client, self.outside, *self.appliances)
            ]
            yield
            heard = [packet for each in captures for packet in each.packets()]
        self.assertEqual([], [each for each in heard if each.source_mac in macs])

    @contextlib.contextmanager
    def assertSolicitsRouters(self):
        mac = self.router["gw_port"]["mac_address"]
        with Capture(self.outside) as capture:
            yield
            wait_until(
                lambda: any(
                    each.payload[0] == ROUTER_SOLICITATION
                    for each in capture.packets(protocol="icmpv6", source_mac=mac)
                ),
                "a router solicitation",
            )

    def assertForwardsNothing(self, holder):
        """As if a switch had flooded a packet that was meant for the active node."""
        mac = self.router["_interfaces"][0]["mac_address"]
        self.client.run(*f"ip neigh replace fe80::1 lladdr {mac} dev eth0".split())
        self.client.run(*f"ip route replace {FAR_V6} via fe80::1 dev eth0".split())
        with self.assertSilent():
            self.assertIsNone(probes.source_seen(self.client, holder, FAR_V6))
