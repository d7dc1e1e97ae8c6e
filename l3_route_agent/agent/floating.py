"""A fip namespace, which all distributed routers on one external network share."""

import contextlib
import dataclasses
import threading
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from l3_route_agent.agent import plumbing
from l3_route_agent.agent.locks import namespace_lock
from l3_route_agent.agent.node import Node
from l3_route_agent.agent.outcome import Standing
from l3_route_agent.agent.upkeep import Owner, Upkeep
from l3_route_agent.model import ip, names
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.shares import merge_shares, without_floating


class _Member(NamedTuple):
    router: Owner
    share: Desired
    # Floating IPs whose NAT is not in place.
    withheld: frozenset[bytes]


class FloatingNamespace(Owner):
    """Routers on the stock classes may use it too, and their objects are left alone.

    ``stock`` is Neutron's object for it, which those routers, other extensions and the
    server's order to delete it go by.
    """

    def __init__(self, node: Node, agent: Any, stock: Any) -> None:
        self.stock = stock
        self._node = node
        self._agent = agent
        self._upkeep = Upkeep(node, stock.name, self, None)
        # Held around a change of members, with its pass.
        self._lock = threading.RLock()
        self._members: dict[str, _Member] = {}
        self._merged: tuple[Desired, dict[str, _Member]] | None = None
        self._standing: Standing | None = None
        self._allocating = threading.Lock()

    @classmethod
    def of(cls, node: Node, agent: Any, network_id: str) -> "FloatingNamespace":
        with node.floating_lock:
            stock = agent.get_fip_ns(network_id)
            found: FloatingNamespace | None = node.floating.get(network_id)
            if found is None or found.stock is not stock:
                found = node.floating[network_id] = cls(node, agent, stock)
            return found

    def allocate(self, router_id: str, addresses: Collection[bytes]) -> dict[str, Any]:
        """From Neutron's own pools, which the stock classes read after a hand-back."""
        joints, priorities = self.stock.local_subnets, self.stock._rule_priorities
        with self._allocating, _saved_once(priorities):
            if not joints.lookup(router_id):
                self._reclaim_joint(router_id)
            return {
                "joint": str(joints.allocate(router_id).network),
                "priorities": {
                    text: int(priorities.allocate(text))
                    for text in map(ip.show, addresses)
                },
            }

    def release(self, addresses: Collection[bytes]) -> None:
        with self._allocating, _saved_once(self.stock._rule_priorities):
            for address in addresses:
                self.stock.deallocate_rule_priority(ip.show(address))

    def _reclaim_joint(self, router_id: str) -> None:
        """Each external network's pool overwrites the one file that they all use."""
        joints = self.stock.local_subnets
        for device, address, length in plumbing.addresses_of(
            names.namespace(router_id)
        ):
            if names.is_joint(device) and ip.version(address) == 4:
                pair = joints.ItemClass(str(ip.prefix_of(address, length)))
                if pair in joints.pool:
                    joints.pool.remove(pair)
                    joints.remembered[router_id] = pair

    def prepare(self, share: Desired, agent_port: dict[str, Any]) -> None:
        """A router can be joined only to a namespace that exists."""
        with self._lock, self.stock._fip_port_lock(self._device(share)):
            if self._upkeep.namespace_lost:
                self._upkeep.start_over()
            if not self._upkeep.settled:
                self._update(share, confirmed=True)
            if self._upkeep.settled:
                self.stock.subscribe(agent_port["network_id"])
                self.stock.agent_gateway_port = agent_port

    def admit(
        self, router: Owner, share: Desired, withheld: frozenset[bytes], confirmed: bool
    ) -> None:
        member = _Member(router, share, withheld)
        with self._lock:
            before = self._members.get(share.router.id)
            self._members = self._members | {share.router.id: member}
            # Events tell of drift, so an update need not read every router's share.
            if (
                member == before
                and self._upkeep.settled
                and self._standing
                and self._merged
            ):
                self._merged = self._merged[0], self._members
                router.hear(share, _part_for(share, self._standing))
            else:
                self._update(share, confirmed)

    def dismiss(self, router_id: str, addresses: Collection[bytes]) -> None:
        """Once its joint is gone. The namespace goes with the last router."""
        replaced = any(
            each is not self and each.stock.name == self.stock.name
            for each in list(self._node.floating.values())
        )
        if not replaced:
            self.release(addresses)
            with self._allocating:
                self.stock.local_subnets.release(router_id)
        with self._lock:
            self._members = {
                i: each for i, each in self._members.items() if i != router_id
            }
            if replaced:
                # Stock deleted the namespace, and what has its name now is not ours.
                return
            if (last := self._upkeep.desired) and not self.stock.destroyed:
                self._update(last, confirmed=False)
            if not self._members:
                self._upkeep.end()
                self._upkeep.forget()
                self._upkeep.settled = False
                self._remove_if_unused(router_id)

    def refetch(self) -> None:
        for member in list(self._members.values())[:1]:
            member.router.refetch()

    def count_repair(self) -> int:
        return self._node.count_repair(self._agent)

    def is_paused(self) -> bool:
        return any(each.router.is_paused() for each in self._members.values())

    def hear(self, desired: Desired, standing: Standing) -> None:
        if self._merged and self._merged[0] is desired:
            self._standing = dataclasses.replace(
                standing, was_reset=False, new_error=None
            )
            for router, share, _ in self._merged[1].values():
                router.hear(share, _part_for(share, standing))

    def on_news(self) -> None:
        for member in self._members.values():
            member.router.on_news()

    def _update(self, newest: Desired, confirmed: bool) -> None:
        shares = [
            without_floating(share, withheld) if withheld else share
            for _, share, withheld in self._members.values()
        ]
        merged = merge_shares(shares, newest)
        self._merged = merged, self._members
        self._upkeep.update(merged, confirmed)

    def _remove_if_unused(self, leaving: str) -> None:
        name = self.stock.name
        with self._node.floating_lock, namespace_lock(name):
            others = (
                r
                for r in list(self._agent.router_info.values())
                if r.router_id != leaving
            )
            if any(getattr(each, "fip_ns", None) is self.stock for each in others):
                return
            # A router that the agent has yet to reach shows only by its joint.
            if not any(map(names.is_joint, plumbing.links_of(name))):
                self.stock.destroyed, self.stock.agent_gateway_port = True, None
                plumbing.remove_namespace(name, (), self._node.bridge)
                self._node.floating = {
                    i: f for i, f in self._node.floating.items() if f is not self
                }

    @staticmethod
    def _device(share: Desired) -> str:
        assert share.way_out
        return share.way_out.device


def _part_for(share: Desired, standing: Standing) -> Standing:
    assert share.policy
    (number,) = share.policy.tables
    table, statuses = standing.tables.get(number), standing.statuses
    ids = share.router.reported_statuses
    return dataclasses.replace(
        standing,
        installed=table and dataclasses.replace(table, router=share.router),
        tables={},
        statuses=None
        if statuses is None
        else {i: statuses[i] for i in ids if i in statuses},
    )


@contextlib.contextmanager
def _saved_once(allocator: Any) -> Iterator[None]:
    """It would write its whole file for each item."""
    due = []
    allocator._write_allocations = lambda: due.append(True)
    try:
        yield
    finally:
        del allocator._write_allocations
        if due:
            allocator._write_allocations()
