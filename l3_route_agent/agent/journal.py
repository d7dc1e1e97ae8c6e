"""What a router tells the log: each problem and each repair, once."""

from collections.abc import Sequence

from oslo_log import log

from l3_route_agent.model.router import Problem

LOG = log.getLogger(__name__)

_NAMED_CHANGES = 5


class Journal:
    def __init__(self, router_id: str) -> None:
        self._router_id = router_id
        self._known: set[Problem] = set()

    def problems(self, problems: Sequence[Problem]) -> list[Problem]:
        """Returns those that are new."""
        new = [each for each in dict.fromkeys(problems) if each not in self._known]
        for problem in new:
            LOG.warning("Router %s: %s: %s", self._router_id, *problem)
        self._known = set(problems)
        return new

    def repaired(self, changes: Sequence[object], count: int) -> None:
        summary = "; ".join(map(str, changes[:_NAMED_CHANGES]))
        if len(changes) > _NAMED_CHANGES:
            summary += f"; and {len(changes) - _NAMED_CHANGES:,} more"
        LOG.warning(
            "Router %s: repaired drift #%d: %s", self._router_id, count, summary
        )

    def lost(self, what: str, count: int) -> None:
        LOG.warning(
            "Router %s: found drift #%d: %s is gone or down. It will be restored once "
            "the server confirms that the router belongs here",
            *(self._router_id, count, what),
        )
