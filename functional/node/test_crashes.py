"""Faults in the middle of an update leave other traffic alone, and are made good."""

import concurrent.futures
import contextlib
import copy
import itertools
import os
import signal

from functional import convergence
from functional.node import base, privileged_calls
from functional.node.base import FLOATING_IP, A, B
from functional.node.privileged_calls import PrivilegedCalls
from functional.sandbox.privsep import privileged_daemon
from functional.sandbox.stream import Stream
from functional.sandbox.waiting import wait_until
from l3_route_agent.dataplane.context import privileged
from tests import payloads

MOVING_IP = "198.18.0.60"


class Killed(BaseException):
    """No handler of the agent's catches it, just as none runs after SIGKILL."""


class CrashTest(base.NodeTest):
    def setUp(self):
        super().setUp()
        self.router = self.build(base.usual_router())
        self.steady, self.outside = self.vm(A), self.upstream()
        self.targets = self.vm(B), self.vm(B, 11)
        self.assertReaches(self.steady, self.outside)

    def variant(self, number):
        """Each differs from the one before in every kind of object."""
        router, side = copy.deepcopy(self.router), number % 2
        router["_interfaces"].append(payloads.port(3 + side, f"10.{3 + side}.0.1/24"))
        router["routes"] = [payloads.route("172.16.0.0/16", f"10.{3 + side}.0.9")]
        router["_floatingips"] += [
            payloads.floating_ip(MOVING_IP, self.targets[side].address()),
            payloads.floating_ip(f"198.18.0.{70 + side}", "10.2.0.99"),
        ]
        return router

    def at_every_phase(self, interrupt):
        """`interrupt(payload, n)` breaks call n, and returns the calls it saw."""
        self.agent.update(self.variant(0))
        with (
            Stream(self.steady, self.outside, self.outside.address()) as untouched,
            Stream(
                self.outside, self.targets[0], MOVING_IP, also=self.targets[1:]
            ) as moved,
        ):
            wait_until(lambda: moved.arrivals, "the flow to start")
            for phase in itertools.count(1):
                payload = self.variant(phase)
                self.server.routers[payload["id"]] = payload
                calls = interrupt(payload, phase)
                convergence.assert_converged(payload)
                wait_until(
                    lambda phase=phase: (
                        moved.arrivals[-1].host is self.targets[phase % 2]
                    ),
                    f"the flow to follow its floating IP after a fault at {calls[-1]}",
                    timeout=10,
                )
                if len(calls) < phase:
                    break
        self.assertIn("sweep_connections", calls)
        self.assertEqual(([], {FLOATING_IP}), (untouched.lost, untouched.sources))

    def test_the_agent_dies(self):
        def interrupt(payload, phase):
            def die(number, _name):
                if number == phase:
                    raise Killed

            self.agent.services.watcher.stop()
            with PrivilegedCalls(die) as calls, contextlib.suppress(Killed):
                self.agent.process(copy.deepcopy(payload))
            self.restart()
            return calls.names

        self.at_every_phase(interrupt)

    def test_the_privileged_daemon_dies(self):
        def interrupt(payload, phase):
            def kill(number, _name):
                if number == phase:
                    privileged_calls.kill_daemon()

            with PrivilegedCalls(kill) as calls:
                self.agent.process(copy.deepcopy(payload))
            return calls.names

        self.at_every_phase(interrupt)

    def test_the_privileged_daemon_dies_with_a_request_unread(self):
        pid = privileged_daemon().pid
        os.kill(pid, signal.SIGSTOP)
        channel = privileged.channel
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            update = pool.submit(self.agent.update, self.variant(0))
            wait_until(lambda: channel.outstanding_msgs, "a request")
            os.kill(pid, signal.SIGKILL)
            update.result(30)
        self.assertReaches(self.outside, self.targets[0], at=MOVING_IP)

    def test_an_update_arrives_while_ovsdb_is_down(self):
        self.agent.halt()
        self.configure("OVS", ovsdb_timeout=1)
        self.restart()
        payload = self.variant(0)
        self.ovs.ovsdb.kill()
        try:
            self.agent.update(payload, wire=False)
        finally:
            # The userspace datapath forwards nothing while its database is away.
            self.ovs.ovsdb.start()
        self.assertIn(MOVING_IP, base.namespace_of(payload).run("ip", "address"))
        self.assertTrue(self.log_lines(payload["id"], "OVSDB did not answer"))
        self.assertReaches(self.outside, self.targets[0], at=MOVING_IP)
        convergence.assert_converged(payload)

    def test_ports_come_back_after_vswitchd_restarts(self):
        for restart in (self.ovs.vswitchd.stop, self.ovs.vswitchd.kill):
            restart()
            self.ovs.vswitchd.start()
            convergence.assert_converged(self.router)
            self.agent.wire(self.router)
            self.assertReaches(self.outside, self.steady, at=FLOATING_IP)

    def test_a_failing_router_is_retried_and_holds_up_no_other(self):
        port = payloads.port(3, "10.3.0.1/24")
        stuck = payloads.router(port)
        # Its port's name is taken, on another bridge.
        self.ovs.add_bridge("br-other")
        self.addCleanup(self.ovs.vsctl, "--if-exists", "del-br", "br-other")
        self.ovs.vsctl("add-port", "br-other", base.device_of(port))
        self.agent.update(stuck)
        self.assertTrue(self.log_lines(stuck["id"], base.device_of(port)))

        self.agent.update(self.variant(0))
        self.assertReaches(self.outside, self.targets[0], at=MOVING_IP)
        wait_until(lambda: self.server.fetches >= 2, "retries")
        self.ovs.vsctl("del-br", "br-other")
        convergence.assert_converged(stuck)

    def test_a_fetch_is_retried_after_the_agent_has_given_up(self):
        payload = self.server.routers[self.router["id"]] = self.variant(0)
        self.server.failure = ConnectionError("the database is away")
        self.agent.routers_updated(self.agent.context, [payload["id"]])
        wait_until(lambda: self.server.fetches > 6, "more than the agent's own tries")
        self.server.failure = None
        convergence.assert_converged(payload)

    def test_a_status_report_that_fails_after_a_restart_is_retried(self):
        (floating_ip,) = self.router["_floatingips"]
        self.assertStatus(floating_ip, "ACTIVE")
        self.server.statuses[floating_ip["id"]] = "DOWN"
        self.server.failure = TimeoutError("no reply")
        with Stream(self.steady, self.outside, self.outside.address()) as untouched:
            self.restart()
            wait_until(lambda: len(self.log_lines("cannot report")) > 1, "a retry")
            self.server.failure = None
            self.assertStatus(floating_ip, "ACTIVE")
        self.assertEqual([], untouched.lost)
