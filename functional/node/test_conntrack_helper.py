"""Neutron's conntrack helper extension, beside ours."""

from neutron.agent.l3.extensions import conntrack_helper
from neutron.api.rpc.callbacks import events
from neutron.objects.conntrack_helper import ConntrackHelper

from functional.node import agent, base
from tests import payloads


class ConntrackHelperTest(base.NodeTest):
    extensions = (*agent.OURS, "conntrack_helper")

    def setUp(self):
        self.helpers = []
        self.patch(
            conntrack_helper.ConntrackHelperAgentExtension,
            "_register_rpc_consumers",
            lambda _: None,
        )
        self.patch(
            conntrack_helper.resources_rpc.ResourcesPullRpcApi,
            "bulk_pull",
            lambda *_, filter_kwargs: [
                h for h in self.helpers if h.router_id == filter_kwargs["router_id"]
            ],
        )
        super().setUp()

    def test_a_deletion_that_was_missed_is_made_up_after_another_routers_update(self):
        router, other = self.build(payloads.router()), self.build(payloads.router())
        namespace = base.namespace_of(router)
        self.helpers.append(
            ConntrackHelper(
                id=payloads.new_id(),
                router_id=router["id"],
                helper="tftp",
                protocol="udp",
                port=69,
            )
        )
        extension = self.agent.l3_ext_manager["conntrack_helper"].obj
        extension._handle_notification(None, None, self.helpers, events.CREATED)
        self.build(other)
        self.assertIn("--helper tftp", namespace.run("iptables-save"))
        self.helpers.clear()
        self.build(router)
        self.assertNotIn("--helper tftp", namespace.run("iptables-save"))
