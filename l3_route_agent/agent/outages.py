"""Makes up for the updates that an outage of the broker or the server swallows.

A broker that restarts drops notifications, and the agent gives up on a router after
five failed fetches. It syncs again only if the server had declared it dead.
"""

import random
import time
from collections.abc import Collection

import oslo_messaging
from neutron_lib import context, rpc
from neutron_lib.agent import topics
from oslo_log import log

from l3_route_agent.agent.timers import Backoff, Timers

LOG = log.getLogger(__name__)

_ROUND_SECONDS = 3
_TIMEOUT_SECONDS = 5
# A broker that is merely slow must not have every node sync again and again.
_SECONDS_BETWEEN_SYNCS = (60, 120)


class OutageRecovery:
    """Calls its own agent through the broker, on the queue that notifications use."""

    def __init__(self, host: str) -> None:
        target = oslo_messaging.Target(
            topic=topics.L3_AGENT, server=host, version="1.0"
        )
        self._agent = rpc.get_client(target).prepare(timeout=_TIMEOUT_SECONDS, retry=0)
        self._context = context.get_admin_context_without_session()
        self._has_listened = self._has_missed = False
        self._next_sync = 0.0
        self._unfetched: set[str] = set()
        self._fetch_backoff = Backoff()
        self._timers = Timers("Checking the broker")
        self._timers.call_later(_ROUND_SECONDS, self._check)

    def stop(self) -> None:
        self._timers.stop()

    def fetch_again(self, router_ids: Collection[str]) -> None:
        self._unfetched.update(router_ids)

    def fetched(self, router_ids: Collection[str]) -> None:
        self._unfetched.difference_update(router_ids)

    def _check(self) -> None:
        try:
            began = time.monotonic()
            self._agent.call(self._context, "routers_updated", routers=self._due())
            # While it reconnects, oslo.messaging waits past any timeout, and succeeds.
            if time.monotonic() - began > _TIMEOUT_SECONDS:
                self._miss("it took too long to answer")
            self._has_listened = True
            if self._has_missed and time.monotonic() >= self._next_sync:
                LOG.info("The broker is back; asking the agent for a full sync")
                self._agent.call(self._context, "agent_updated", payload={})
                self._has_missed = False
                pause = random.uniform(*_SECONDS_BETWEEN_SYNCS)
                self._next_sync = time.monotonic() + pause
        except oslo_messaging.MessagingException as error:
            self._miss(error)
        finally:
            self._timers.call_later(_ROUND_SECONDS, self._check)

    def _miss(self, cause: object) -> None:
        # Before it first answers, the agent has a full sync ahead of it anyway.
        if self._has_listened and not self._has_missed:
            LOG.warning("The broker may have lost updates: %s", cause)
            self._has_missed = True

    def _due(self) -> list[str]:
        if not self._unfetched:
            self._fetch_backoff.reset()
        elif not self._fetch_backoff.remaining:
            self._fetch_backoff.fail()
            return list(self._unfetched)
        return []
