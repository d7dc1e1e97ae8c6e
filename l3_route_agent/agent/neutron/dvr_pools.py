"""A fip namespace's link addresses and rule priorities.

They come from Neutron's own pools, which the stock classes read after a hand-back.
"""

import contextlib
import threading
from collections.abc import Collection, Iterator
from typing import Any

from l3_route_agent.agent.neutron import compat
from l3_route_agent.agent.reconcile import plugging
from l3_route_agent.model import ip, names, placement


class Allocations:
    def __init__(self, stock_namespace: Any) -> None:
        self._stock = stock_namespace
        self._priorities = compat.RULE_PRIORITIES.get(stock_namespace)
        self._lock = threading.Lock()

    def allocate(self, router_id: str, addresses: Collection[bytes]) -> dict[str, Any]:
        veth_pairs, priorities = self._stock.local_subnets, self._priorities
        with self._lock, _saved_once(priorities):
            if not veth_pairs.lookup(router_id):
                self._reclaim_pair(router_id)
            return {
                placement.VETH_PAIR_KEY: str(veth_pairs.allocate(router_id).network),
                "priorities": {
                    text: int(priorities.allocate(text))
                    for text in map(ip.show, addresses)
                },
            }

    def release_priorities(self, addresses: Collection[bytes]) -> None:
        with self._lock, _saved_once(self._priorities):
            for address in addresses:
                self._stock.deallocate_rule_priority(ip.show(address))

    def release_pair(self, router_id: str) -> None:
        with self._lock:
            self._stock.local_subnets.release(router_id)

    def _reclaim_pair(self, router_id: str) -> None:
        """Each external network's pool overwrites the one file that they all use."""
        veth_pairs = self._stock.local_subnets
        held = plugging.addresses_of(names.namespace(router_id))
        for device, address, length in held:
            if names.is_pair_end(device) and ip.version(address) == 4:
                subnet = veth_pairs.ItemClass(str(ip.prefix_of(address, length)))
                if subnet in veth_pairs.pool:
                    veth_pairs.pool.remove(subnet)
                    veth_pairs.remembered[router_id] = subnet


@contextlib.contextmanager
def _saved_once(allocator: Any) -> Iterator[None]:
    """It would write its whole file for each item."""
    due = []
    write = compat.WRITE_ALLOCATIONS
    write.set(allocator, lambda: due.append(True))
    try:
        yield
    finally:
        delattr(allocator, write.name)
        if due:
            write(allocator)
