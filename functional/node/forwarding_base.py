"""A router whose agent lists port_forwarding, with a VM and a host outside."""

from neutron.api.rpc.callbacks import events

from functional.node import agent, base, objects
from functional.node.base import A
from functional.sandbox import hosts, probes
from functional.sandbox.waiting import wait_until
from tests import payloads

FORWARDED, PORT = "198.18.0.70", 7000
STOCK = ("port_forwarding",)


class ForwardingTest(base.NodeTest):
    extensions = (*agent.OURS, *STOCK)
    prefix = "qrouter-"
    floating_ip = payloads.floating_ip(FORWARDED, None)

    def setUp(self):
        super().setUp()
        self.inside, self.outside = self.vm(A, 11), self.upstream()
        self.router = self.make_router()
        self.namespace = hosts.Namespace(self.prefix + self.router["id"])
        self.gateway = base.device_of(self.router["gw_port"], "qg-")

    def make_router(self):
        return base.usual_router()

    def new_forward(self, ports=PORT, fixed_ports=None, protocol="udp", to=None):
        fixed = (to or self.inside).address()
        return objects.forward(
            self.router, FORWARDED, ports, fixed, fixed_ports, protocol
        )

    def forward(self, *arguments, event=events.CREATED, **options):
        forward = self.new_forward(*arguments, **options)
        self.agent.change(forward, event)
        return forward

    def source_seen(self, port, inside_port=None, protocol="udp", by=None, to=None):
        return probes.forwarded_source(
            by or self.outside,
            to or self.inside,
            (FORWARDED, port),
            inside_port or port,
            protocol,
        )

    def assertForwards(self, port=PORT, *arguments, as_source=None, **options):
        wanted = as_source or self.outside.address()
        wait_until(
            lambda: self.source_seen(port, *arguments, **options) == wanted,
            f"port {port} to be forwarded {arguments}",
        )

    def holds_address(self):
        return f" {FORWARDED}/32" in self.namespace.run("ip", "address")
