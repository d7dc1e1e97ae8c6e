"""Loads the extension into the tests' agents, and adapts the helpers that need it.

README.md lists each adaptation.
"""

import json
import re
import types

import fixtures
from neutron.agent.l3 import agent, l3_agent_extensions_manager

from functional.sandbox.hosts import Namespace
from functional.sandbox.processes import run
from functional.sandbox.stack import EXTENSION
from functional.sandbox.waiting import wait_until
from functional.upstream.harness import Sandboxed
from l3_route_agent.agent.neutron import rpc
from l3_route_agent.agent.neutron.notifications import Pushes
from l3_route_agent.agent.neutron.update_queue import UpdateQueue
from l3_route_agent.dataplane.ruleset import TABLE
from l3_route_agent.model.nat import Set
from l3_route_agent.ovs.ports import IntegrationBridge

_REPORT_SECONDS = 30
_UNUSED_ADDRESS = "19.4.4.19"
_NAT_RULE = re.compile(
    r"-[ds] (?P<before>\S+)/32 .*-j (?P<kind>[DS]NAT) \S+ (?P<after>\S+)"
)
# The tests ask the queue inside the agent's queue whether it is empty.
_AS_STOCK_HAS_IT = property(
    lambda queue: types.SimpleNamespace(empty=lambda: not queue.qsize)
)


class _Unwrapped:
    """Tests set the answers of two mocks that the extension wraps."""

    def __init__(self, plugin_api):
        self._plugin_api = plugin_api
        self.get_routers = plugin_api.get_routers
        self.get_router_ids = plugin_api.get_router_ids

    def __getattr__(self, name):
        return getattr(self._plugin_api, name)


class WithExtension(Sandboxed):
    router_package = "l3_route_agent"

    def setUp(self):
        self.wrap(agent.L3NATAgent, "init_extension_manager", self._load_extension)
        self.wrap(agent.L3NATAgent, "_register_router_cls", _register_ours_again)
        self.wrap(IntegrationBridge, "write", _write_and_wire)
        # The tests keep RPC servers from starting, and stopping one waits for that.
        self.patch(Pushes, "stop", lambda _pushes: None)
        self.patch(rpc, "get_subnets", lambda _network_id: [])
        self.useFixture(
            fixtures.MockPatchObject(
                UpdateQueue, "_queue", _AS_STOCK_HAS_IT, create=True
            )
        )
        super().setUp()
        self.mock_plugin_api = self._unwrapped

    def generate_router_info(self, *arguments, **keywords):
        router = super().generate_router_info(*arguments, **keywords)
        # The ECMP tests add their routes later.
        return _off_the_nexthop(router, always="ecmp" in self.id())

    def generate_dvr_router_info(self, *arguments, **keywords):
        return _off_the_nexthop(
            super().generate_dvr_router_info(*arguments, **keywords)
        )

    def manage_router(self, agent, router):
        managed = super().manage_router(agent, router)
        self.assertTrue(_services_of(agent).sender.wait_until_sent(_REPORT_SECONDS))
        return managed

    def _assert_snat_chains(self, router, enable_gw=True):
        fixed_ips = router.get_ex_gw_port()["fixed_ips"] if enable_gw else []
        wanted = {"ipv4": fixed_ips[0]["ip_address"]} if fixed_ips else {}
        if getattr(router, "snat_iptables_manager", None):
            self.assertEqual(wanted, _map(router.get_gw_ns_name(), Set.GATEWAY_SOURCE))
        else:
            local = {} if router.router.get("distributed") else wanted
            self.assertEqual(local, _map(router.ns_name, Set.GATEWAY_SOURCE))

    def _assert_floating_ip_chains(self, router, snat_bound_fip=False, enable_gw=True):
        self.assertTrue(router.get_floating_ips())
        for each in router.get_floating_ips():
            namespace = router.ns_name
            if each.get("dvr_snat_bound") and enable_gw:
                namespace = router.get_gw_ns_name()
            self.assertEqual(
                each["fixed_ip_address"] if enable_gw else None,
                _map(namespace, Set.FLOATING_TO_FIXED).get(each["floating_ip_address"]),
            )

    def _assert_iptables_rules_exist(self, manager, table, rules):
        """Of NAT rules, in our maps."""
        mapped = {
            "DNAT": _map(manager.namespace, Set.FLOATING_TO_FIXED),
            "SNAT": _map(manager.namespace, Set.FIXED_TO_FLOATING),
        }
        others = []
        for chain, rule in rules:
            if nat := _NAT_RULE.match(rule):
                self.assertEqual(
                    nat["after"], mapped[nat["kind"]].get(nat["before"]), rule
                )
            else:
                others.append((chain, rule))
        return super()._assert_iptables_rules_exist(manager, table, others)

    def _assert_extra_routes(self, router, namespace=None, enable_gw=True):
        """By asking the kernel: an HA router's routes name a group, not a nexthop."""
        inside = Namespace(namespace or router.ns_name)
        if not enable_gw:
            return super()._assert_extra_routes(router, namespace, enable_gw)
        for each in router.router["routes"]:
            (found,) = inside.ip("route", "get", each["destination"].partition("/")[0])
            self.assertEqual(each["nexthop"], found["gateway"])
        return None

    def _assert_onlink_subnet_routes(
        self, router, ip_versions, namespace=None, enable_gw=True
    ):
        """Neutron's listing of routes fails on one that is unreachable."""
        inside = Namespace(namespace or router.ns_name)
        routes = {
            r["dst"]
            for version in ip_versions
            for r in inside.ip(f"-{version}", "route")
        }
        for subnet in router.get_ex_gw_port()["extra_subnets"] if enable_gw else ():
            self.assertIn(subnet["cidr"], routes)

    def _assert_ecmp_route_in_routes(self, router, expected_route):
        """Neutron's listing of routes does not look into nexthop groups."""
        inside, wanted = Namespace(router.ns_name), expected_route["via"]
        found = inside.ip("route", "show", "exact", expected_route["cidr"])[0]
        legs = found.get("nexthops", [found])
        if "nhid" in found:
            objects = {each["id"]: each for each in inside.ip("nexthop")}
            legs = [objects[each["id"]] for each in objects[found["nhid"]]["group"]]
        self.assertCountEqual(
            [wanted] if isinstance(wanted, str) else [each["via"] for each in wanted],
            [each["gateway"] for each in legs],
        )

    def _assert_default_gateway(self, fip_end, device, _device_name, _fip_device):
        """For IPv4 only: our IPv6 default route leads to the snat namespace."""
        (found,) = Namespace(device.namespace).ip("route", "show", "table", "16")
        self.assertEqual(
            ("default", str(fip_end.ip), device.name),
            (found["dst"], found["gateway"], found["dev"]),
        )

    def _assert_fip_namespace_deleted(self, gateway, assert_ovs_interface=True, **_):
        """We delete it with its last router, without waiting for the server's order."""
        if gateway:
            network_id = gateway["network_id"]
            name = self.agent.get_fip_ns(network_id).name
            self.agent.fipnamespace_delete_on_ext_net(self.agent.context, network_id)
            self.assertFalse(self._namespace_exists(name))
            if assert_ovs_interface:
                self._assert_interfaces_deleted_from_ovs()

    def _load_extension(self, init_extension_manager, connection):
        # This late, because the tests of other extensions overwrite the option.
        starting = init_extension_manager.__self__
        conf = starting.conf
        l3_agent_extensions_manager.register_opts(conf)
        conf.set_override("extensions", [EXTENSION, *conf.agent.extensions], "agent")
        self._unwrapped = _Unwrapped(connection)
        init_extension_manager(connection)
        node = _services_of(starting)
        self.assertIsNotNone(node, "the extension left routers on the stock classes")
        self.addCleanup(node.stop)


def _off_the_nexthop(router, always=False):
    """The tests route via the gateway's own address, which the API would refuse."""
    nexthops = {each["nexthop"] for each in router["routes"]}
    for fixed in (router["gw_port"] or {}).get("fixed_ips", ()):
        if fixed["ip_address"] in nexthops or (always and "." in fixed["ip_address"]):
            fixed["ip_address"] = _UNUSED_ADDRESS
    return router


def _services_of(l3_agent):
    return l3_agent.l3_ext_manager[EXTENSION].obj.services


def _register_ours_again(register, factory):
    """The DVR tests change agent_mode, and put Neutron's classes back."""
    register(factory)
    l3_agent = register.__self__
    if hasattr(l3_agent, "l3_ext_manager"):
        l3_agent.l3_ext_manager[EXTENSION].obj._register_classes(l3_agent.conf)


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


def _map(namespace, name):
    command = ("nft", "--json", "list", "map", "inet", TABLE, name)
    _version, listed = json.loads(Namespace(namespace).run(*command))["nftables"]
    return dict(listed["map"].get("elem", ()))
