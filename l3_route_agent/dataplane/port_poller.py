"""Keeps sockets open on routers' ports, and reads what the kernel queues for them."""

import contextlib
import errno
import select
import socket
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from oslo_log import log

from l3_route_agent.dataplane import links, namespaces, probes
from l3_route_agent.model.watches import Place

LOG = log.getLogger(__name__)


class PortSockets(Protocol):
    """Made in the port's namespace, which they keep alive."""

    sockets: list[socket.socket]
    close: Callable[[], None]

    def refit(self, setting: Any) -> bool:
        """Returns whether they serve that setting too, or must be made anew."""

    def send(self, wanted: Any) -> None: ...

    def read(self) -> Any: ...


class PortPoller:
    def __init__(self, purpose: str, make: Callable[[str, Any], PortSockets]) -> None:
        """``make`` gets a device, and its setting."""
        # Tells the agent of a new daemon, which knows no port yet.
        self._run = uuid.uuid4().hex
        self._purpose, self._make = purpose, make
        self._lock = threading.Lock()
        self._wanted: dict[Place, object] = {}
        self._open: dict[Place, tuple[int | None, PortSockets]] = {}
        self._poller = select.epoll()
        self._place_of: dict[int, Place] = {}
        self._names = namespaces.Names()
        self._failed: set[Place] = set()
        self._warned: set[Place] = set()

    def collect(self) -> tuple[str, dict[Place, Any], list[Place]]:
        """Its run, what came since the last call, and the ports that have failed."""
        with self._lock:
            heard = {}
            for place in {self._place_of[fd] for fd, _ in self._poller.poll(0)}:
                with self._unless_broken(place):
                    heard[place] = self._open[place][1].read()
            failed, self._failed = self._failed, set()
            return self._run, heard, list(failed)

    def send(
        self,
        changes: Mapping[Place, object],
        wanted: Mapping[Place, Sequence[Any]],
        anew: bool,
    ) -> None:
        """A setting of None closes a port. So does leaving it out, with ``anew``."""
        with self._lock:
            dropped = dict.fromkeys(self._wanted if anew else ())
            for place, setting in {**dropped, **changes}.items():
                self._change(place, setting)
            self._close_the_nameless()
            for place in self._wanted.keys() - self._open.keys():
                with self._unless_broken(place):
                    self._begin(place)
            self._failed.update(wanted.keys() - self._open.keys())
            for place in wanted.keys() & self._open.keys():
                with self._unless_broken(place), namespaces.entered(place[0]):
                    self._open[place][1].send(wanted[place])

    def _change(self, place: Place, setting: object) -> None:
        if self._wanted.pop(place, None) != setting or setting is None:
            self._warned.discard(place)
            with self._unless_broken(place):
                found = self._open.get(place)
                if found and not (setting and found[1].refit(setting)):
                    self._close(place)
        if setting:
            self._wanted[place] = setting

    def _close_the_nameless(self) -> None:
        if self._names.may_have_changed():
            for place, (identity, _) in list(self._open.items()):
                if identity != namespaces.identity(place[0]):
                    self._close(place)

    def _begin(self, place: Place) -> None:
        namespace, device = place
        links.require_router_device(device)
        identity = namespaces.identity(namespace)
        with namespaces.entered(namespace):
            port = self._make(device, self._wanted[place])
        self._open[place] = identity, port
        for each in port.sockets:
            self._poller.register(each, select.EPOLLIN)
            self._place_of[each.fileno()] = place

    @contextlib.contextmanager
    def _unless_broken(self, place: Place) -> Iterator[None]:
        try:
            yield
        except ValueError:
            self._change(place, None)
            raise
        except (namespaces.NamespaceMissing, OSError) as error:
            self._failed.add(place)
            code = getattr(error, "errno", errno.ENODEV)
            if code != errno.EADDRNOTAVAIL:
                self._close(place)
            if code not in probes.LOST_PORT and place not in self._warned:
                self._warned.add(place)
                namespace, device = place
                LOG.warning(
                    "%s: cannot %s on %s: %s", namespace, self._purpose, device, error
                )

    def _close(self, place: Place) -> None:
        if found := self._open.pop(place, None):
            for each in found[1].sockets:
                self._poller.unregister(each)
                del self._place_of[each.fileno()]
            found[1].close()
