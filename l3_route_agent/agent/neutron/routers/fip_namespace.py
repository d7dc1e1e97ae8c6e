"""A fip namespace, which all distributed routers on one external network share."""

import dataclasses
import threading
from collections.abc import Collection
from typing import Any, NamedTuple

from l3_route_agent.agent.locks import namespace_lock
from l3_route_agent.agent.neutron import compat
from l3_route_agent.agent.neutron.dvr_pools import Allocations
from l3_route_agent.agent.reconcile import plugging
from l3_route_agent.agent.reconcile.loop import NewLoop, Owner
from l3_route_agent.model import names
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.shares import (
    can_change_in_part,
    merge_shares,
    without_floating,
)
from l3_route_agent.ovs.ports import IntegrationBridge
from l3_route_agent.plan.result import PassResult


class _Member(NamedTuple):
    router: Owner
    share: Desired
    # Floating IPs whose NAT is not in place.
    withheld: frozenset[bytes]

    @property
    def usable_share(self) -> Desired:
        share, withheld = self.share, self.withheld
        return without_floating(share, withheld) if withheld else share


class _Merged(NamedTuple):
    desired: Desired
    members: dict[str, _Member]


class _Shared:
    """Where a pass left the namespace, of which each router hears only its part."""

    def __init__(self, result: PassResult) -> None:
        self._whole = result
        tabled = {p for t in result.tables.values() for p in t.selection.problems}
        self._common = [each for each in result.problems if each not in tabled]
        self._new = set(result.new_problems)

    def part_for(self, share: Desired) -> PassResult:
        (number,) = share.policy.tables
        whole = self._whole
        table, statuses = whole.tables.get(number), whole.statuses
        problems = (*self._common, *(table.selection.problems if table else ()))
        devices, ids = frozenset(share.devices), share.router.reported_statuses
        return dataclasses.replace(
            whole,
            new_problems=tuple(each for each in problems if each in self._new),
            installed=table
            and dataclasses.replace(
                table,
                router=share.router,
                working_devices=devices.intersection(table.working_devices),
            ),
            tables={},
            statuses=None
            if statuses is None
            else {i: statuses[i] for i in ids if i in statuses},
            problems=problems,
            veth_pairs={
                d: whole.veth_pairs[d] for d in devices if d in whole.veth_pairs
            },
            lost=devices & whole.lost,
            wired=devices & whole.wired,
        )


class FloatingNamespace(Owner):
    """Routers on the stock classes may use it too, and their objects are left alone.

    ``stock`` is Neutron's object for it, which those routers, other extensions and the
    server's order to delete it go by.
    """

    def __init__(
        self, stock: Any, registry: "FloatingNamespaces", new_loop: NewLoop
    ) -> None:
        self.stock = stock
        self.allocations = Allocations(stock)
        self._registry = registry
        self._loop = new_loop(stock.name, self, None)
        # Held around a pass.
        self._lock = threading.RLock()
        self._enrolling = threading.Lock()
        self._members: dict[str, _Member] = {}
        self._merged: _Merged | None = None
        # What else a pass may be of: a repair can be under way as an update comes.
        self._recent: list[_Merged] = []
        # By router: the last pass that had its share.
        self._last: dict[str, _Shared] = {}

    def prepare(self, share: Desired, agent_port: dict[str, Any]) -> None:
        """A router can be joined only to a namespace that exists."""
        with self._lock, compat.FIP_PORT_LOCK(self.stock, self._device(share)):
            if self._loop.namespace_lost:
                self._loop.start_over()
            if not self._loop.settled:
                self._update(share, confirmed=True)
            if self._loop.settled:
                self.stock.subscribe(agent_port["network_id"])
                self.stock.agent_gateway_port = agent_port

    def admit(
        self, router: Owner, share: Desired, withheld: frozenset[bytes], confirmed: bool
    ) -> None:
        """Routers that wait for a pass share the next."""
        router_id, member = share.router.id, _Member(router, share, withheld)
        with self._enrolling:
            unchanged = self._members.get(router_id) == member
            self._members = self._members | {router_id: member}
        with self._lock:
            merged, included = self._merged or (share, {})
            # Events tell of drift, so any pass that had this share will do.
            if (
                included.get(router_id) == member
                and (unchanged or merged.router.gateway == share.router.gateway)
                and self._loop.settled
                and (last := self._last.get(router_id))
            ):
                self._merged = _Merged(merged, included | {router_id: member})
                router.hear(share, last.part_for(share))
            else:
                self._update(share, confirmed, can_change_in_part(merged, share))

    def dismiss(self, router_id: str, addresses: Collection[bytes]) -> None:
        """Once its veth pair is gone. The namespace goes with the last router."""
        replaced = self._registry.has_replaced(self)
        if not replaced:
            self.allocations.release_priorities(addresses)
            self.allocations.release_pair(router_id)
        with self._lock:
            with self._enrolling:
                self._members = {
                    i: each for i, each in self._members.items() if i != router_id
                }
            if replaced:
                # Stock deleted the namespace, and what has its name now is not ours.
                return
            if (last := self._loop.desired) and not self.stock.destroyed:
                self._update(last, confirmed=False)
            if not self._members:
                self._loop.end()
                self._loop.forget()
                self._loop.settled = False
                self._registry.remove_if_unused(self, router_id)

    def refetch(self) -> None:
        for member in list(self._members.values())[:1]:
            member.router.refetch()

    def revisit(self) -> None:
        self._loop.revisit()

    def is_paused(self) -> bool:
        return any(each.router.is_paused() for each in self._members.values())

    def hear(self, desired: Desired, result: PassResult) -> None:
        known = filter(None, (self._merged, *self._recent))
        members = next(each.members for each in known if each.desired is desired)
        again = dataclasses.replace(
            result,
            veth_pairs={},
            reset_devices=frozenset(),
            new_problems=(),
            repairs=(),
            removals=(),
        )
        earlier = self._last if desired.is_partial else {}
        self._last = earlier | dict.fromkeys(members, _Shared(again))
        fresh = _Shared(result)
        for router, share, _ in members.values():
            router.hear(share, fresh.part_for(share))

    def on_news(self) -> None:
        for member in self._members.values():
            member.router.on_news()

    def _update(self, newest: Desired, confirmed: bool, in_part: bool = False) -> None:
        def merged(some: dict[str, _Member], is_partial: bool) -> _Merged:
            shares = [each.usable_share for each in some.values()]
            return _Merged(merge_shares(shares, newest, is_partial), some)

        members, before = self._members, self._merged.members if self._merged else {}
        whole, part = merged(members, False), None
        if in_part:
            new = {i: each for i, each in members.items() if before.get(i) is not each}
            part = merged(new, True)
        self._recent = [each for each in (self._merged, part) if each]
        self._merged = whole
        self._loop.update(whole.desired, confirmed, part and part.desired)

    @staticmethod
    def _device(share: Desired) -> str:
        assert share.way_out
        return share.way_out.device


class FloatingNamespaces:
    """This node's, by external network."""

    def __init__(
        self, agent: Any, bridge: IntegrationBridge, new_loop: NewLoop
    ) -> None:
        self._agent = agent
        self._bridge = bridge
        self._new_loop = new_loop
        self._lock = threading.Lock()
        self._known: dict[str, FloatingNamespace] = {}

    def of(self, network_id: str) -> FloatingNamespace:
        with self._lock:
            stock = self._agent.get_fip_ns(network_id)
            found = self._known.get(network_id)
            if found is None or found.stock is not stock:
                found = FloatingNamespace(stock, self, self._new_loop)
                self._known[network_id] = found
            return found

    def has_replaced(self, old: FloatingNamespace) -> bool:
        return any(
            each is not old and each.stock.name == old.stock.name
            for each in list(self._known.values())
        )

    def remove_if_unused(self, namespace: FloatingNamespace, leaving: str) -> None:
        stock = namespace.stock
        with self._lock, namespace_lock(stock.name):
            routers = list(self._agent.router_info.values())
            others = (each for each in routers if each.router_id != leaving)
            if any(getattr(each, "fip_ns", None) is stock for each in others):
                return
            # A router that the agent has yet to reach shows only by its veth pair.
            if not any(map(names.is_pair_end, plugging.links_of(stock.name))):
                stock.destroyed, stock.agent_gateway_port = True, None
                plugging.remove_namespace(stock.name, (), self._bridge)
                self._known = {
                    i: each for i, each in self._known.items() if each is not namespace
                }
