"""A Neutron server with agents on several nodes, and none beside it."""

import functools

from functional.sandbox import config
from functional.sandbox.nodes import Node
from functional.sandbox.stack import ACTIVE_LINE, EXTENSION, Stack
from functional.sandbox.waiting import side_by_side, wait_until

# The server takes minutes over all the ports of a node that returns from a crash.
_RETURN_SECONDS = 300


class Cluster(Stack):
    """`modes` gives each node's name its agent_mode. `nodes` has them by name."""

    def __init__(self, modes, overrides=None, tenant_networks="vxlan", **options):
        super().__init__(server=config.overlay_server(tenant_networks), **options)
        self.tenant_networks = tenant_networks
        self._overrides = overrides or {}
        self.nodes = {name: Node(self.ovs, name, mode) for name, mode in modes.items()}

    def start_node(self, node, extensions=None, overrides=None):
        node.boot()
        side_by_side(
            lambda: node.l2_agent.start(timeout=_RETURN_SECONDS),
            lambda: self.restart_agent(node, extensions, overrides),
        )
        self._progress(f"{node} is up, with OVS and both agents ({node.agent_mode})")

    def restart_agent(self, node, extensions=None, overrides=None, wait=True):
        """With `wait`, it returns once the agent has been through its routers."""
        extensions = self._extensions if extensions is None else extensions
        agent = node.l3_agent
        agent.stop()
        node.configure_l3_agent(extensions, self._overrides, overrides or {})
        agent.start()
        if EXTENSION in extensions:
            agent.wait_for(
                lambda: ACTIVE_LINE in agent.log(), "the extension to take over"
            )
        agent.wait_for(lambda: self.rpc.knows_l3_agent(node.name), "its first report")
        for router in self.rpc.sync_routers(None, node.name) if wait else ():
            done = f"Finished a router update for {router['id']}"
            agent.wait_for(lambda done=done: done in agent.log(), done, _RETURN_SECONDS)

    def holders(self, router, address, prefix="qrouter-"):
        """The running nodes whose namespace for the router has that address."""
        return [
            node
            for node in self.nodes.values()
            if node.ovs.vswitchd.running
            and (namespace := node.namespace(prefix + router.id)).exists()
            and f" {address}/" in namespace.run("ip", "-oneline", "address")
        ]

    def active_node(self, router, address, prefix="qrouter-"):
        (node,) = wait_until(
            lambda: len(found := self.holders(router, address, prefix)) == 1 and found,
            f"exactly one node to hold {address}",
            timeout=90,
        )
        return node

    def settle(self, node):
        wait_until(
            lambda: node.command("check").returncode == 0,
            lambda: f"{node} to match: {node.command('check')}",
        )

    def wait_for_bindings(self, cloud, router, active=None):
        """Until the server has bound an HA router's ports to its active node."""
        prefix = "snat-" if router.is_distributed else "qrouter-"
        active = active or self.active_node(
            router, cloud.gateway_address(router), prefix
        )
        wait_until(
            lambda: all(
                (port.binding_host_id, port.status) == (active.name, "ACTIVE")
                for port in cloud.api.ports(device_id=router.id)
                if not port.device_owner.endswith(("ha_interface", "distributed"))
            ),
            f"the server to bind the ports to {active}",
            timeout=90,
        )

    def _start_rpc_server_and_agents(self):
        self.rpc_server.start()
        self._progress("the RPC server is up")
        side_by_side(
            *(functools.partial(self.start_node, n) for n in self.nodes.values())
        )
