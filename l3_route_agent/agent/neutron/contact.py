"""Tells whether the agent can hear the broker, and whether the server answers."""

import time
from typing import Any

from l3_route_agent.agent.neutron import compat, resync
from l3_route_agent.model.faults import Condition

_HEARTBEAT_PATIENCE_SECONDS = 20


class Contact:
    """It sends nothing of its own."""

    def __init__(self) -> None:
        self._overheard: Any = None
        self._unanswered_since: float | None = None

    def overhear(self, agent: Any) -> None:
        """Watches the agent's heartbeats, since it hides their failures."""
        reports = compat.HEARTBEATS.get(agent)
        if reports is self._overheard:
            return
        self._overheard, report = reports, compat.SEND_HEARTBEAT.get(reports)

        def report_state(*arguments: Any, **named: Any) -> Any:
            self._unanswered_since = self._unanswered_since or time.monotonic()
            answer = report(*arguments, **named)
            self._unanswered_since = None
            return answer

        compat.SEND_HEARTBEAT.set(reports, report_state)

    def conditions(self) -> dict[Condition, str]:
        # One that was closed on purpose has none within.
        inner = filter(None, [each.connection for each in list(resync.CONNECTIONS)])
        if not all(each.connected for each in inner):
            return {Condition.BROKER_LOST: "the agent has lost the broker"}
        since = self._unanswered_since
        if since and (waited := time.monotonic() - since) > _HEARTBEAT_PATIENCE_SECONDS:
            reason = f"the server has answered no heartbeat for {waited:.0f} s"
            return {Condition.SERVER_SILENT: reason}
        return {}
