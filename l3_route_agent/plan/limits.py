"""Which bandwidth limits to install, change and remove."""

from collections.abc import Iterable
from typing import NamedTuple

from l3_route_agent.model.kernel import Limit, Observed


class LimitChange(NamedTuple):
    install: bool
    limit: Limit
    # Of the filter that it removes, or changes in place. 0 is for a new one.
    handle: int = 0

    def __str__(self) -> str:
        return str(self.limit) if self.install else f"stray {self.limit}"


def plan_limits(
    wanted: Iterable[Limit], observed: Observed
) -> tuple[list[LimitChange], list[LimitChange]]:
    """Installs, and removals. Of an address's filters, packets meet only the first."""
    first = {limit[:3]: (handle, limit) for handle, limit in reversed(observed.limits)}
    installs, kept = [], set()
    for limit in wanted:
        handle, found = first.get(limit[:3], (0, None))
        kept.add((handle, found))
        if found != limit:
            installs.append(LimitChange(True, limit, handle))
    strays = (each for each in observed.limits if each not in kept)
    return installs, [LimitChange(False, limit, handle) for handle, limit in strays]
