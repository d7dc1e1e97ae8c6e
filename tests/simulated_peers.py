"""The nodes of one HA router, each with our Peering and a model of keepalived."""

import random

from l3_route_agent.model import peering
from l3_route_agent.model.peers import Advert, Hello, Received, Signal, Uplink

ADVERT_SECONDS, USUAL_PRIORITY = 2, 50
TICKS = 100
_ROUND_TICKS = 10


class Node:
    def __init__(self, network, name):
        self.network, self.mac = network, name.encode()
        self.facts = Hello(host=name, is_ready=True, uplink=Uplink.UP, handover=True)
        self.is_up = self.agent_runs = self.can_send = self.has_switch = True
        self._reached_at = 0
        self.is_active = False
        self.promotions = 0
        self._phase = network.random.randrange(_ROUND_TICKS)
        self.restart_agent()
        self._due = self._after(3 * ADVERT_SECONDS + self._skew)

    def restart_agent(self):
        self.peering = peering.Peering(ADVERT_SECONDS)
        self._received = Received([], {}, False)

    def tell(self, **facts):
        self.facts = self.facts._replace(**facts)

    @property
    def priority(self):
        is_leaving = bool(self.peering.successor)
        return peering.priority(USUAL_PRIORITY, self.facts.is_drained, is_leaving)

    def tick(self):
        if self.network.ticks >= self._due:
            self.promotions += not self.is_active
            self.is_active = True
            self._advertise()
        if self.agent_runs and self.network.ticks % _ROUND_TICKS == self._phase:
            received, self._received = self._received, Received([], {}, False)
            own = self.facts._replace(is_active=self.is_active, priority=self.priority)
            now, reached_at = self.network.now, self._reached_at
            self._reached_at = now if self.has_switch else reached_at
            reached_at = reached_at if self.has_switch else 0
            for to, what in self.peering.step(now, own, received, reached_at, bool):
                self.network.send(self, to, what)
                if not to:
                    self.hear(self, what)

    def hear(self, sender, what):
        if isinstance(what, Hello):
            self._received.hellos[sender.mac] = what
        elif what is Signal.ASK:
            if self.is_active:
                self.network.send(self, sender.mac, "answer")
        elif what == "answer":
            self._received = self._received._replace(is_active_alive=True)
        elif what is Signal.PRIORITY_ZERO:
            if self.is_active:
                self._advertise()
            else:
                self._due = self._after(self._skew)
        else:
            self._received.adverts.append(what)
            if self.is_active and (what.priority, what.mac) < (self.priority, self.mac):
                self._advertise()
            else:
                self.is_active = False
                self._due = self._after(3 * ADVERT_SECONDS + self._skew)

    @property
    def _skew(self):
        return (256 - self.priority) / 256

    def _after(self, seconds):
        return self.network.ticks + round(seconds * TICKS)

    def _advertise(self):
        self._due = self._after(ADVERT_SECONDS)
        self._received.adverts.append(Advert(b"", self.priority))
        self.network.send(self, b"", Advert(self.mac, self.priority))


class Network:
    """It begins with one node active, which is the first of `nodes`."""

    def __init__(self, seed, count=2, **facts):
        self.random, self.ticks, self.loss = random.Random(seed), 0, 0
        self._on_the_way = []
        self.nodes = [Node(self, f"node{number}") for number in range(count)]
        # How many have been active at once.
        self.counts = set()
        for node in self.nodes:
            node.tell(**facts)
        self.run(20 + self.random.random() * ADVERT_SECONDS)
        self.nodes.sort(key=lambda node: not node.is_active)
        self.counts = set()
        for node in self.nodes:
            node.promotions = 0

    @property
    def now(self):
        return self.ticks / TICKS

    @property
    def active(self):
        return [node for node in self.nodes if node.is_up and node.is_active]

    def send(self, sender, to, what):
        for node in self.nodes if sender.can_send and sender.has_switch else ():
            is_for_it = node is not sender and to in (b"", node.mac)
            if is_for_it and node.has_switch and self.random.random() >= self.loss:
                self._on_the_way.append((node, sender, what))

    def run(self, seconds, until=lambda: False):
        """Returns for how long it ran."""
        began = self.now
        while self.now - began < seconds and not until():
            self.ticks += 1
            for node in self.nodes:
                if node.is_up:
                    node.tick()
                while self._on_the_way:
                    receiver, sender, what = self._on_the_way.pop(0)
                    if receiver.is_up:
                        receiver.hear(sender, what)
            self.counts.add(len(self.active))
        return self.now - began
