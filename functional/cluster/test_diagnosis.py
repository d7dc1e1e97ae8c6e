"""Health and the commands, for a router that is on several nodes."""

import json

from functional.cluster import base
from functional.sandbox import client
from functional.sandbox.waiting import wait_until


class DiagnosisTest(base.ClusterTestCase):
    def causes(self):
        nodes = self.net1, self.net2, self.compute
        return {n.name: [row["Cause"] for row in n.table("health")] for n in nodes}

    def await_causes(self, **expected):
        wanted = {"net1": [], "net2": [], "compute": []} | expected
        wait_until(
            lambda: self.causes() == wanted, lambda: f"{wanted}: {self.causes()}", 60
        )

    @base.with_rp_filter(2)
    def test_a_distributed_ha_router(self):
        self.build(is_ha=True, is_distributed=True)
        vm = self.vm(self.a, self.compute, secured=True)
        address = self.floating_ip(vm)
        self.assertReaches(self.upstream, vm, at=address)
        self.assertReaches(self.vm(self.b, self.compute), self.upstream)

        def node_of(address):
            (row,) = json.loads(client.run("router", "find", address, "-f", "json"))
            return row["Active Node"]

        self.assertEqual("compute", node_of(address))
        active = self.cluster.nodes[wait_until(lambda: node_of(self.gateway), "a role")]
        self.assertEqual("active", active.table("list")[0]["Role"])
        self.await_causes()
        for node in (self.compute, active):
            checked = node.command("check", "--server")
            self.assertEqual(0, checked.returncode, checked)
        steps = self.compute.table("trace", "192.0.2.1", address)
        self.assertEqual("passes", steps[-1]["Result"], steps)

        # OVS still answers broadcasts for it.
        vm.run("ip", "link", "set", "eth0", "arp", "off")
        self.await_causes(compute=["vm_silent"])
        vm.run("ip", "link", "set", "eth0", "arp", "on")
        rival = self.cloud.physical_host("rival", self.public, f"{address}/24")
        self.addCleanup(rival.destroy)
        rival.run("arping", "-U", "-c", "1", "-I", "eth0", address)
        self.await_causes(compute=["address_claimed"])
        rival.remove_address(f"{address}/24")
        self.await_causes()

    def test_a_preview_of_a_distributed_router_on_stock_comes_true(self):
        self.use_stock(self.compute)
        self.build(is_distributed=True)
        vm = self.vm(self.a, self.compute)
        self.assertReaches(self.upstream, vm, at=self.floating_ip(vm))
        rows = self.compute.table("preview")
        self.cluster.restart_agent(self.compute)
        # Stock's own, toward the fip namespace.
        removed = [row["Object"] for row in rows if row["Action"] == "remove"]
        self.assertTrue(all("route ::/0 via fe80:" in each for each in removed), rows)
        self.assertEqual(
            {("add", "nftables table"), ("change", "iptables")},
            {
                (row["Action"], row["Object"])
                for row in rows
                if "sysctl" not in row["Object"] and row["Action"] != "remove"
            },
        )

        def told():
            rows = self.compute.table("history", self.router.id)
            return [row["Detail"] for row in rows if row["Event"] == "removal"]

        wait_until(lambda: told() == removed, lambda: f"{removed}, not {told()}")
