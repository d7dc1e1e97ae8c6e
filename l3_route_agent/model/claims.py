"""Decides whether another MAC answers for an address of ours."""

import heapq
from collections.abc import Container, Iterator
from dataclasses import dataclass

from l3_route_agent.model.watches import Place

# An address that is moving to another router is there and here for a moment.
_SIGHTINGS_TO_BELIEVE = 3
_MISSES_TO_FORGET = 3
_REST_ROUNDS = 3
_MOST_FOLLOW_UPS = 10
_MOST_SEARCHES = 5
_ROUNDS_BETWEEN_SEARCHES = 6

Key = tuple[Place, bytes]


@dataclass
class _Claim:
    mac: bytes
    sightings: int = 0
    misses: int = 0
    due: int = 0


class Claims:
    """A rival draws traffic only by an ARP frame, or by answering somebody's request.

    So we listen for the first, and repeat each such request ourselves.
    """

    def __init__(self) -> None:
        self._claims: dict[Key, _Claim] = {}
        self._to_search: dict[Key, None] = {}
        self._searched_at: dict[Key, int] = {}

    def hear(self, key: Key, mac: bytes, now: int) -> None:
        claim = self._claims.setdefault(key, _Claim(mac))
        claim.mac, claim.misses = mac, 0
        claim.sightings += 1
        claim.due = now + _REST_ROUNDS * (claim.sightings >= _SIGHTINGS_TO_BELIEVE)

    def search(self, key: Key) -> None:
        self._to_search[key] = None

    def keep_only(self, place: Place, addresses: Container[bytes]) -> None:
        for known in (self._claims, self._to_search):
            for key in [k for k in known if k[0] == place and k[1] not in addresses]:
                del known[key]

    def due(self, now: int) -> Iterator[tuple[Key, bytes]]:
        """Each with the MAC to ask, which is empty for a broadcast."""
        waiting = ((c.due, key) for key, c in self._claims.items() if c.due <= now)
        for _, key in heapq.nsmallest(_MOST_FOLLOW_UPS, waiting):
            claim = self._claims[key]
            if claim.misses == _MISSES_TO_FORGET:
                del self._claims[key]
            else:
                claim.misses, claim.due = claim.misses + 1, now + 1
                yield key, claim.mac
        self._searched_at = {
            key: at
            for key, at in self._searched_at.items()
            if now - at < _ROUNDS_BETWEEN_SEARCHES
        }
        rested = [key for key in self._to_search if key not in self._searched_at]
        for key in rested[:_MOST_SEARCHES]:
            del self._to_search[key]
            self._searched_at[key] = now
            yield key, b""

    def believed(self) -> dict[Key, bytes]:
        return {
            key: claim.mac
            for key, claim in self._claims.items()
            if claim.sightings >= _SIGHTINGS_TO_BELIEVE
        }
