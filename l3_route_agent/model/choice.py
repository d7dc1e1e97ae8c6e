"""Which routers the extension takes, and how it tells the operator and the server."""

from collections.abc import Callable, Collection, Set
from dataclasses import dataclass

from l3_route_agent.model import names, route_api
from l3_route_agent.model.parts import Kind

# The server has 4,095 characters for all that an agent says of itself.
_MOST_LISTED = 250


@dataclass(frozen=True)
class Choice:
    kinds: Set[Kind]
    included: Set[str]
    excluded: Set[str]
    # The options have a slip, so they may choose more routers than was meant.
    in_doubt: bool

    def takes(self, router_id: str, kind: Kind, was_ours: Callable[[], bool]) -> bool:
        chosen = router_id in self.included or not self.included
        wanted = chosen and router_id not in self.excluded and kind in self.kinds
        return wanted and names.is_uuid(router_id) and (not self.in_doubt or was_ours())

    def unmatched(self, hosted: Collection[str]) -> list[str]:
        return sorted({*self.included, *self.excluded}.difference(hosted))

    def for_server(self, ours: Collection[str]) -> str:
        """Which routers we leave to stock. It errs toward too many."""
        kinds = set(Kind).difference(self.kinds)
        words = [route_api.LEAVES + kind for kind in sorted(kinds)]
        sign, listed = route_api.LEAVES, sorted(self.excluded)
        if self.included or self.in_doubt or len(listed) > _MOST_LISTED:
            words.append(route_api.LEAVES + route_api.ALL)
            later = () if self.in_doubt else self.included - self.excluded
            sign, listed = (
                route_api.TAKES,
                [*ours, *sorted(set(later).difference(ours))],
            )
        words += (sign + each[: route_api.ID_LENGTH] for each in listed[:_MOST_LISTED])
        return "".join(words) + " " if words else ""


def is_left(words: str, router_id: str, kind: Kind) -> bool:
    """Reads what ``for_server`` has said."""
    said, short_id = words.split(), router_id[: route_api.ID_LENGTH]

    def says(sign: str, word: str) -> bool:
        return (sign + word).strip() in said

    return any(says(route_api.LEAVES, word) for word in (kind, short_id)) or (
        says(route_api.LEAVES, route_api.ALL) and not says(route_api.TAKES, short_id)
    )
