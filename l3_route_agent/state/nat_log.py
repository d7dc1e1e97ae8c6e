"""The NAT log's files: a journal for each router, within one size for all."""

import time
from collections.abc import Container, Iterable
from pathlib import Path

from l3_route_agent.state import files
from l3_route_agent.state.journal import Entry, Journal

_FILES = 100
_FORMER_SECONDS = 30 * 86400


class NatLogFiles:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # For the writer, from its first line on.
        self._sizes: dict[str, int] | None = None

    def ids(self) -> list[str]:
        return sorted(files.router_ids(self._folder, ".jsonl"))

    def of(self, router_id: str) -> Journal:
        return Journal(self._folder, router_id, _FILES)

    def append(self, router_id: str, entries: Iterable[Entry], most_bytes: int) -> None:
        if self._sizes is None:
            self._sizes = {each: self.of(each).size() for each in self.ids()}
        self.of(router_id).append(entries, most_bytes)
        self._sizes[router_id] = self.of(router_id).size()

    def trim(self, most_bytes: int, hosted: Container[str]) -> None:
        """A flood in one router costs no other its records."""
        sizes, long_ago = self._sizes or {}, time.time() - _FORMER_SECONDS
        while sum(sizes.values()) > most_bytes:
            former = (
                i
                for i in sizes
                if i not in hosted and self.of(i).written_at() < long_ago
            )
            chosen = next(former, None) or max(sizes, key=sizes.__getitem__)
            self.of(chosen).remove_oldest()
            sizes[chosen] = self.of(chosen).size()
            if not sizes[chosen]:
                del sizes[chosen]
