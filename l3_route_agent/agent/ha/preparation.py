"""Gets a standby ready for the role that the active node is about to hand it."""

import time
from concurrent import futures
from typing import Protocol

from oslo_log import log

from l3_route_agent.model.peers import Hello, Uplink

LOG = log.getLogger(__name__)

_SPACING_SECONDS = 0.1
_PATIENCE_SECONDS = 20
# For so long the active node looks for another successor.
_UNFIT_SECONDS = 10


class Successor(Protocol):
    router_id: str

    def load_connections(self) -> None:
        """Gives the kernel those that the active node has told conntrackd of."""

    def resolve_tunnels(self) -> None:
        """Has the switch find the MACs of the hosts that the router's networks reach.

        The userspace datapath drops a frame while it asks, and the first would be
        keepalived's announcement.
        """

    def has_priority(self, priority: int) -> bool:
        """Whether keepalived runs, and has read a configuration with it."""


class Preparation:
    def __init__(self, router: Successor, workers: futures.Executor) -> None:
        self._router = router
        self._workers = workers
        self.is_done = False
        self.unfit_until = 0.0
        self._running: futures.Future[None] | None = None
        self._due = 0.0
        self._named_at: float | None = None
        self._resolved_for: float | None = None

    def step(self, now: float, named_by: Hello | None, priority: int) -> None:
        """It prepares again and again, for the connections that begin meanwhile."""
        if not named_by:
            self.is_done, self._named_at = False, None
            return
        self._named_at = self._named_at or now
        if now >= self._due and (not self._running or self._running.done()):
            self._running = self._workers.submit(self._prepare, named_by, priority)

    def _prepare(self, named_by: Hello, priority: int) -> None:
        router, named_at = self._router, self._named_at
        if named_at is None:
            return
        try:
            if self._resolved_for != named_at:
                router.resolve_tunnels()
                self._resolved_for = named_at
            self._load(is_urgent=named_by.uplink == Uplink.DOWN)
            self.is_done = router.has_priority(priority)
            if not self.is_done and time.monotonic() - named_at > _PATIENCE_SECONDS:
                raise RuntimeError("keepalived is stopped, or lacks its configuration")
        except Exception as error:
            LOG.error("Router %s cannot take the role: %r", router.router_id, error)
            self.is_done, self.unfit_until = False, time.monotonic() + _UNFIT_SECONDS
        self._due = time.monotonic() + _SPACING_SECONDS

    def _load(self, is_urgent: bool) -> None:
        try:
            self._router.load_connections()
        except RuntimeError as error:
            if not is_urgent:
                raise
            # Without an uplink, those connections are lost anyway.
            LOG.error("Router %s may lose sessions: %r", self._router.router_id, error)
