"""Finds the ports that are cut off from an external network, with one broadcast."""

from collections.abc import Collection, Iterator, Mapping

from l3_route_agent.model.watches import Place

ROUNDS_BETWEEN_CALLS = 5


class RollCalls:
    """A node's ports on each network take turns to call, and the others should hear."""

    def __init__(self) -> None:
        self._turn = 0
        self._out: list[tuple[Place, frozenset[Place]]] = []

    def callers(
        self, networks: Mapping[str | None, Collection[Place]], able: Collection[Place]
    ) -> Iterator[Place]:
        self._turn += 1
        for ports in networks.values():
            if len(ports) > 1 and (some := sorted(p for p in ports if p in able)):
                caller = some[self._turn % len(some)]
                self._out.append((caller, frozenset(ports) - {caller}))
                yield caller

    def absent(self, present: set[Place], unsent: Collection[Place]) -> set[Place]:
        """Of the last calls. If nobody has heard one, the fault may be its caller's."""
        out, self._out = self._out, []
        absent: set[Place] = set()
        for caller, others in out:
            if caller not in unsent:
                was_heard = not others.isdisjoint(present)
                absent |= others - present if was_heard or len(others) == 1 else set()
                absent |= set() if was_heard else {caller}
        return absent.difference(unsent)
