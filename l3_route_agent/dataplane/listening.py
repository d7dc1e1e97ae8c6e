"""Hears ARP and neighbour discovery on routers' ports, and asks there.

The kernel keeps only the frames that concern a port, and queues them between rounds.
"""

import collections
import contextlib
import errno
import select
import socket
import threading
import uuid
from collections.abc import Iterator, Mapping, Sequence

from oslo_log import log

from l3_route_agent.dataplane import (
    bpf,
    frames,
    links,
    lookups,
    namespaces,
    netlink,
    probes,
)
from l3_route_agent.model.watches import Heard, Listening, Place, Probe

LOG = log.getLogger(__name__)

_OPERATION, _SENDER, _TARGET, _ARP_BYTES = 20, 28, 38, 42
_BUFFER_BYTES = 512 * 1024
# Fewer than the buffer holds: at this many, answers may have been dropped.
_MOST_READS = 512


def _filter(listening: Listening) -> bytes:
    """Frames from our addresses, answers to us, and broadcasts that ask for ours."""
    ours = b"".join(bpf.keep_within(*each) for each in listening.ranges)
    answers = (
        bpf.load_short(_OPERATION) + bpf.drop_unless(frames.ARP_REPLY) + bpf.keep()
    )
    program = bpf.load(_SENDER) + ours
    program += bpf.load(bpf.PACKET_TYPE) + bpf.when(socket.PACKET_HOST, answers)
    if listening.hears_requests:
        program += bpf.load(_TARGET) + ours
    return program + bpf.DROP


class PortSockets:
    """Made in the port's namespace, which they keep alive."""

    def __init__(self, device: str, listening: Listening) -> None:
        links.require_router_device(device)
        with contextlib.ExitStack() as opened:
            self._arp = opened.enter_context(probes.raw_socket(socket.AF_PACKET))
            self._arp.setsockopt(
                socket.SOL_SOCKET, netlink.SO_RCVBUFFORCE, _BUFFER_BYTES
            )
            self.refilter(listening)
            self._arp.bind((device, probes.ETH_P_ARP))
            self.sockets = [self._arp]
            if listening.hears_v6:
                v6 = opened.enter_context(probes.raw_socket(socket.AF_INET6))
                probes.hear_advertisements(v6, device)
                self.sockets.append(v6)
            self.close = opened.pop_all().close

    def refilter(self, listening: Listening) -> None:
        netlink.attach_filter(self._arp, _filter(listening))

    def send(self, wanted: Sequence[Probe]) -> None:
        """Call it in the namespace. A standby has no address, so it sends nothing."""
        with netlink.Netlink() as routes:
            if not all(lookups.is_local(routes, s) for s in {p[0] for p in wanted}):
                raise OSError(errno.EADDRNOTAVAIL, "the router has lost its address")
        mac = self._arp.getsockname()[4]
        for source, target, target_mac, seeks_rival in wanted:
            frames.check_probe(source, target, target_mac)
            self._arp.send(
                frames.duplicate_probe(mac, target, target_mac)
                if seeks_rival and (source == target or len(target) == 16)
                else frames.probe(mac, source, target, target_mac)
            )

    def read(self) -> Heard:
        heard, own_mac = Heard({}, []), self._arp.getsockname()[4]
        read = list(self._frames())
        for address, mac, asked in read:
            # A search with no sender must not set off ours.
            if mac != own_mac and any(address):
                heard.senders[address] = mac or heard.senders.get(address, b"")
                heard.asked.extend([asked] if asked else ())
        return heard._replace(is_partial=len(read) >= _MOST_READS)

    def _frames(self) -> Iterator[tuple[bytes, bytes, bytes | None]]:
        for listener in self.sockets:
            with contextlib.suppress(BlockingIOError):
                for _ in range(_MOST_READS):
                    data = listener.recv(64)
                    if listener is self._arp and len(data) >= _ARP_BYTES:
                        yield frames.read_arp(data)
                    elif listener is not self._arp and len(data) >= 24:
                        yield *frames.read_any_advertisement(data), None


class Listener:
    def __init__(self) -> None:
        # Tells the agent of a new daemon, which knows no port yet.
        self.run = uuid.uuid4().hex
        self._lock = threading.Lock()
        self._wanted: dict[Place, Listening] = {}
        self._open: dict[Place, tuple[int | None, PortSockets]] = {}
        self._poller = select.epoll()
        self._place_of: dict[int, Place] = {}
        self._stamps = collections.deque([-1], maxlen=2)
        self._failed: set[Place] = set()
        self._warned: set[Place] = set()

    def collect(self) -> tuple[dict[Place, Heard], list[Place]]:
        """What came since the last call, and the ports that could not ask or hear."""
        with self._lock:
            heard = {}
            for place in {self._place_of[fd] for fd, _ in self._poller.poll(0)}:
                with self._unless_broken(place):
                    heard[place] = self._open[place][1].read()
            failed, self._failed = self._failed, set()
            return heard, list(failed)

    def send(
        self,
        changes: Mapping[Place, Listening | None],
        wanted: Mapping[Place, Sequence[Probe]],
        anew: bool,
    ) -> None:
        """With ``anew``, ports that ``changes`` leaves out are no longer heard."""
        with self._lock:
            dropped = dict.fromkeys(self._wanted if anew else ())
            for place, listening in {**dropped, **changes}.items():
                self._change(place, listening and Listening(*listening))
            self._close_the_nameless()
            for place in self._wanted.keys() - self._open.keys():
                with self._unless_broken(place):
                    self._begin(place)
            self._failed.update(wanted.keys() - self._open.keys())
            for place in wanted.keys() & self._open.keys():
                with self._unless_broken(place), namespaces.entered(place[0]):
                    self._open[place][1].send(wanted[place])

    def _change(self, place: Place, listening: Listening | None) -> None:
        old = self._wanted.pop(place, None)
        if listening:
            self._wanted[place] = listening
        if not (old and listening and old.hears_v6 == listening.hears_v6):
            self._close(place)
            self._warned.discard(place)
        elif place in self._open:
            with self._unless_broken(place):
                self._open[place][1].refilter(listening)

    def _close_the_nameless(self) -> None:
        stamp = namespaces.folder_stamp()
        if set(self._stamps) != {stamp}:
            for place, (identity, _) in list(self._open.items()):
                if identity != namespaces.identity(place[0]):
                    self._close(place)
        self._stamps.append(stamp)

    def _begin(self, place: Place) -> None:
        namespace, device = place
        identity = namespaces.identity(namespace)
        with namespaces.entered(namespace):
            port = PortSockets(device, self._wanted[place])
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
                LOG.warning("%s: cannot watch the health of %s: %s", *place, error)

    def _close(self, place: Place) -> None:
        if found := self._open.pop(place, None):
            for each in found[1].sockets:
                self._poller.unregister(each)
                del self._place_of[each.fileno()]
            found[1].close()
