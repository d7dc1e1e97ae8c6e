"""Loads the extension into the tests' agents, and adapts the helpers that need it.

docs/compatibility.md lists each adaptation.
"""

import json
import types

from neutron.agent.l3 import agent, l3_agent_extensions_manager

from functional.sandbox.hosts import Namespace
from functional.sandbox.processes import run
from functional.sandbox.stack import EXTENSION
from functional.sandbox.waiting import wait_until
from functional.upstream.harness import Sandboxed
from l3_route_agent.agent import node as node_module
from l3_route_agent.agent.pushes import Pushes
from l3_route_agent.dataplane.ruleset import TABLE
from l3_route_agent.model.nat import Set
from l3_route_agent.ovs.ports import IntegrationBridge

_REPORT_SECONDS = 30
_UNUSED_ADDRESS = "19.4.4.9"


class WithExtension(Sandboxed):
    router_package = "l3_route_agent"

    def setUp(self):
        self.wrap(agent.L3NATAgent, "init_extension_manager", self._load_extension)
        self.wrap(IntegrationBridge, "write", _write_and_wire)
        # The tests keep RPC servers from starting, and stopping one waits for that.
        self.patch(Pushes, "stop", lambda _pushes: None)
        self.patch(node_module, "get_subnets", lambda _network_id: [])
        super().setUp()
        # Tests set this mock's answer, and the extension has put a wrapper around it.
        self.mock_plugin_api = types.SimpleNamespace(
            get_router_ids=self.mock_plugin_api.get_router_ids,
            get_routers=self._unwrapped_get_routers,
        )

    def generate_router_info(self, *arguments, **keywords):
        # The tests route via the gateway's own address, which the API would refuse.
        router = super().generate_router_info(*arguments, **keywords)
        router["gw_port"]["fixed_ips"][0]["ip_address"] = _UNUSED_ADDRESS
        return router

    def manage_router(self, agent, router):
        managed = super().manage_router(agent, router)
        self.assertTrue(_node_of(agent).reporter.wait_until_sent(_REPORT_SECONDS))
        return managed

    def _assert_snat_chains(self, router):
        super()._assert_snat_chains(router)
        gateway_address = router.get_ex_gw_port()["fixed_ips"][0]["ip_address"]
        self.assertEqual({"ipv4": gateway_address}, _map(router, Set.GATEWAY_SOURCE))

    def _assert_floating_ip_chains(self, router):
        wanted = {
            each["fixed_ip_address"]: each["floating_ip_address"]
            for each in router.get_floating_ips()
        }
        self.assertTrue(wanted)
        self.assertEqual(wanted, _map(router, Set.FIXED_TO_FLOATING))

    def _load_extension(self, init_extension_manager, connection):
        # This late, because the tests of other extensions overwrite the option.
        starting = init_extension_manager.__self__
        conf = starting.conf
        l3_agent_extensions_manager.register_opts(conf)
        conf.set_override("extensions", [EXTENSION, *conf.agent.extensions], "agent")
        self._unwrapped_get_routers = connection.get_routers
        init_extension_manager(connection)
        node = _node_of(starting)
        self.assertIsNotNone(node, "the extension left routers on the stock classes")
        self.addCleanup(node.stop)


def _node_of(l3_agent):
    return l3_agent.l3_ext_manager[EXTENSION].obj.node


def _write_and_wire(write, ports):
    """No L2 agent runs. For stock, the tests mock the dead VLAN away."""
    failures = write(ports)
    for port in ports:
        run("ovs-vsctl", "clear", "Port", port.name, "tag", "vlan_mode", "trunks")
    bridge = write.__self__
    wait_until(
        lambda: all(bridge.rows()[port.name].wired for port in ports),
        "the extension to see its ports wired",
    )
    return failures


def _map(router, name):
    command = ("nft", "--json", "list", "map", "inet", TABLE, name)
    _version, listed = json.loads(Namespace(router.ns_name).run(*command))["nftables"]
    return dict(listed["map"].get("elem", ()))
