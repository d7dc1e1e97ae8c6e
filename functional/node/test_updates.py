"""The way in: notifications and full syncs, through the real agent's queue."""

import threading

import oslo_messaging

from functional.node import agent, base
from functional.sandbox import hosts, seal
from functional.sandbox.processes import run
from functional.sandbox.waiting import wait_until
from l3_route_agent.agent.neutron.routers.base import ReconciledRouter
from tests import payloads


class UpdatesTest(base.NodeTest):
    def host_routers(self, count):
        routers = [payloads.router() for _ in range(count)]
        self.server.routers = {each["id"]: each for each in routers}
        self.agent.sync()
        wait_until(lambda: not self.agent._queue._backlog._taken, "the workers to end")
        return routers

    def record_fetches(self, meanwhile=lambda router_ids: None):
        """`meanwhile` runs once the server has read its database."""
        fetches, fetch = [], self.server.fetch_all

        def recording(router_ids):
            fetches.append(sorted(router_ids))
            routers = fetch(router_ids)
            meanwhile(router_ids)
            return routers

        self.patch(self.server, "fetch_all", recording)
        return fetches

    def test_a_full_sync_does_not_undo_what_came_while_it_was_fetched(self):
        grown, deleted, untouched = self.host_routers(3)
        port = payloads.port(base.A, "10.1.0.1/24")

        def change_both(router_ids):
            if len(router_ids) == 3:
                grown["_interfaces"].append(port)
                self.agent.notify(grown["id"])
                del self.server.routers[deleted["id"]]
                self.agent.router_deleted(None, deleted["id"])
                wait_until(lambda: not base.namespace_of(deleted).exists(), "deletion")

        self.record_fetches(change_both)
        self.agent.fullsync = True
        self.agent.periodic_sync_routers_task(None)
        wait_until(lambda: self.agent.processed[grown["id"]] == 3, "the sync's turn")
        self.agent.wire(grown)
        self.agent.notify(untouched["id"])
        self.assertIn("10.1.0.1", base.namespace_of(grown).run("ip", "address"))
        self.assertEqual(1, self.agent.processed[deleted["id"]])
        self.assertFalse(base.namespace_of(deleted).exists())

    def test_a_full_sync_spares_the_snat_namespace_of_a_gateway_that_is_newer(self):
        self.configure(agent_mode="dvr_snat")
        self.restart()
        self.host_routers(1)
        router = payloads.distributed(base.usual_router(floating_ips=[]), seal.HOSTNAME)
        no_gateway = {"gw_port": None, "external_gateway_info": None}
        self.build(router | no_gateway | {"_snat_router_interfaces": []})
        snat = hosts.Namespace("snat-" + router["id"])
        identities = []

        def set_gateway(router_ids):
            if len(router_ids) == 2:
                self.server.routers[router["id"]] = router
                self.agent.notify(router["id"])
                identities.append(snat.run("readlink", "/proc/self/ns/net"))
                # It keeps the namespace's number from being used again.
                self.addCleanup(snat.socket().close)

        self.record_fetches(set_gateway)
        self.agent.sync()
        self.assertEqual(identities, [snat.run("readlink", "/proc/self/ns/net")])

    def test_a_full_sync_that_is_asked_for_during_one_is_not_lost(self):
        self.host_routers(1)
        self.assertFalse(self.agent.fullsync)
        self.record_fetches(lambda _: setattr(self.agent, "fullsync", True))
        self.agent.sync()
        self.assertTrue(self.agent.fullsync)

    def test_a_flood_for_one_router_holds_up_no_other_and_costs_two_fetches(self):
        self.configure("l3_route_agent", router_kinds=["ha"])
        self.restart()
        flooded, other = (each["id"] for each in self.host_routers(2))
        self.assertNotIsInstance(self.agent.router_info[other], ReconciledRouter)
        answer = threading.Event()
        self.addCleanup(answer.set)
        fetches = self.record_fetches(lambda ids: flooded in ids and answer.wait())
        self.agent.routers_updated(self.agent.context, [flooded])
        wait_until(lambda: fetches, "the first fetch")
        self.agent.routers_updated(self.agent.context, [flooded] * 300)
        self.agent.notify(other)
        answer.set()
        wait_until(lambda: self.agent.processed[flooded] == 3, "its two updates")
        self.assertEqual([[flooded], [other], [flooded]], fetches)

    def test_routers_are_fetched_together_and_a_bad_one_fails_alone(self):
        bad, *good = (each["id"] for each in self.host_routers(4))

        def fail(router_ids):
            if bad in router_ids:
                raise oslo_messaging.RemoteError("KeyError")

        fetches = self.record_fetches(fail)
        # So that all of them wait before any worker looks.
        with self.agent._queue._changed:
            self.agent.routers_updated(self.agent.context, [bad, *good])
        wait_until(lambda: all(self.agent.processed[i] == 2 for i in good), "the rest")
        self.assertEqual(sorted([bad, *good]), fetches[0])
        self.assertIn(bad, self.agent.router_info)

    def test_a_bad_router_keeps_its_namespace_and_fails_no_other_at_a_start(self):
        bad, *good = self.host_routers(3)
        used, stale = (
            hosts.Namespace(f"fip-{payloads.network_id(n)}")
            for n in (base.OUTSIDE, 101)
        )
        for each, router_id in ((used, bad["id"]), (stale, payloads.new_id())):
            run("ip", "netns", "add", each.namespace)
            each.run("ip", "link", "add", f"fpr-{router_id[:10]}", "type", "veth")
        self.addCleanup(run, "ip", "netns", "delete", used.namespace)

        def fail(router_ids):
            if bad["id"] in router_ids:
                raise oslo_messaging.RemoteError("HostNotCompatibleWithFixedIps")

        self.record_fetches(fail)
        self.agent.halt()
        self.agent = agent.Agent(self.server)
        self.agent.periodic_sync_routers_task(None)
        wait_until(lambda: all(self.agent.processed[r["id"]] for r in good), "the rest")
        self.assertTrue(base.namespace_of(bad).exists() and used.exists())
        self.assertFalse(stale.exists())
        self.assertFalse(self.agent.fullsync)

    def test_a_router_that_the_server_adds_to_an_answer_is_fetched_and_built(self):
        (asked,) = self.host_routers(1)
        related = payloads.router()
        self.server.routers[related["id"]] = related
        fetch = self.server.fetch_all
        self.patch(self.server, "fetch_all", lambda _: fetch(self.server.routers))
        self.agent.notify(asked["id"])
        wait_until(lambda: self.agent.processed[related["id"]], "the related router")
