"""Routed networks, where a test needs a payload or an outage at a chosen moment."""

import json
import threading

from functional.node import base
from functional.sandbox import command
from functional.sandbox.waiting import wait_until
from l3_route_agent.model import ip
from l3_route_agent.model.segments import NetworkSubnet
from tests import payloads

ROUTED = "198.19.1.7"


class SegmentsTest(base.NodeTest):
    def wait_for_gateway_state(self, router, state):
        def shown():
            result = command.attempt("show", router["id"], "-f", "json")
            return result.stdout and json.loads(result.stdout)["gateway"][0]["state"]

        wait_until(lambda: shown() == state, f"the gateway to be {state}")

    def test_a_gateway_with_a_deferred_address_is_pending_and_then_works(self):
        router = base.usual_router()
        (floating_ip,) = router["_floatingips"]
        port = router["gw_port"]
        kept = "id", "network_id", "mac_address", "admin_state_up"
        self.build(router | {"gw_port": {k: port[k] for k in kept} | {"fixed_ips": []}})
        vm = self.vm(base.A)
        self.assertReaches(vm, self.vm(base.B))
        self.wait_for_gateway_state(router, "pending: no address yet")
        self.assertEqual("DOWN", self.server.statuses.get(floating_ip["id"], "DOWN"))

        self.server.routers[router["id"]] = router
        self.agent.services.notice_port(
            port | {"device_id": router["id"], "device_owner": "network:router_gateway"}
        )
        self.assertReaches(vm, self.upstream(), as_source=base.FLOATING_IP)
        self.assertStatus(floating_ip, "ACTIVE")
        self.wait_for_gateway_state(router, "up")

    def test_a_failed_look_up_keeps_what_works_and_is_tried_again(self):
        working = payloads.floating_ip(ROUTED, "10.1.0.10")
        new = payloads.floating_ip("198.19.1.8", "10.1.0.11")
        self.server.subnets = [NetworkSubnet(ip.parse_prefix("198.19.1.0/24"), None)]
        router = self.build(base.usual_router(floating_ips=[working]))
        self.assertStatus(working, "ACTIVE")

        answering = threading.Event()

        def get_subnets(_network_id):
            if not answering.is_set():
                raise TimeoutError("no answer")
            return self.server.subnets

        self.server.get_subnets = get_subnets
        with self.assertWritesNothing(router):
            self.restart()
        router["_floatingips"].append(new)
        self.build(router)
        self.assertTrue(self.log_lines(new["id"], "the server has not said why"))
        answering.set()
        self.assertStatus(new, "ACTIVE")
