"""Sends nexthops' probes, and collects the answers that the kernel has queued.

There is no thread: each round reads what came since the last, and then sends.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from oslo_log import log

from l3_route_agent.dataplane import checks, links, namespaces, probes
from l3_route_agent.model.probing import Answers, Manner, Probes, Wire

LOG = log.getLogger(__name__)

_KINDS: Mapping[int, Callable[[str, int, contextlib.ExitStack], probes.WireSockets]] = {
    Manner.ASK: probes.Asking,
    Manner.ASK_APART: probes.AskingApart,
    Manner.CHECK: checks.Checking,
    Manner.TELL: probes.Telling,
}


class _Open(NamedTuple):
    identity: int | None
    sockets: probes.WireSockets
    close: Callable[[], None]


@functools.lru_cache(maxsize=4096)
def _warn_once(wire: Wire, cause: str) -> None:
    LOG.warning("%s: cannot probe nexthops on %s: %s", *wire[:2], cause)


class Exchange:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._sockets: dict[Wire, _Open] = {}
        self._awaited: list[Wire] = []
        self._names = namespaces.Names()

    def collect(self) -> Answers:
        """The answers to the last probes, for wires that could not have lost one."""
        with self._lock:
            answers: Answers = {}
            for wire in self._sockets.keys() & self._awaited:
                with self._unless_broken(wire), contextlib.suppress(probes.Flooded):
                    answers[wire] = self._sockets[wire].sockets.answers()
            self._awaited = []
            return answers

    def send(self, wanted: Probes, keep: Sequence[Wire] | None) -> None:
        """If ``keep`` is given, the sockets of all other wires are closed."""
        with self._lock:
            for wire in self._sockets.keys() - keep if keep is not None else ():
                self._close(wire)
            self._close_the_nameless()
            for wire, batch in wanted.items():
                with self._unless_broken(wire):
                    self._opened(wire).send(batch)
                    self._awaited.append(wire)

    def forget(self, namespace: str) -> None:
        with self._lock:
            for wire in [wire for wire in self._sockets if wire[0] == namespace]:
                self._close(wire)

    def _close_the_nameless(self) -> None:
        if self._names.may_have_changed():
            for wire, found in list(self._sockets.items()):
                if found.identity != namespaces.identity(wire[0]):
                    self._close(wire)

    def _opened(self, wire: Wire) -> probes.WireSockets:
        if wire not in self._sockets:
            namespace, device, version, manner = wire
            identity = namespaces.identity(namespace)
            links.require_router_device(device)
            with namespaces.entered(namespace), contextlib.ExitStack() as opened:
                sockets = _KINDS[manner](device, version, opened)
                self._sockets[wire] = _Open(identity, sockets, opened.pop_all().close)
        return self._sockets[wire].sockets

    @contextlib.contextmanager
    def _unless_broken(self, wire: Wire) -> Iterator[None]:
        """A wire that fails proves nothing of its nexthops."""
        try:
            yield
        except namespaces.NamespaceMissing:
            self._close(wire)
        except OSError as error:
            self._close(wire)
            if error.errno not in probes.LOST_PORT:
                _warn_once(wire, str(error))

    def _close(self, wire: Wire) -> None:
        if sockets := self._sockets.pop(wire, None):
            sockets.close()
