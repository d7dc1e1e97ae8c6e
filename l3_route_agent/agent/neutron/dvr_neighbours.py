"""The MACs behind a distributed router's ports, which it cannot ask for itself.

A VM on another host would send its answer to that host's copy of the router.
"""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from oslo_log import log

from l3_route_agent.model import additions, ip
from l3_route_agent.model.payload import parse_mac

LOG = log.getLogger(__name__)

# Address -> MAC, both as text.
_Entries = dict[str, str]


class Neighbours:
    """The server lists a subnet's ports once, and tells of changes after that."""

    def __init__(
        self, list_ports: Callable[[str], Sequence[Mapping[str, Any]]]
    ) -> None:
        self._list_ports = list_ports
        self._lock = threading.Lock()
        self._known: dict[str, _Entries] = {}
        # For each subnet, the full sync during which it was listed.
        self._listed_in: dict[str, int] = {}
        # News that an answer which is on its way may lack. None is for a deletion.
        self._news: dict[str, dict[str, str | None]] = {}

    def hear(self, subnet_id: str, address: str, mac: str | None) -> None:
        for entry, value in _checked([(address, mac)]):
            with self._lock:
                self._news.setdefault(subnet_id, {})[entry] = value
                _apply(self._known.setdefault(subnet_id, {}), {entry: value})

    def refresh(self, interfaces: Sequence[Mapping[str, Any]], sync: int) -> None:
        """A new full sync lists all again, since news may have been lost."""
        subnets = {s["id"]: s for port in interfaces for s in _subnets(port)}
        with self._lock:
            self._known = {i: known for i, known in self._known.items() if i in subnets}
            self._listed_in = {i: n for i, n in self._listed_in.items() if i in subnets}
            self._news = {}
        for subnet_id, subnet in subnets.items():
            if self._listed_in.get(subnet_id) == sync:
                continue
            listed: _Entries = {}
            pairs = additions.neighbour_pairs(self._list_ports(subnet_id), subnet)
            _apply(listed, dict(_checked(pairs)))
            with self._lock:
                _apply(listed, self._news.get(subnet_id, {}))
                self._known[subnet_id], self._listed_in[subnet_id] = listed, sync

    def facts(self, interfaces: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        with self._lock:
            return {
                "neighbours": {
                    port["id"].lower(): {
                        address: mac
                        for subnet in _subnets(port)
                        for address, mac in self._known.get(subnet["id"], {}).items()
                    }
                    for port in interfaces
                },
                "unlisted": [
                    port["id"].lower()
                    for port in interfaces
                    if any(
                        subnet["id"] not in self._listed_in for subnet in _subnets(port)
                    )
                ],
            }


def _subnets(port: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    return [each for each in port.get("subnets") or () if each.get("id")]


def _apply(entries: _Entries, changes: Mapping[str, str | None]) -> None:
    for address, mac in changes.items():
        if mac:
            entries[address] = mac
        else:
            entries.pop(address, None)


def _checked(pairs: Any) -> Iterator[tuple[str, str | None]]:
    for address, mac in pairs:
        try:
            yield (
                ip.show(ip.parse_prefix(address).network),
                mac and parse_mac(mac).hex(":"),
            )
        except ValueError as error:
            LOG.warning(
                "The neighbour %r at %r is left out: it %s", address, mac, error
            )
