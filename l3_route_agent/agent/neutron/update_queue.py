"""Takes the place of the agent's queue of updates, and of the pool that serves it."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from typing import Any

from neutron.agent.common import resource_processing_queue
from neutron.agent.l3 import agent as stock
from neutron_lib import constants
from oslo_log import log

from l3_route_agent.agent.neutron.backlog import Backlog, Update
from l3_route_agent.model import route_api

LOG = log.getLogger(__name__)

# As many as the stock agent has.
_WORKERS = 32
# The smallest part into which the agent itself divides a full sync.
_ROUTERS_PER_FETCH = 32
# While a fetch is out, routers gather for this long before the next one goes.
_GATHER_SECONDS = 0.1
# With more of these, a router's payload takes the server a tenth of a second.
_LARGE = 300
_LISTS = (
    "routes",
    route_api.PAYLOAD_KEY,
    constants.FLOATINGIP_KEY,
    constants.INTERFACE_KEY,
)

Fetch = Callable[[list[str]], Sequence[dict[str, Any]]]


class UpdateQueue:
    """The agent's own code still applies each update, whoever's classes do the rest."""

    def __init__(self, fetch: Fetch, routers: Mapping[str, Any]) -> None:
        self._fetch = fetch
        self._routers = routers
        self._backlog = Backlog(self._is_large)
        self._changed = threading.Condition()
        self._fetches_out = 0
        self._next_fetch = 0.0
        self._stopped = False

    def serve(self, process_next: Callable[[], bool]) -> None:
        """Starts the workers. Each goes on while ``process_next`` returns True."""
        for _ in range(_WORKERS):
            threading.Thread(
                target=self._work,
                args=[process_next],
                name="Updating routers",
                daemon=True,
            ).start()

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify_all()

    @contextlib.contextmanager
    def syncing(self) -> Iterator[Set[str]]:
        """Around a full sync. Yields the routers with later news, as they come."""
        with self._changed:
            self._backlog.begin_sync()
            newer = self._backlog.newer
        assert newer is not None
        try:
            yield newer
        finally:
            with self._changed:
                self._backlog.end_sync()

    def may_have(self, router_id: str) -> bool:
        with self._changed:
            return self._backlog.may_have(router_id)

    # The agent uses the next four.

    @property
    def qsize(self) -> int:
        return len(self._backlog)

    def add(self, update: Update) -> None:
        update.tries -= 1
        with self._changed:
            self._backlog.add(update)
            self._changed.notify()

    def each_update_to_next_resource(self) -> Iterator[tuple["UpdateQueue", Update]]:
        """Yields only one, so that a busy router goes to the back of the line."""
        if update := self._next():
            try:
                update.set_start_time()
                yield self, update
            finally:
                with self._changed:
                    self._backlog.done(update.id)
                    self._changed.notify()

    def fetched_and_processed(self, timestamp: object) -> None:
        """The backlog keeps order without timestamps."""

    def _work(self, process_next: Callable[[], bool]) -> None:
        goes_on = True
        while goes_on and not self._stopped:
            try:
                goes_on = process_next()
            except Exception:
                LOG.exception("An update of a router failed")

    def _next(self) -> Update | None:
        while True:
            with self._changed:
                work = self._wait_for_work()
                # There may be more, and each change wakes only one worker.
                if self._backlog:
                    self._changed.notify()
            if not isinstance(work, list):
                return work
            self._fetch_together(work)

    def _wait_for_work(self) -> Update | list[Update] | None:
        while not self._stopped:
            delay = None
            if self._backlog.has_fetches():
                delay = self._next_fetch - time.monotonic() if self._fetches_out else 0
                if delay <= 0:
                    self._fetches_out += 1
                    self._next_fetch = time.monotonic() + _GATHER_SECONDS
                    return self._backlog.take_fetches(_ROUTERS_PER_FETCH)
            if update := self._backlog.take():
                return update
            self._changed.wait(delay)
        return None

    def _fetch_together(self, updates: list[Update]) -> None:
        asked = [each.id for each in updates]
        payloads = None
        try:
            payloads = {each["id"]: each for each in self._fetch(asked)}
        except Exception as error:
            LOG.warning(
                "Cannot fetch %d routers; trying each alone: %r", len(asked), error
            )
        with self._changed:
            self._fetches_out -= 1
            for update in updates:
                if payloads is None:
                    self._backlog.not_fetched(update)
                else:
                    self._backlog.fetched(update, payloads.pop(update.id, None))
        # The server adds distributed routers that share a subnet with those.
        for router_id in payloads or ():
            self.add(
                resource_processing_queue.ResourceUpdate(
                    router_id,
                    stock.PRIORITY_RELATED_ROUTER,
                    action=stock.ADD_UPDATE_RELATED_ROUTER,
                )
            )

    def _is_large(self, router_id: str) -> bool:
        router = self._routers.get(router_id)
        lists = (router.router.get(key) for key in _LISTS) if router else ()
        return sum(len(each) for each in lists if isinstance(each, list)) > _LARGE
