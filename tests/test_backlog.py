import itertools
import random

import testtools
from neutron.agent.common.resource_processing_queue import ResourceUpdate
from neutron.agent.l3 import agent as stock

from l3_route_agent.agent.neutron.backlog import Backlog

RPC, SYNC = stock.PRIORITY_RPC, stock.PRIORITY_SYNC_ROUTERS_TASK


def notification(router_id):
    return ResourceUpdate(router_id, RPC, stock.ADD_UPDATE_ROUTER)


class Cloud:
    """A server and an agent, whose activities are generators that interleave."""

    def __init__(self, chance):
        self.chance = chance
        self.backlog = Backlog(lambda router_id: router_id == "a")
        self.clock = itertools.count(1)
        # By router: when the server last changed it, and whether it exists.
        self.server = dict.fromkeys("abcd", (0, True))
        # By router: the newest of those times that the agent has acted on.
        self.known = {}
        self.hosted = {}
        self.undone = []
        # The server's own deletions, which are obeyed even if the router is back.
        self.orders = []

    def change(self):
        router_id, exists = self.chance.choice("abcd"), self.chance.random() < 0.7
        self.server[router_id] = next(self.clock), exists
        action = stock.ADD_UPDATE_ROUTER if exists else stock.DELETE_ROUTER
        update = self.dated(ResourceUpdate(router_id, RPC, action))
        if not exists:
            self.orders.append(update)
        self.backlog.add(update)

    def dated(self, update, states=None):
        update.as_of = (states or self.server)[update.id][0]
        return update

    def payload(self, router_id, states=None):
        time, exists = (states or self.server)[router_id]
        return {"time": time} if exists else None

    def sync(self):
        self.backlog.begin_sync()
        before = set(self.hosted)
        yield
        states = dict(self.server)
        for router_id in states:
            yield
            payload = self.payload(router_id, states)
            if payload or router_id in before:
                action = stock.ADD_UPDATE_ROUTER if payload else stock.DELETE_ROUTER
                update = ResourceUpdate(router_id, SYNC, action, payload)
                self.backlog.add(self.dated(update, states))
        self.backlog.end_sync()

    def fetch(self):
        updates = self.backlog.take_fetches(3)
        yield
        states = dict(self.server)
        yield
        fails = self.chance.random() < 0.2
        for update in updates:
            if fails:
                self.backlog.not_fetched(update)
            else:
                self.dated(update, states)
                self.backlog.fetched(update, self.payload(update.id, states))

    def work(self):
        if not (update := self.backlog.take()):
            return
        payload = update.resource
        if not payload and update.action != stock.DELETE_ROUTER:
            yield
            payload = self.payload(self.dated(update).id)
        yield
        if self.chance.random() < 0.2:
            update.priority, update.resource = SYNC, None
            self.backlog.add(update)
        else:
            known = self.known.get(update.id, 0)
            if update.as_of < known and update not in self.orders:
                self.undone.append(update.id)
            self.known[update.id] = max(known, update.as_of)
            self.hosted.pop(update.id, None)
            if payload:
                self.hosted[update.id] = payload
        self.backlog.done(update.id)

    def run(self, steps):
        sync = self.sync()
        running = [sync]
        for step in itertools.count():
            busy = step < steps
            if not (busy or running or self.backlog):
                return
            draw = self.chance.random()
            if busy and draw < 0.1:
                self.change()
            elif busy and draw < 0.2 and sync not in running:
                running.append(sync := self.sync())
            elif draw < 0.45 and self.backlog:
                running.append(self.chance.choice([self.fetch, self.work])())
            elif running:
                activity = self.chance.choice(running)
                if next(activity, "ended"):
                    running.remove(activity)


class BacklogTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.backlog = Backlog(lambda router_id: router_id == "large")

    def test_older_news_never_undoes_newer_and_the_newest_is_applied(self):
        for seed in range(300):
            cloud = Cloud(random.Random(seed))
            cloud.run(200)
            wanted = {i: p for i in cloud.server if (p := cloud.payload(i))}
            self.assertEqual(([], wanted), (cloud.undone, cloud.hosted), f"seed {seed}")

    def test_notifications_are_coalesced_and_fetched_together_in_order(self):
        for router_id in ("b", *"a" * 300, "large", "c", "b"):
            self.backlog.add(notification(router_id))
        self.assertEqual(list("bac"), [u.id for u in self.backlog.take_fetches(32)])
        self.assertEqual("large", self.backlog.take().id)
        self.assertEqual(0, len(self.backlog))

    def test_a_busy_router_goes_behind_others_and_before_a_full_sync(self):
        self.backlog.add(notification("large"))
        self.backlog.take()
        self.backlog.add(notification("large"))
        self.backlog.add(ResourceUpdate("old", SYNC, stock.ADD_UPDATE_ROUTER, {"a": 1}))
        self.backlog.add(ResourceUpdate("gone", RPC, stock.DELETE_ROUTER))
        self.backlog.done("large")
        order = [each.id for each in iter(self.backlog.take, None)]
        self.assertEqual(["gone", "large", "old"], order)

    def test_a_router_that_is_removed_and_added_again_is_deleted_first(self):
        self.backlog.add(ResourceUpdate("a", RPC, stock.DELETE_ROUTER))
        self.backlog.add(notification("a"))
        self.assertEqual(stock.DELETE_ROUTER, self.backlog.take().action)
        self.assertFalse(self.backlog.has_fetches())
        self.backlog.done("a")
        self.assertEqual(["a"], [each.id for each in self.backlog.take_fetches(32)])
