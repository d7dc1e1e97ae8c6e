"""Notices when a namespace may have drifted, and has it compared again."""

import itertools
import random
import socket
import threading
import time
from collections.abc import Collection, Mapping
from concurrent import futures
from typing import Protocol

from oslo_log import log

from l3_route_agent.agent import locks
from l3_route_agent.agent.timers import Routine, Timers
from l3_route_agent.dataplane import admission, entrypoints
from l3_route_agent.model import names
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.kernel import BridgePort
from l3_route_agent.ovs.ports import IntegrationBridge
from l3_route_agent.state import State

LOG = log.getLogger(__name__)

_POLL_SECONDS = 0.5
# For what raises no event, such as most sysctls. Spread, so that routers take turns.
_ROUTINE_SECONDS = (45, 55)
_WORKERS = 4
# For failovers and changes of role. Each is started only when it is needed.
_HURRIED_WORKERS = 32
_BUSY_LOCK_SECONDS = 0.05


class Watched(Protocol):
    ns_name: str

    desired: Desired | None

    def is_at_rest(self) -> bool:
        """A quick look, which spares most routine visits a full comparison."""

    def maintain(self, urgent: bool) -> None:
        """Compares and repairs. ``urgent`` says that waiting out a backoff is moot."""


class DriftWatcher:
    def __init__(self, bridge: IntegrationBridge, state: State) -> None:
        self._state = state
        self._bridge = bridge
        self._lock = threading.Lock()
        self._routers: dict[str, Watched] = {}
        self._due: dict[str, float] = {}
        # Those with a reason for their next visit, and whether it is urgent.
        self._called_for: dict[str, bool] = {}
        self._visits: dict[str, futures.Future[None]] = {}
        # Those whose next visit must wait for no other router's.
        self._hurried: set[str] = set()
        self._rows: Mapping[str, BridgePort] = {}
        self._stranded: set[str] = set()
        self._routines = [
            Routine("watch routers", lambda: self._notice_events(self.all())),
            Routine("watch routers", lambda: self._notice_ports(self.all())),
        ]
        self._pool = futures.ThreadPoolExecutor(_WORKERS, "Repairing routers")
        self._hurried_pool = futures.ThreadPoolExecutor(
            _HURRIED_WORKERS, "Failing over"
        )
        self._stopped = False
        self._timers = Timers("Watching routers")
        self._timers.call_later(_POLL_SECONDS, self._poll)

    def watch(self, router: Watched) -> None:
        with self._lock:
            self._routers[router.ns_name] = router
            self._due.setdefault(router.ns_name, _next_routine_visit())

    def forget(self, router: Watched) -> None:
        with self._lock:
            if self._routers.get(router.ns_name) is router:
                del self._routers[router.ns_name], self._due[router.ns_name]
                self._called_for.pop(router.ns_name, None)
                self._hurried.discard(router.ns_name)
                admission.calls.relax(router.ns_name)

    def revisit(self, namespace: str, delay: float = 0, urgent: bool = False) -> None:
        with self._lock:
            if namespace in self._due:
                self._due[namespace] = min(
                    self._due[namespace], time.monotonic() + delay
                )
                self._called_for[namespace] = urgent or self._called_for.get(
                    namespace, False
                )

    def revisit_at_once(self, namespace: str) -> None:
        with self._lock:
            if namespace not in self._due:
                return
            self._due[namespace], self._called_for[namespace] = 0, True
            self._hurried.add(namespace)
            admission.calls.hurry(namespace)
            visit = self._visits.get(namespace)
            # One that has begun sends the next on its way as it ends.
            if visit is None or visit.cancel():
                self._visit(namespace)

    def find(self, namespace: str) -> Watched | None:
        return self._routers.get(namespace)

    def all(self) -> list[Watched]:
        with self._lock:
            return list(self._routers.values())

    def stop(self) -> None:
        self._timers.stop()
        with self._lock:
            self._stopped = True
        for pool in (self._pool, self._hurried_pool):
            pool.shutdown(cancel_futures=True)

    def _poll(self) -> None:
        self._timers.call_later(_POLL_SECONDS, self._poll)
        for each in self._routines if self.all() else ():
            each.run_if_due()
        self._dispatch()

    def _notice_events(self, routers: Collection[Watched]) -> None:
        changed = entrypoints.changed_namespaces(
            [router.ns_name for router in routers],
            [
                each.ns_name
                for each in routers
                if each.desired and each.desired.distributed
            ],
        )
        converting = map(names.own_namespaces, self._state.to_convert.ids())
        for namespace in itertools.chain(changed, *converting):
            self.revisit(namespace)

    def _notice_ports(self, routers: Collection[Watched]) -> None:
        """What happens outside a router's namespace raises no event inside it."""
        rows = self._bridge.rows()
        changed = set()
        if rows is not self._rows:
            changed = {name for name, _ in rows.items() ^ self._rows.items()}
            self._rows = rows
        # A restarted ovs-vswitchd makes userspace ports anew, in the host's namespace.
        stranded = {n for _, n in socket.if_nameindex() if names.is_router_device(n)}
        appeared, self._stranded = stranded - self._stranded, stranded
        for router in routers if changed or appeared else ():
            devices = router.desired.devices if router.desired else ()
            if not appeared.isdisjoint(devices):
                self.revisit(router.ns_name, urgent=True)
            elif not changed.isdisjoint((*devices, *map(names.veth_peer, devices))):
                self.revisit(router.ns_name)

    def _dispatch(self) -> None:
        now = time.monotonic()
        with self._lock:
            for namespace, due in self._due.items():
                if due <= now and namespace not in self._visits:
                    self._visit(namespace)

    def _visit(self, namespace: str) -> None:
        """The caller has the lock."""
        if self._stopped:
            return
        self._due[namespace] = _next_routine_visit()
        urgent = self._called_for.pop(namespace, None)
        hurried = namespace in self._hurried
        self._hurried.discard(namespace)
        self._visits[namespace] = (
            self._hurried_pool if hurried else self._pool
        ).submit(self._maintain, self._routers[namespace], urgent, hurried)

    def _maintain(self, router: Watched, urgent: bool | None, hurried: bool) -> None:
        """``urgent`` is None on a routine visit."""
        namespace, must_wait = router.ns_name, False
        try:
            if urgent is not None or not router.is_at_rest():
                router.maintain(bool(urgent))
        except locks.Busy:
            # An extension may hold the lock through a whole RPC timeout.
            self.revisit(namespace, urgent=bool(urgent))
            must_wait = hurried
        except Exception:
            LOG.exception("Cannot repair %s", namespace)
        with self._lock:
            del self._visits[namespace]
            if namespace in self._hurried:
                self._visit(namespace)
            elif must_wait and namespace in self._due:
                self._hurried.add(namespace)
                self._timers.call_later(_BUSY_LOCK_SECONDS, self._dispatch)
            else:
                admission.calls.relax(namespace)


def _next_routine_visit() -> float:
    return time.monotonic() + random.uniform(*_ROUTINE_SECONDS)
