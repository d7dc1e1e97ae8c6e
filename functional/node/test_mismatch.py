"""A Neutron whose private methods no longer take our calls."""

from unittest import mock

from neutron.agent.l3 import ha_router

from functional.node import agent, base
from l3_route_agent.agent.neutron.routers.base import ReconciledRouter
from tests import payloads


class MismatchTest(base.NodeTest):
    def test_ours_forward_untouched_and_no_other_is_taken(self):
        vm, outside = self.vm(base.A), self.upstream()
        ours, new = self.build(base.usual_router()), payloads.router()
        self.assertReaches(outside, vm, at=base.FLOATING_IP)
        self.agent.halt()
        self.server.routers[new["id"]] = new
        with self.assertWritesNothing(ours):
            name = "_init_keepalived_manager"
            with mock.patch.object(ha_router.HaRouter, name, lambda _: None):
                self.agent = agent.Agent(self.server)
            self.agent.periodic_sync_routers_task(None)
            self.agent.notify(new["id"])
            payload = self.server.fetch(ours["id"])
            self.assertRaises(RuntimeError, self.agent.process, payload)
        self.assertReaches(outside, vm, at=base.FLOATING_IP, timeout=0)
        self.assertNotIsInstance(self.agent.router_info[new["id"]], ReconciledRouter)
        self.assertTrue(self.log_lines("does not fit", f"HaRouter.{name}"))

        self.restart()
        for router in self.agent.router_info.values():
            self.assertIsInstance(router, ReconciledRouter)
