"""An HA router's sockets: for its other nodes, and for the check of its uplink."""

import contextlib
import socket
from collections.abc import Callable, Iterator, Sequence

from l3_route_agent.dataplane import adverts, bpf, frames, hellos, netlink, probes
from l3_route_agent.model import ip, names
from l3_route_agent.model.peers import Advert, HaPort, Message, Received, Signal

_ALL_PROTOCOLS, _IPV4, _IPV6 = 0x0003, 0x0800, 0x86DD
_ETHERTYPE, _PAYLOAD = 12, 14
_ICMPV6_TYPE = _PAYLOAD + 40
_MOST_BYTES, _MOST_READS = 1514, 256
_VRRP_GROUP = "224.0.0.18"


def _peers_filter(number: int) -> bytes:
    """A project's routers share the network, so most adverts are other routers'."""
    to_us = bpf.load(bpf.PACKET_TYPE) + bpf.drop_unless(socket.PACKET_HOST) + bpf.keep()
    program = bpf.load_short(_ETHERTYPE)
    program += bpf.when(hellos.ETHERTYPE, to_us) + bpf.when(probes.ETH_P_ARP, to_us)
    program += bpf.drop_unless(_IPV4) + bpf.load_byte(_PAYLOAD + 9)
    for protocol in (adverts.VRRP, adverts.AH):
        ours = bpf.load_byte(_PAYLOAD + adverts.number_at(protocol))
        program += bpf.when(protocol, ours + bpf.drop_unless(number) + bpf.keep())
    return program + bpf.DROP


def _read_all(listener: socket.socket) -> Iterator[bytes]:
    with contextlib.suppress(BlockingIOError):
        for _ in range(_MOST_READS):
            yield listener.recv(_MOST_BYTES)


def _listen(device: str, protocol: int, program: bytes) -> socket.socket:
    with contextlib.ExitStack() as on_error:
        listener = on_error.enter_context(probes.raw_socket(socket.AF_PACKET))
        netlink.attach_filter(listener, program)
        listener.bind((device, protocol))
        on_error.pop_all()
    return listener


class PeerSockets:
    def __init__(self, device: str, setting: HaPort) -> None:
        self._port = HaPort(*setting)
        if not device.startswith(names.VRRP_PREFIX):
            raise ValueError(f"{device!r} is not an HA port")
        with contextlib.ExitStack() as opened:
            self._wire = opened.enter_context(
                _listen(device, _ALL_PROTOCOLS, _peers_filter(self._port.number))
            )
            # What goes by IP is looped back, and so our own keepalived hears it too.
            self._group = opened.enter_context(
                socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_RAW)
            )
            self._group.setblocking(False)
            self._group.setsockopt(
                socket.SOL_SOCKET, socket.SO_BINDTODEVICE, device.encode()
            )
            self.close: Callable[[], None] = opened.pop_all().close
        self.sockets = [self._wire]
        self._last_advert = b""

    def refit(self, setting: HaPort) -> bool:
        return False

    def read(self) -> Received:
        own_mac, found = self._wire.getsockname()[4], Received([], {}, False)
        for frame in _read_all(self._wire):
            mac, data = frame[6:_ETHERTYPE], frame[_PAYLOAD:]
            kind = int.from_bytes(frame[_ETHERTYPE:_PAYLOAD])
            if kind == hellos.ETHERTYPE and (hello := hellos.decode(data)):
                found.hellos[mac] = hello
            elif kind == _IPV4 and (packet := adverts.read(data)):
                # One of priority 0 may be a standby's, and tells of no active node.
                if priority := adverts.priority(packet):
                    self._last_advert = packet
                    found.adverts.append(
                        Advert(b"" if mac == own_mac else mac, priority)
                    )
            elif kind == probes.ETH_P_ARP and self._last_advert:
                answer = frames.read_arp_reply(frame)
                if answer and answer[0] == adverts.active_address(self._last_advert):
                    found = found._replace(is_active_alive=True)
        return found

    def send(self, wanted: Sequence[Message]) -> None:
        mac, (_, address, password) = self._wire.getsockname()[4], self._port
        for to, what in wanted:
            if len(to) not in (0, 6):
                raise ValueError("a message goes to a MAC, or to all")
            if not isinstance(what, str):
                kind = hellos.ETHERTYPE.to_bytes(2)
                self._wire.send(to + mac + kind + hellos.encode(what))
            elif not self._last_advert:
                # The rest is made from one, so that it fits any setting of keepalived.
                continue
            elif Signal(what) is Signal.ASK:
                target = adverts.active_address(self._last_advert)
                self._wire.send(frames.probe(mac, address, target, to))
            else:
                packet = adverts.priority_zero(self._last_advert, address, password)
                self._last_advert = packet
                if to:
                    self._wire.send(to + mac + _IPV4.to_bytes(2) + packet)
                else:
                    self._group.sendto(packet, (_VRRP_GROUP, 0))


class UplinkSockets:
    """They ask from a MAC of the node's own, and from none of the router's addresses.

    So a standby may, and draws no traffic.
    """

    def __init__(self, device: str, mac: bytes) -> None:
        self._mac = mac
        to_us = bpf.load(2) + bpf.drop_unless(int.from_bytes(mac[2:6])) + bpf.keep()
        with contextlib.ExitStack() as opened:
            self.sockets = [
                opened.enter_context(_listen(device, protocol, to_us))
                for protocol in (probes.ETH_P_ARP, _IPV6)
            ]
            if len(mac) != 6 or mac == self.sockets[0].getsockname()[4]:
                raise ValueError("an uplink is checked from a MAC of the node's own")
            self.close: Callable[[], None] = opened.pop_all().close

    def refit(self, setting: bytes) -> bool:
        return False

    def read(self) -> dict[bytes, bytes]:
        """The addresses that have answered, each with its MAC."""
        found = {}
        for frame in _read_all(self.sockets[0]):
            if answer := frames.read_arp_reply(frame):
                found[answer[0]] = answer[1]
        for frame in _read_all(self.sockets[1]):
            message = frame[_ICMPV6_TYPE:]
            if message[:1] == bytes([frames.ADVERTISEMENT]) and (
                answer := frames.read_advertisement(message)
            ):
                found[answer[0]] = frame[6:_ETHERTYPE]
        return found

    def send(self, wanted: Sequence[tuple[bytes, bytes]]) -> None:
        for target, target_mac in wanted:
            source = bytes(4) if len(target) == 4 else ip.link_local_v6(self._mac)
            frames.check_probe(source, target, target_mac)
            self.sockets[0].send(frames.probe(self._mac, source, target, target_mac))
