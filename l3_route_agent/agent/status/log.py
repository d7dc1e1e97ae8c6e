"""What a namespace tells the log: each problem and each repair, once."""

import itertools
import time
from collections.abc import Collection, Iterator, Sequence
from typing import TypeVar

from oslo_log import log

from l3_route_agent.model import names
from l3_route_agent.model.router import Problem

LOG = log.getLogger(__name__)

T = TypeVar("T")

_NAMED_CHANGES = 5
_REMOVALS_PER_LINE = 20
_LINES_PER_MINUTE = 50


def describe(namespace: str) -> str:
    """How a line about a namespace begins."""
    if namespace.startswith(names.FLOATING_NAMESPACE_PREFIX):
        return f"Namespace {namespace}"
    is_snat = namespace.startswith(names.SNAT_NAMESPACE_PREFIX)
    return f"Router {names.router_id(namespace)}" + " (snat)" * is_snat


class LineLimit:
    """Keeps one router from flooding the log with lines of one kind."""

    def __init__(self, subject: str, topic: str, command: str) -> None:
        self._words = subject, topic, command
        self._left = 0
        self._renewal = 0.0

    def allow(self, items: Collection[T]) -> Iterator[T]:
        """Those that may be logged. After them it says so, once, if some may not."""
        if items and time.monotonic() >= self._renewal:
            self._left, self._renewal = _LINES_PER_MINUTE, time.monotonic() + 60
        yield from itertools.islice(items, max(self._left, 0))
        if 0 <= self._left < len(items):
            LOG.warning(
                "%s: too many lines on %s, so for up to a minute some are left out. "
                "See l3-route-agent %s",
                *self._words,
            )
        self._left -= len(items)


class NamespaceLog:
    def __init__(self, namespace: str) -> None:
        self.subject = describe(namespace)
        self._known: set[Problem] = set()
        self._lines = LineLimit(self.subject, "its problems", "show")

    def problems(self, problems: Sequence[Problem]) -> list[Problem]:
        """Returns those that are new."""
        new = [each for each in dict.fromkeys(problems) if each not in self._known]
        for problem in self._lines.allow(new):
            LOG.warning("%s: %s", self.subject, problem)
        self._known = set(problems)
        return new

    def repaired(self, changes: Sequence[object], count: int) -> None:
        summary = "; ".join(map(str, changes[:_NAMED_CHANGES]))
        if len(changes) > _NAMED_CHANGES:
            summary += f"; and {len(changes) - _NAMED_CHANGES:,} more"
        LOG.warning("%s: repaired drift #%d: %s", self.subject, count, summary)

    def removed(self, objects: Sequence[str]) -> None:
        """All of them, so that an operator can put one back."""
        for start in range(0, len(objects), _REMOVALS_PER_LINE):
            some = "; ".join(objects[start : start + _REMOVALS_PER_LINE])
            LOG.warning(
                "%s: removed what Neutron does not ask for: %s", self.subject, some
            )

    def lost(self, what: str, count: int) -> None:
        LOG.warning(
            "%s: found drift #%d: %s is gone or down. It will be restored once "
            "the server confirms that the router belongs here",
            *(self.subject, count, what),
        )
