"""A standby's watch over the active node, which ends in a call for an election.

Silence alone proves little: an agent may be busy or stopped, and l2population cuts a
restarting node off in one direction. So heartbeats that stop lead only to a question
for the active node's kernel, and then to one for its keepalived. The fault may
also be the standby's own switch, so an upstream must answer while that node does not.
"""

from l3_route_agent.model.peers import Message, Received, Signal

HEARTBEAT_SECONDS = 0.2
_SILENCE_SECONDS = 0.28
_ANSWER_SECONDS = 0.08
# They fill the time that keepalived waits, in case one or its answer is lost.
_REPEATS = 6
# The first call reaches every standby, and another may have missed the answer.
_LEAST_CALLS = 3


class Liveness:
    def __init__(self) -> None:
        # Empty while there are no heartbeats to miss.
        self._active = b""
        self._heard_at = 0.0
        self._asked_at: float | None = None
        self._calls = 0
        self._is_answered = False

    @property
    def suspects(self) -> bool:
        return bool(self._calls)

    @property
    def is_asking(self) -> bool:
        return self._asked_at is not None and not self._calls

    def step(self, now: float, received: Received, reached_at: float) -> list[Message]:
        """``received`` has all that came before ``now``.

        ``reached_at`` is when the last probe that an upstream has answered was sent.
        """
        for mac, hello in received.hellos.items():
            if hello.is_active and hello.heartbeats and not self._calls:
                self._active, self._heard_at, self._asked_at = mac, now, None
        if not self._active:
            return []
        spoken = {each.mac for each in received.adverts}
        if self._asked_at is not None:
            self._is_answered |= bool(spoken) or (
                received.is_active_alive and not self._calls
            )
        is_settled = self._is_answered and not 0 < self._calls < _LEAST_CALLS
        if is_settled or spoken - {self._active}:
            # VRRP's own timers are in charge until the next heartbeat.
            self._end()
            return []
        if self._asked_at is None:
            if now - self._heard_at < _SILENCE_SECONDS:
                return []
            self._asked_at = now
            return [(self._active, Signal.ASK)]
        if now - self._asked_at < _ANSWER_SECONDS:
            return []
        if not self._calls and reached_at < self._asked_at:
            self._asked_at = now
            return [(self._active, Signal.ASK)]
        # Our own keepalived would begin its wait anew at each.
        to = self._active if self._calls else b""
        self._calls += 1
        if self._calls > _REPEATS:
            self._end()
        return [(to, Signal.PRIORITY_ZERO)]

    def _end(self) -> None:
        self._active, self._asked_at, self._calls = b"", None, 0
        self._is_answered = False
