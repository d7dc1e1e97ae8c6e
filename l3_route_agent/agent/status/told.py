"""What the server has of the statuses of one router's objects."""

from collections.abc import Iterable, Mapping
from typing import Generic, TypeVar

T = TypeVar("T")


class Told(Generic[T]):
    def __init__(self) -> None:
        # By id: what it has, or will once the sender is done. None if in doubt.
        self.statuses: dict[str, T | None] = {}

    def assume(self, believed: Mapping[str, T | None]) -> None:
        """Takes a payload's word for those that we have not spoken of."""
        self.statuses = {**believed, **self.statuses}

    def compare(self, believed: Mapping[str, T | None]) -> None:
        """A payload that disagrees may be stale or right; either way, tell again."""
        self.distrust(i for i, s in self.statuses.items() if believed.get(i) != s)

    def distrust(self, ids: Iterable[str]) -> None:
        self.statuses |= dict.fromkeys(ids)

    def keep(self, ids: Iterable[str]) -> set[str]:
        """Forgets the others, and returns them."""
        departed = self.statuses.keys() - ids
        self.statuses = {i: s for i, s in self.statuses.items() if i not in departed}
        return departed

    def take_news(self, statuses: Mapping[str, T]) -> dict[str, T]:
        news = {i: s for i, s in statuses.items() if self.statuses.get(i) != s}
        self.statuses |= news
        return news
