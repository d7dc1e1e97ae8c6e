"""The rates that Neutron's QoS extensions deliver on our routers."""

import socket
import time

from neutron.agent.l3.extensions.qos import base as qos
from neutron.objects.qos import policy, rule

from functional.node import agent, base
from functional.node.base import FLOATING_IP, A
from functional.sandbox import probes, queues
from tests import payloads

QOS = "fip_qos", "gateway_ip_qos"
KBPS = {
    "floating": {"ingress": 400, "egress": 800},
    "gateway": {"ingress": 1200, "egress": 600},
}
_BURST_KB = 80
_DATA = bytes(1000)
# tc counts the headers too.
_FRAME_KB = (len(_DATA) + 42) * 8 / 1000
_OFFERED_KBPS = 2400
_SECONDS = 3


def limits(rates):
    rules = [
        rule.QosBandwidthLimitRule(
            direction=direction, max_kbps=rate, max_burst_kbps=_BURST_KB
        )
        for direction, rate in rates.items()
    ]
    return policy.QosPolicy(id=payloads.new_id(), rules=rules)


def delivered_kbps(sender, target, receiver):
    """Of more than any limit lets through, less the burst."""
    queues.deepen(receiver)
    count = int(_OFFERED_KBPS * _SECONDS / _FRAME_KB)
    began = time.monotonic()
    for number in range(count):
        time.sleep(max(0, began + number * _SECONDS / count - time.monotonic()))
        sender.sendto(_DATA, target)
    spent, arrived = time.monotonic() - began, 0
    receiver.settimeout(0.2)
    with probes.unless_unreachable():
        while receiver.recv(len(_DATA)):
            arrived += 1
    return (arrived * _FRAME_KB - _BURST_KB) / spent


class QosTest(base.NodeTest):
    extensions = QOS

    def setUp(self):
        self.patch(qos.L3QosAgentExtensionBase, "_register_rpc_consumers", lambda _: 0)
        policies = {name: limits(rates) for name, rates in KBPS.items()}
        self.patch(
            qos.resources_rpc.ResourcesPullRpcApi,
            "pull",
            lambda _self, _context, _kind, name: policies[name],
        )
        super().setUp()
        self.outside = self.upstream()
        self.vms = {"floating": self.vm(A), "gateway": self.vm(A, 11)}

    def rates(self, vm):
        with (
            probes.udp_server(self.outside, socket.AF_INET) as far,
            probes.udp_server(vm, socket.AF_INET) as near,
        ):
            target = self.outside.address(), far.getsockname()[1]
            far.settimeout(10)
            near.sendto(b"hello", target)
            _, translated = far.recvfrom(16)
            return {
                "egress": delivered_kbps(near, target, far),
                "ingress": delivered_kbps(far, translated, near),
            }

    def assertLimited(self):
        self.assertReaches(self.outside, self.vms["floating"], at=FLOATING_IP)
        for name, vm in self.vms.items():
            for direction, rate in self.rates(vm).items():
                limit = KBPS[name][direction]
                self.assertAlmostEqual(limit, rate, None, name, delta=limit / 10)

    def test_limits_hold_after_a_takeover_and_on_a_new_gateway_device(self):
        router = base.usual_router()
        router["_floatingips"][0]["qos_policy_id"] = "floating"
        router["external_gateway_info"]["qos_policy_id"] = "gateway"
        self.build(router)
        self.assertLimited()
        self.restart((*agent.OURS, *QOS))
        tables = base.namespace_of(router).run("nft", "list", "tables")
        self.assertIn("l3_route_agent", tables)
        self.assertLimited()
        self.build(router | {"gw_port": base.usual_router()["gw_port"]})
        self.assertLimited()
