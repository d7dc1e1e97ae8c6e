"""Decides from probe answers whether a nexthop is alive.

It counts rounds, never seconds: an agent that does not run misses no answer.
"""

from enum import StrEnum

# A healthy nexthop is probed once in five rounds. After a miss come a broadcast, in
# case the address has moved, and two more probes: nine rounds at most.
ROUNDS_TO_DETECT = 10
_REST_ROUNDS = 5
_LONG_REST_ROUNDS = 20
_MISSES_TO_DIE = 3
_PROBES_BETWEEN_SEARCHES = 3
# One answer may be a responder's, to a broadcast of the kernel's.
_ANSWERS_TO_REVIVE = 2
_MOST_DOUBLINGS = 4
_ANSWERS_TO_FORGIVE = 300


class Health(StrEnum):
    UNPROBED = "unprobed"
    UNKNOWN = "unknown"
    UP = "up"
    DOWN = "down"
    # It is up but has missed a probe, or down but has answered one.
    DOUBTFUL = "doubtful"
    # It answers again, but not yet for long enough.
    RECOVERING = "recovering"


def answers_in(rounds: float) -> int:
    return max(_ANSWERS_TO_REVIVE, round(rounds / _REST_ROUNDS))


class Tracker:
    """One nexthop. In each round it gets a unicast probe, a broadcast, or nothing.

    An answer to a broadcast only tells the MAC, since OVS answers for dead VMs.
    """

    __slots__ = (
        "_answers",
        "_deaths",
        "_hold",
        "_mac",
        "_misses",
        "_reprieved",
        "_searching",
        "due",
        "health",
    )

    def __init__(self, hold: int, health: Health = Health.UNKNOWN) -> None:
        """``hold`` is how many answers in a row bring it back after its first death."""
        self.health = health
        self.due = 0
        self._hold = hold
        self._mac = b""
        self._searching = True
        self._reprieved = False
        self._misses = self._answers = self._deaths = 0

    @property
    def destination(self) -> bytes:
        """The MAC to send the next probe to; empty for a broadcast."""
        return b"" if self._searching else self._mac

    @property
    def mac(self) -> bytes:
        return self._mac

    @property
    def was_heard(self) -> bool:
        return bool(self._mac)

    @property
    def latest_health(self) -> Health:
        """Its health, unless the last probe says otherwise."""
        contrary = {
            Health.UP: self._misses,
            Health.DOWN: self._answers or self._reprieved,
        }.get(self.health)
        return Health.DOUBTFUL if contrary else self.health

    def conclude(self, now: int, answer: bytes | None) -> None:
        """Takes the outcome of the last round's probe: None, or the answer's MAC."""
        if self._searching:
            self._mac = answer or self._mac
            if self._mac:
                self._searching, self.due = False, now
            else:
                self._miss(now)
        elif answer is None:
            self._miss(now)
        else:
            self._answer(now)

    def reprieve(self, now: int) -> None:
        """A peer that was silent too has answered: the fault may have been ours."""
        if self.health is Health.DOWN and self._mac:
            self._reprieved, self.due = True, now

    def condemn(self) -> None:
        """A host that can tell more has found it dead."""
        self._deaths += self.health is Health.UP
        self.health, self._answers, self._reprieved = Health.DOWN, 0, False

    def postpone(self, now: int) -> None:
        """The probe could not be sent, which says nothing of the nexthop."""
        self.due = now + _REST_ROUNDS - 1

    def rest_longer(self, now: int) -> None:
        """If it is well. Those that rest so share a few rounds, which spares calls."""
        if self.latest_health is Health.UP:
            self.due = (now + _LONG_REST_ROUNDS) // _REST_ROUNDS * _REST_ROUNDS

    def _miss(self, now: int) -> None:
        self._reprieved = False
        self._misses += 1
        self._answers = 0
        if self.health is Health.RECOVERING or self._misses >= _MISSES_TO_DIE:
            self._deaths += self.health is Health.UP
            self.health = Health.DOWN
        self._searching = not self._mac or self._misses % _PROBES_BETWEEN_SEARCHES == 1
        self.due = now
        if self.health is Health.DOWN:
            # Every host on the network hears a broadcast.
            rests = 1 if self._mac else _PROBES_BETWEEN_SEARCHES
            self.due += rests * _REST_ROUNDS - 1

    def _answer(self, now: int) -> None:
        self._reprieved = False
        self._misses = 0
        self._answers += 1
        self.due = now + _REST_ROUNDS - 1
        hold = _ANSWERS_TO_REVIVE
        if self._deaths:
            hold = self._hold << min(self._deaths - 1, _MOST_DOUBLINGS)
        if self.health is Health.UNKNOWN and self._answers < hold:
            self.due = now
        elif self._answers >= hold:
            self.health = Health.UP
        elif self.health is Health.DOWN and self._answers >= _ANSWERS_TO_REVIVE:
            self.health = Health.RECOVERING
        if self.health is Health.UP and self._answers >= _ANSWERS_TO_FORGIVE:
            self._deaths = 0
