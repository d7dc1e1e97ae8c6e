"""Asks the server which Neutron ports stand behind nexthops, on a thread of its own."""

import collections
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from oslo_log import log

from l3_route_agent.agent.timers import Backoff, Debouncer, Timers
from l3_route_agent.model import ip, nexthops
from l3_route_agent.model.nexthops import NeutronPort, Resolution
from l3_route_agent.model.objects import Fields, fields_of

LOG = log.getLogger(__name__)

# Lets the changes of a busy moment go out as one question.
_GATHER_SECONDS = 0.5
# In case a push was lost.
_REFRESH_SECONDS = 600
_ITEMS_PER_QUERY = 500

T = TypeVar("T")
# (network id, address)
Key = tuple[str, bytes]
GetPorts = Callable[[dict[str, Any]], list[dict[str, Any]]]


@dataclass
class _Questions:
    addresses: set[Key] = field(default_factory=set)
    port_ids: set[str] = field(default_factory=set)


class Resolver:
    """Pushes only say what to ask again, so their order does not matter."""

    def __init__(self, get_ports: GetPorts) -> None:
        self._get_ports = get_ports
        self._lock = threading.Lock()
        self._watchers: dict[str, tuple[frozenset[Key], Callable[[], None]]] = {}
        # Network id -> address -> how many routers use it.
        self._watched: dict[str, collections.Counter[bytes]] = {}
        self._questions = _Questions()
        self._asking = False
        self._ports: dict[str, NeutronPort] = {}
        self._resolutions: dict[Key, Resolution] = {}
        self._backoff = Backoff()
        self._timers = Timers("Resolving nexthops")
        self._next_query = Debouncer(self._timers, self._ask)
        self._timers.call_later(_REFRESH_SECONDS, self._refresh)

    def watch(
        self, namespace: str, keys: frozenset[Key], on_change: Callable[[], None]
    ) -> None:
        with self._lock:
            before, _ = self._watchers.pop(namespace, (frozenset(), None))
            if keys:
                self._watchers[namespace] = keys, on_change
            for network, address in keys - before:
                self._watched.setdefault(network, collections.Counter())[address] += 1
                self._open_questions().addresses.add((network, address))
            for network, address in before - keys:
                users = self._watched[network]
                users[address] -= 1
                if not users[address]:
                    del users[address]
                    self._resolutions.pop((network, address), None)
                if not users:
                    del self._watched[network]

    def resolution(self, key: Key) -> Resolution:
        return self._resolutions.get(key, Resolution())

    def notice_port(self, port: Fields) -> None:
        with self._lock:
            if port["id"] in self._ports or self._may_matter(port):
                self._open_questions().port_ids.add(port["id"])

    def _may_matter(self, port: Fields) -> bool:
        if "network_id" not in port:
            # It was deleted, and an answer that is on its way may still have it.
            return self._asking
        watched = self._watched.get(port["network_id"])
        if not watched:
            return False
        addresses = (
            fields_of(fixed)["ip_address"] for fixed in port.get("fixed_ips") or ()
        )
        return bool(port.get("allowed_address_pairs")) or any(
            ip.parse_address(address) in watched for address in addresses
        )

    def stop(self) -> None:
        self._timers.stop()

    def _open_questions(self) -> _Questions:
        self._next_query.request(self._backoff.remaining or _GATHER_SECONDS)
        return self._questions

    def _refresh(self) -> None:
        self._timers.call_later(_REFRESH_SECONDS, self._refresh)
        with self._lock:
            for keys, _ in self._watchers.values():
                self._open_questions().addresses.update(keys)
            if self._ports:
                self._open_questions().port_ids.update(self._ports)

    def _ask(self) -> None:
        with self._lock:
            questions, self._questions = self._questions, _Questions()
            self._asking = True
        try:
            ports = self._look_up(questions)
        except Exception as error:
            delay = self._backoff.fail()
            LOG.warning("Cannot look nexthops up; retrying in %.0f s: %r", delay, error)
            with self._lock:
                self._asking = False
                again = self._open_questions()
                again.addresses |= questions.addresses
                again.port_ids |= questions.port_ids
            return
        self._backoff.reset()
        for on_change in self._learn(ports, questions.addresses):
            on_change()

    def _look_up(self, questions: _Questions) -> dict[str, NeutronPort]:
        ports = {i: p for i, p in self._ports.items() if i not in questions.port_ids}
        for ids in _batches(questions.port_ids):
            ports |= self._fetch({"id": ids})
        for keys in _batches(questions.addresses):
            addresses = {
                "ip_address": sorted({ip.show(address) for _, address in keys})
            }
            networks = sorted({network for network, _ in keys})
            ports |= self._fetch({"network_id": networks, "fixed_ips": addresses})
        # The server cannot search address pairs, so for an address that no bound port
        # has, the holders are sought in its whole network.
        bound = {
            (p.network_id, a) for p in ports.values() if p.host for a in p.addresses
        }
        known = {
            key
            for key, old in self._resolutions.copy().items()
            if old.port and old.port.host
        }
        unbound = {network for network, _ in (questions.addresses | known) - bound}
        for networks in _batches(unbound):
            ports |= self._fetch({"network_id": networks})
        return ports

    def _fetch(self, filters: dict[str, Any]) -> dict[str, NeutronPort]:
        return {raw["id"]: nexthops.parse_port(raw) for raw in self._get_ports(filters)}

    def _learn(
        self, ports: Mapping[str, NeutronPort], asked: set[Key]
    ) -> list[Callable[[], None]]:
        """Keeps only the ports that matter. Returns whom to tell."""
        by_network: dict[str, list[NeutronPort]] = {}
        for port in ports.values():
            by_network.setdefault(port.network_id, []).append(port)
        with self._lock:
            self._asking = False
            before = self._resolutions
            self._resolutions = {
                (network, address): resolution
                for network, addresses in self._watched.items()
                for address, resolution in nexthops.resolve(
                    addresses, by_network.get(network, ())
                ).items()
                if (network, address) in before or (network, address) in asked
            }
            self._ports = {
                port.id: port
                for _, owner, holders in self._resolutions.values()
                for port in (owner, *holders)
                if port
            }
            changed = {key for key, _ in self._resolutions.items() - before.items()}
            return [tell for keys, tell in self._watchers.values() if keys & changed]


def _batches(items: Collection[T]) -> Iterator[list[T]]:
    ordered = list(items)
    for start in range(0, len(ordered), _ITEMS_PER_QUERY):
        yield ordered[start : start + _ITEMS_PER_QUERY]
