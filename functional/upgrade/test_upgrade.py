"""One test, since each start of a cluster is slow. It follows docs/operations.md."""

import contextlib
import os
import re

import fixtures
import testtools

from functional.cluster import sites
from functional.sandbox import config, queues, seal, services
from functional.sandbox.cloud import Cloud
from functional.sandbox.cluster import Cluster
from functional.sandbox.flows import Flows
from functional.sandbox.stack import EXTENSION
from functional.sandbox.waiting import wait_until
from functional.stack.traffic import Traffic, wait_for_paths
from functional.upgrade import public_names, release
from l3_route_agent.model.kernel import PIN_TABLES

_OPTIONS = {
    # At one second, a busy machine makes keepalived fail over by itself.
    "DEFAULT": {"ha_vrrp_advert_int": 2},
    "l3_route_agent": {"metrics_port": public_names.METRICS_PORT},
}

_NEW_FIELDS = {
    "name": "",
    "admin_state_up": True,
    "preempt": True,
    "health_check": None,
    "share": 1.0,
}
# The release cannot probe a distributed router's nexthops.
_PROBED = "the nexthop answers"


def _without_pins(listing):
    """The release has no tables for them. With them, a group needs no idle time."""

    def is_pin(line):
        tables = re.findall(r"(?:table|lookup) (\d+)", line)
        return any(int(each) in PIN_TABLES for each in tables)

    lines = re.sub(r" idle_timer \d+", "", listing).splitlines()
    return [line for line in lines if not is_pin(line)]


class UpgradeTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        # While this link exists, every program finds the release before the checkout.
        self.installed = seal.STATE / "installed"
        self.installed.symlink_to(release.FOLDER)
        path = filter(None, (str(self.installed), os.environ.get("PYTHONPATH")))
        self.useFixture(fixtures.EnvironmentVariable("PYTHONPATH", ":".join(path)))
        self.cluster = Cluster(
            dict.fromkeys(("net1", "net2"), "dvr_snat"),
            _OPTIONS,
            service_plugins=("router", "port_forwarding", config.ROUTE_PLUGIN),
            extensions=(EXTENSION, "port_forwarding"),
        ).start()
        self.cloud, self.nodes = Cloud(self.cluster), list(self.cluster.nodes.values())
        outside = sites.outside(self.cloud)
        self.sites = [
            sites.Site(self.cloud, *outside, kind, self.nodes) for kind in sites.KINDS
        ]
        for site in self.sites:
            self.cloud.wait_for_status(site.floating_ip, "ACTIVE")
            name = f"{site.kind}: port forward"
            site.paths.append(
                sites.port_forward(self.cloud, *outside, site.appliances[1], name)
            )

    def settle(self):
        for site in self.sites:
            self.cloud.wait_for_status(site.floating_ip, "ACTIVE")
            sites.wait_for_route(self.cloud, site.route_id, "ACTIVE")
        for node in self.nodes:
            self.cluster.settle(node)

    def wait_for_even_shares(self, site):
        """Or the flows would keep their buckets from the leg that joins."""
        node = self.nodes[0]
        if not site.router.is_distributed:
            gateway = self.cloud.gateway_address(site.router)
            node = self.cluster.active_node(site.router, gateway)
        wait_until(
            lambda: (
                0.5 in [row["Share"] for row in node.table("routes", site.router.id)]
            ),
            f"even shares on {node}",
        )
        return node

    def stored(self):
        """Each namespace's routes and nexthops, and the database's routes."""
        found = {
            (node, name, *listing): _without_pins(
                node.namespace(name).run("ip", *listing)
            )
            for node in self.nodes
            for name in node.namespaces()
            for listing in (
                ("-4", "route", "show", "table", "all"),
                ("-6", "route", "show", "table", "all"),
                ("rule",),
                ("nexthop",),
            )
        }
        return found | {"routes": self.cloud.api.get("/router-routes").json()}

    def upgrade(self):
        self.installed.unlink()
        services.manage_database("upgrade", "heads")
        for server in (self.cluster.api, self.cluster.rpc_server):
            server.kill_group()
            server.start()
        for node in self.nodes:
            self.cluster.restart_agent(node)
            self.assertEqual(0, node.command("ready", "--wait", 60).returncode)

    def test_nothing_is_lost(self):
        paths = [path for site in self.sites for path in site.paths]
        wait_for_paths(paths, timeout=120)
        self.settle()
        legacy = self.sites[0]
        holder, *_ = map(self.wait_for_even_shares, self.sites)
        for site in self.sites:
            if site.router.is_ha:
                self.cluster.wait_for_bindings(self.cloud, site.router)
        names = public_names.collect(self.cloud, holder, legacy)
        self.assertIn(f"origin {self.installed}", names)
        self.assertEqual(0, holder.command("pause", legacy.router.id).returncode)
        queues.deepen_all(self.cluster)
        stored = self.stored()

        with contextlib.ExitStack() as stack:
            flows = [
                stack.enter_context(
                    contextlib.closing(Flows(site.client, site.appliances, sites.ECMP))
                )
                for site in self.sites
            ]
            owners = [each.survey(patience=10) for each in flows]
            for site, found in zip(self.sites, owners, strict=True):
                self.assertEqual(set(site.appliances), set(found))
            with Traffic(paths, interval=0.1) as traffic:
                self.upgrade()
                self.settle()
            self.assertEqual([], traffic.faults())
            self.assertEqual(owners, [each.survey(patience=10) for each in flows])

        for route in stored["routes"]["router_routes"]:
            route |= _NEW_FIELDS | {"status_reason": _PROBED}
            sites.wait_for_route(self.cloud, route["id"], "ACTIVE", _PROBED)
        self.assertEqual(stored, self.stored())
        states = {row["ID"]: row["State"] for row in holder.table("list")}
        self.assertEqual("paused", states.pop(legacy.router.id))
        self.assertEqual({"in sync"}, set(states.values()))
        gone = names - public_names.collect(self.cloud, holder, legacy)
        self.assertEqual({f"origin {self.installed}"}, gone)
