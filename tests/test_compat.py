"""Our table of Neutron's private names, against the installed release."""

import importlib
from unittest import mock

import testtools
from neutron.agent.l3 import agent, dvr_fip_ns, ha_router
from neutron.api.rpc.handlers import l3_rpc
from neutron.scheduler import l3_agent_scheduler

from l3_route_agent import private_names as private
from l3_route_agent.agent.neutron import compat, intake, iptables
from l3_route_agent.agent.neutron.routers import distributed, ha, legacy
from l3_route_agent.server import compat as server_compat
from l3_route_agent.server import scheduler
from l3_route_agent.server.automatic import plugin as automatic
from l3_route_agent.server.deferred import plugin as deferred
from l3_route_agent.server.gateways import plugin as gateways
from l3_route_agent.server.routes import sync

SUBCLASSES = (
    legacy.LegacyRouter,
    ha.HaRouter,
    distributed.LocalRouter,
    distributed.EdgeRouter,
    distributed.EdgeHaRouter,
    iptables.HeldManager,
    type("Agent", (intake._WithOurQueue, agent.L3NATAgentWithStateReport), {}),
)


def private_names(classes):
    """Those that they define, and those that their methods mention."""
    found = set()
    for each in classes:
        for name, member in vars(each).items():
            found.add(name)
            found.update(
                member.__code__.co_names if hasattr(member, "__code__") else ()
            )
    return {name for name in found if name[0] == "_" and not name.startswith("__")}


class CompatTest(testtools.TestCase):
    def test_all_fit_with_neutrons_extensions_loaded(self):
        for name in ("port_forwarding", "qos.fip", "conntrack_helper", "ndp_proxy"):
            importlib.import_module(f"neutron.agent.l3.extensions.{name}")
        self.assertEqual([], list(compat.mismatches()))

    def test_it_names_each_kind_of_change(self):
        with (
            mock.patch.object(
                ha_router.HaRouter, "_init_conntrackd_manager", lambda _: 0
            ),
            mock.patch.object(dvr_fip_ns, "FipNamespace", type("Other", (), {})),
        ):
            found = set(compat.mismatches())
        self.assertEqual(
            {
                "HaRouter._init_conntrackd_manager no longer takes (process_monitor)",
                "FipNamespace._rule_priorities is gone",
                "FipNamespace._fip_port_lock is gone",
            },
            found,
        )

    def test_our_subclasses_share_no_other_private_name_with_neutrons(self):
        listed = {"_abc_impl", *(each.name for each in compat.MEMBERS)}
        for subclass in SUBCLASSES:
            ours, theirs = (
                private_names(c for c in subclass.__mro__ if c.__module__.startswith(p))
                for p in ("l3_route_agent.", "neutron.")
            )
            self.assertEqual(set(), (ours & theirs) - listed, subclass)


class ServerCompatTest(testtools.TestCase):
    def test_the_scheduler_loads_only_where_it_fits(self):
        scheduler.SegmentScheduler()
        self.patch(l3_agent_scheduler.L3Scheduler, "_get_candidates", lambda self: 0)
        error = self.assertRaises(RuntimeError, scheduler.AZSegmentScheduler)
        self.assertIn("L3Scheduler._get_candidates no longer takes", str(error))

    def test_the_plugin_patches_only_what_fits(self):
        self.addCleanup(sync.install.cache_clear)
        stock = l3_rpc.L3RpcCallback.sync_routers
        self.patch(l3_rpc.L3RpcCallback, "sync_routers", lambda self: 0)
        error = self.assertRaises(RuntimeError, sync.install)
        self.assertIn("L3RpcCallback.sync_routers no longer takes", str(error))
        l3_rpc.L3RpcCallback.sync_routers = stock
        sync.install()
        self.assertIs(stock, l3_rpc.L3RpcCallback.sync_routers.__wrapped__)

    def test_the_plugins_fit_and_list_every_name(self):
        listed = {
            *automatic.PRIVATE_NAMES,
            *deferred.PRIVATE_NAMES,
            *gateways.PRIVATE_NAMES,
        }
        self.assertEqual([], list(private.mismatches(listed)))
        members = private.among(vars(server_compat).values())
        self.assertLessEqual({m for m in members if m.owner.endswith("Plugin")}, listed)
