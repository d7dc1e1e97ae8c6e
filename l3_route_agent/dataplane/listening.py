"""Hears ARP and neighbour discovery on routers' ports, and asks there.

The kernel keeps only the frames that concern a port, and queues them between rounds.
"""

import contextlib
import errno
import os
import socket
from collections.abc import Callable, Iterator, Sequence

from l3_route_agent.dataplane import (
    bpf,
    frames,
    lookups,
    netlink,
    probes,
)
from l3_route_agent.model.watches import Heard, Listening, Probe

_OPERATION, _SENDER, _TARGET, _ARP_BYTES = 20, 28, 38, 42
# In the end of a request's target MAC, which means nothing to its receivers.
_TOKEN, _ROLL_CALL = slice(34, 38), os.urandom(4)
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
        program += bpf.load(_TARGET) + ours + bpf.load(_TOKEN.start)
        program += bpf.when(int.from_bytes(_ROLL_CALL), bpf.keep())
    return program + bpf.DROP


class HealthSockets:
    def __init__(self, device: str, setting: Listening) -> None:
        listening = Listening(*setting)
        with contextlib.ExitStack() as opened:
            self._arp = opened.enter_context(probes.raw_socket(socket.AF_PACKET))
            self._arp.setsockopt(
                socket.SOL_SOCKET, netlink.SO_RCVBUFFORCE, _BUFFER_BYTES
            )
            netlink.attach_filter(self._arp, _filter(listening))
            self._arp.bind((device, probes.ETH_P_ARP))
            self.sockets = [self._arp]
            if listening.hears_v6:
                v6 = opened.enter_context(probes.raw_socket(socket.AF_INET6))
                probes.hear_advertisements(v6, device)
                self.sockets.append(v6)
            self.close: Callable[[], None] = opened.pop_all().close

    def refit(self, setting: Listening) -> bool:
        listening = Listening(*setting)
        netlink.attach_filter(self._arp, _filter(listening))
        return listening.hears_v6 == (len(self.sockets) > 1)

    def send(self, wanted: Sequence[Probe]) -> None:
        """Call it in the namespace. A standby has no address, so it sends nothing."""
        with netlink.Netlink() as routes:
            if not all(lookups.is_local(routes, s) for s in {p[0] for p in wanted}):
                raise OSError(errno.EADDRNOTAVAIL, "the router has lost its address")
        mac = self._arp.getsockname()[4]
        for source, target, target_mac, seeks_rival, calls_roll in wanted:
            frames.check_probe(source, target, target_mac)
            frame = bytearray(
                frames.duplicate_probe(mac, target, target_mac)
                if seeks_rival and (source == target or len(target) == 16)
                else frames.probe(mac, source, target, target_mac)
            )
            if calls_roll:
                frame[_TOKEN] = _ROLL_CALL
            self._arp.send(frame)

    def read(self) -> Heard:
        heard, own_mac = Heard({}, []), self._arp.getsockname()[4]
        arp = list(_queued(self._arp, _ARP_BYTES))
        read = list(map(frames.read_arp, arp))
        for v6 in self.sockets[1:]:
            read += ((*frames.read_any_advertisement(e), None) for e in _queued(v6, 24))
        for address, mac, asked in read:
            # A search with no sender must not set off ours.
            if mac != own_mac and any(address):
                heard.senders[address] = mac or heard.senders.get(address, b"")
                heard.asked.extend([asked] if asked else ())
        return heard._replace(
            is_partial=len(read) >= _MOST_READS,
            has_roll_call=any(each[_TOKEN] == _ROLL_CALL for each in arp),
        )


def _queued(listener: socket.socket, least_bytes: int) -> Iterator[bytes]:
    with contextlib.suppress(BlockingIOError):
        for _ in range(_MOST_READS):
            if len(data := listener.recv(64)) >= least_bytes:
                yield data
