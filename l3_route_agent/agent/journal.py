"""What a namespace tells the log: each problem and each repair, once."""

from collections.abc import Sequence

from oslo_log import log

from l3_route_agent.model import names
from l3_route_agent.model.router import Problem

LOG = log.getLogger(__name__)

_NAMED_CHANGES = 5


def describe(namespace: str) -> str:
    """How a line about a namespace begins."""
    if namespace.startswith(names.FLOATING_NAMESPACE_PREFIX):
        return f"Namespace {namespace}"
    is_snat = namespace.startswith(names.SNAT_NAMESPACE_PREFIX)
    return f"Router {names.router_id(namespace)}" + " (snat)" * is_snat


class Journal:
    def __init__(self, namespace: str) -> None:
        self.subject = describe(namespace)
        self._known: set[Problem] = set()

    def problems(self, problems: Sequence[Problem]) -> list[Problem]:
        """Returns those that are new."""
        new = [each for each in dict.fromkeys(problems) if each not in self._known]
        for problem in new:
            LOG.warning("%s: %s", self.subject, problem)
        self._known = set(problems)
        return new

    def repaired(self, changes: Sequence[object], count: int) -> None:
        summary = "; ".join(map(str, changes[:_NAMED_CHANGES]))
        if len(changes) > _NAMED_CHANGES:
            summary += f"; and {len(changes) - _NAMED_CHANGES:,} more"
        LOG.warning("%s: repaired drift #%d: %s", self.subject, count, summary)

    def lost(self, what: str, count: int) -> None:
        LOG.warning(
            "%s: found drift #%d: %s is gone or down. It will be restored once "
            "the server confirms that the router belongs here",
            *(self.subject, count, what),
        )
