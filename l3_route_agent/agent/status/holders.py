"""Which ports have had each fixed address, for the NAT log."""

import threading
import time
from collections.abc import Callable, Collection, Iterable
from typing import Any

from oslo_log import log

from l3_route_agent.agent.timers import Backoff, Debouncer, Timers
from l3_route_agent.model.objects import Fields
from l3_route_agent.model.translations import Holder, holder_of

LOG = log.getLogger(__name__)

_GATHER_SECONDS = 0.5
_ITEMS_PER_QUERY = 100
_MOST_HOLDERS = 6

GetPorts = Callable[[dict[str, Any]], list[dict[str, Any]]]


class Holders:
    """A connection is logged as it ends, when its port may be long gone."""

    def __init__(self, get_ports: GetPorts) -> None:
        self._get_ports = get_ports
        self._lock = threading.Lock()
        # By network and address, the latest last.
        self._known: dict[str, dict[str, list[Holder]]] = {}
        self._sync = 0
        self._questions: dict[str, set[str]] = {"network_id": set(), "id": set()}
        # By port: its network, and its addresses.
        self._ports: dict[str, tuple[str, set[str]]] = {}
        self._backoff = Backoff()
        self._timers = Timers("Listing ports for the NAT log")
        self._next_query = Debouncer(self._timers, self._ask)

    def watch(self, network_ids: Collection[str], sync: int) -> None:
        """A new full sync lists all again, since pushes may have been lost."""
        with self._lock:
            if self._known.keys() == network_ids and sync == self._sync:
                return
            listed = self._known if sync == self._sync else ()
            self._wonder("network_id", (n for n in network_ids if n not in listed))
            self._known = {each: self._known.get(each, {}) for each in network_ids}
            self._ports = {i: p for i, p in self._ports.items() if p[0] in network_ids}
            self._sync = sync

    def notice_port(self, port: Fields) -> None:
        """Pushes only say what to ask again, so their order does not matter."""
        with self._lock:
            if port["id"] in self._ports or port.get("network_id") in self._known:
                self._wonder("id", [port["id"]])

    def of(self, network_id: str | None, address: str) -> list[Holder]:
        return self._known.get(network_id or "", {}).get(address, [])

    def stop(self) -> None:
        self._timers.stop()

    def _wonder(self, key: str, values: Iterable[str]) -> None:
        self._questions[key].update(values)
        self._next_query.request(self._backoff.remaining or _GATHER_SECONDS)

    def _ask(self) -> None:
        for key, waiting in self._questions.items():
            while waiting:
                with self._lock:
                    some = {
                        waiting.pop()
                        for _ in range(min(len(waiting), _ITEMS_PER_QUERY))
                    }
                try:
                    ports = self._get_ports({key: sorted(some)})
                except Exception as error:
                    delay = self._backoff.fail()
                    LOG.warning(
                        "Cannot list ports; retrying in %.0f s: %r", delay, error
                    )
                    with self._lock:
                        self._wonder(key, some)
                    return
                with self._lock:
                    self._learn(key, some, ports)
        self._backoff.reset()

    def _learn(self, key: str, asked: set[str], ports: list[dict[str, Any]]) -> None:
        now = int(time.time())
        answered = {
            port["id"]: (
                port["network_id"],
                {f["ip_address"] for f in port["fixed_ips"] if "." in f["ip_address"]},
            )
            for port in ports
            if port["network_id"] in self._known
        }
        if key == "network_id":
            asked = {i for i, (network, _) in self._ports.items() if network in asked}
        familiar = self._ports.keys() & answered
        for port_id in asked.intersection(self._ports):
            network, addresses = self._ports.pop(port_id)
            for address in addresses - answered.get(port_id, ("", set()))[1]:
                if self._known[network][address][-1].port_id == port_id:
                    self._add(network, address, Holder(now, "", "", ""))
        self._ports |= answered
        for port in ports:
            network, addresses = answered.get(port["id"], ("", set()))
            for address in addresses:
                earlier = self.of(network, address)
                holder = holder_of(port, earlier, port["id"] in familiar, now)
                self._add(network, address, holder)

    def _add(self, network_id: str, address: str, new: Holder) -> None:
        """One with no port stands for a time in which nobody had the address."""
        earlier = self.of(network_id, address)
        if earlier and earlier[-1].port_id == new.port_id:
            earlier, new = earlier[:-1], new._replace(since=earlier[-1].since)
        self._known[network_id][address] = [*earlier, new][-_MOST_HOLDERS:]
