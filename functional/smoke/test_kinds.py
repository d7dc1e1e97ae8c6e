"""An HA and a distributed router on two nodes. It needs a sandbox to itself."""

import testtools

from functional.cluster import sites
from functional.sandbox import config, queues
from functional.sandbox.cloud import Cloud
from functional.sandbox.cluster import Cluster
from functional.sandbox.waiting import wait_until
from functional.stack.traffic import Traffic, wait_for_paths


class KindsTest(testtools.TestCase):
    def test_they_forward_through_restarts_and_a_failover(self):
        cluster = Cluster(
            dict.fromkeys(("net1", "net2"), "dvr_snat"),
            service_plugins=("router", config.ROUTE_PLUGIN),
        ).start()
        cloud, nodes = Cloud(cluster), list(cluster.nodes.values())
        public, upstream = sites.outside(cloud)
        ha, dvr = (sites.Site(cloud, public, upstream, k, nodes) for k in ("ha", "dvr"))
        paths = ha.paths + dvr.paths
        wait_for_paths(paths)
        for site in (ha, dvr):
            cloud.wait_for_status(site.floating_ip, "ACTIVE")
            sites.wait_for_route(cloud, site.route_id, "ACTIVE")
        cluster.wait_for_bindings(cloud, ha.router)
        queues.deepen_all(cluster)

        with Traffic(paths, interval=0.1) as traffic:
            for node in nodes:
                cluster.restart_agent(node)
                cluster.settle(node)
        self.assertEqual([], traffic.faults())
        for node in nodes:
            listed = {(row["Kind"], row["State"]) for row in node.table("list")}
            self.assertEqual({("ha", "in sync"), ("dvr", "in sync")}, listed)

        gateway = cloud.gateway_address(ha.router)
        before = cluster.active_node(ha.router, gateway)
        before.command("pause", ha.router.id)
        namespace = before.namespace(f"qrouter-{ha.router.id}")
        (port,) = (n for link in namespace.ip("link") if "ha-" in (n := link["ifname"]))
        namespace.run("ip", "link", "set", port, "down")
        wait_until(
            lambda: cluster.active_node(ha.router, gateway) is not before, "a failover"
        )
        wait_for_paths(ha.paths)
        for node in nodes:
            self.assertNotIn("Traceback", node.l3_agent.log(since=0))
