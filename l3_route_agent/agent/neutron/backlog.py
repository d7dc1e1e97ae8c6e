"""The updates that wait for the agent: which are still needed, and whose turn it is.

No clock is consulted. A router has one worker at a time, and whatever is heard of it
meanwhile leads to a fetch that begins later, so older news cannot undo newer.
"""

import collections
import itertools
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from neutron.agent.l3 import agent as stock

# Neutron's ResourceUpdate.
Update = Any
# Whether its routers wait to be fetched together, and their priority.
_Line = tuple[bool, int]

_RELATED = (stock.ADD_UPDATE_RELATED_ROUTER, stock.DELETE_RELATED_ROUTER)


@dataclass
class _Steps:
    """What one router still needs, in the order in which it is done."""

    deletion: Update = None
    payload: Update = None
    fetch: Update = None
    # By network id.
    networks: dict[str, Update] = field(default_factory=dict)

    def __iter__(self) -> Iterator[Update]:
        single = self.deletion, self.payload, self.fetch
        return itertools.chain(filter(None, single), self.networks.values())

    def pop(self) -> Update:
        update = next(iter(self))
        if update is self.deletion:
            self.deletion = None
        elif update is self.payload:
            self.payload = None
        elif update is self.fetch:
            self.fetch = None
        else:
            del self.networks[update.resource]
        return update


class Backlog:
    """Not thread-safe. A router that is taken gets no other turn until ``done``."""

    def __init__(self, is_large: Callable[[str], bool]) -> None:
        """A router that ``is_large`` is fetched alone, so that none waits for it."""
        self._is_large = is_large
        self._steps: dict[str, _Steps] = {}
        self._taken: set[str] = set()
        self._lines: dict[_Line, collections.OrderedDict[str, None]] = {}
        self._line_of: dict[str, _Line] = {}
        self._tried: weakref.WeakSet[Update] = weakref.WeakSet()
        # During a full sync, the routers of which we may know more than it does.
        self.newer: set[str] | None = None

    def __len__(self) -> int:
        return len(self._steps)

    def may_have(self, router_id: str) -> bool:
        """Whether a payload of that router may be on its way to the agent."""
        waits = router_id in self._steps or router_id in self._taken
        return waits or self.newer is not None

    def begin_sync(self) -> None:
        self.newer = {*self._steps, *self._taken}

    def end_sync(self) -> None:
        self.newer = None

    def add(self, update: Update) -> None:
        is_retry = update in self._tried
        if self.newer is not None:
            if is_retry or not _is_of_full_sync(update):
                self.newer.add(update.id)
            elif update.id in self.newer:
                update.action, update.resource = stock.ADD_UPDATE_ROUTER, None
        steps = self._steps.setdefault(update.id, _Steps())
        if update.action == stock.UPDATE_NETWORK:
            steps.networks.setdefault(update.resource, update)
        elif update.action == stock.DELETE_ROUTER:
            # A retry is older than all that waits.
            if not is_retry:
                steps = self._steps[update.id] = _Steps()
            steps.deletion = update
        elif update.resource:
            steps.payload = update
        else:
            steps.fetch = self._merged(steps.fetch or update, update)
        self._line_up(update.id)

    def take(self) -> Update | None:
        """The next update that needs no fetch of ours. The agent fetches if it must."""
        return next(self._take(to_fetch=False), None)

    def has_fetches(self) -> bool:
        return any(to_fetch for to_fetch, _ in self._lines)

    def take_fetches(self, most: int) -> list[Update]:
        """Each needs ``fetched`` or ``not_fetched``."""
        return list(itertools.islice(self._take(to_fetch=True), most))

    def fetched(self, update: Update, payload: dict[str, Any] | None) -> None:
        """A router that the server left out is not this node's."""
        steps = self._steps.setdefault(update.id, _Steps())
        if steps.deletion is None:
            if payload is None:
                update.action, steps.deletion = stock.DELETE_ROUTER, update
            else:
                update.resource, steps.payload = payload, update
        self.done(update.id)

    def not_fetched(self, update: Update) -> None:
        """One bad router fails a whole fetch, so each is tried alone."""
        steps = self._steps.setdefault(update.id, _Steps())
        if steps.deletion is None:
            steps.fetch = self._merged(update, steps.fetch or update)
            self._tried.add(steps.fetch)
        self.done(update.id)

    def done(self, router_id: str) -> None:
        self._taken.discard(router_id)
        self._line_up(router_id)

    def _merged(self, first: Update, second: Update) -> Update:
        """One fetch serves both. A related router's would not ask for its relations."""
        kept = min(first, second, key=lambda u: (u.action in _RELATED, -u.tries))
        kept.priority = min(first.priority, second.priority)
        return kept

    def _take(self, to_fetch: bool) -> Iterator[Update]:
        while lines := [line for line in self._lines if line[0] == to_fetch]:
            router_id = next(iter(self._lines[min(lines)]))
            self._leave_line(router_id)
            self._taken.add(router_id)
            steps = self._steps[router_id]
            update = steps.pop()
            if not any(steps):
                del self._steps[router_id]
            self._tried.add(update)
            yield update

    def _line_up(self, router_id: str) -> None:
        steps = self._steps.get(router_id)
        if steps is None or router_id in self._taken:
            return
        first = next(iter(steps))
        alone = first in self._tried or first.action in _RELATED
        to_fetch = first is steps.fetch and not (alone or self._is_large(router_id))
        line = to_fetch, min(each.priority for each in steps)
        if self._line_of.get(router_id) != line:
            self._leave_line(router_id)
            self._line_of[router_id] = line
            self._lines.setdefault(line, collections.OrderedDict())[router_id] = None

    def _leave_line(self, router_id: str) -> None:
        if line := self._line_of.pop(router_id, None):
            del self._lines[line][router_id]
            if not self._lines[line]:
                del self._lines[line]


def _is_of_full_sync(update: Update) -> bool:
    says_what_is = update.resource or update.action == stock.DELETE_ROUTER
    return bool(says_what_is) and update.priority == stock.PRIORITY_SYNC_ROUTERS_TASK
