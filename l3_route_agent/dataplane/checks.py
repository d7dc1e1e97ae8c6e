"""A port's socket for routes' health checks.

A check is sent to its nexthop's MAC, so no route decides its way, and it leaves no
entry in conntrack.
"""

import collections
import contextlib
import random
import socket
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

from l3_route_agent.dataplane import bpf, frames, probes
from l3_route_agent.model import checks
from l3_route_agent.model.checks import Check

_SYN, _RESET, _ACK = 0x02, 0x04, 0x10
_TCP_HEADER = struct.Struct("!HHIIBBH4x")
_FIVE_WORDS, _WINDOW = 0x50, 1024
# An answer may be this many probes late.
_MOST_OUT = 3


class _Family(NamedTuple):
    ethertype: int
    # Where a frame has these.
    protocol_at: int
    source_at: int
    message_at: int
    icmp: int
    echo_request: int
    echo_reply: int


_FAMILIES = {
    4: _Family(probes.ETH_P_IP, 23, 26, 34, socket.IPPROTO_ICMP, 8, 0),
    6: _Family(
        *(probes.ETH_P_IPV6, probes.PROTOCOL_V6, 22, probes.MESSAGE_V6),
        *(socket.IPPROTO_ICMPV6, 128, 129),
    ),
}


class _Sent(NamedTuple):
    # An echo's id and number, or what acknowledges a SYN.
    token: int
    source: bytes
    mac: bytes


def _filter(family: _Family, own_id: int) -> bytes:
    """It sees each packet that arrives, and keeps only answers with our tokens."""
    start = family.message_at

    def having(offset: int, value: int, token_at: int) -> bytes:
        program = bpf.load_byte(start + offset) + bpf.drop_unless(value)
        return program + bpf.load_short(start + token_at) + bpf.drop_unless(own_id)

    return (
        bpf.load_byte(family.protocol_at)
        + bpf.when(family.icmp, having(0, family.echo_reply, 4) + bpf.keep())
        + bpf.when(socket.IPPROTO_TCP, having(13, _SYN | _ACK, 8) + bpf.keep())
        + bpf.DROP
    )


class Checking(probes.WireSockets):
    def __init__(self, device: str, version: int, opened: contextlib.ExitStack) -> None:
        self._family, self._id = _FAMILIES[version], random.randrange(1, 1 << 16)
        program = _filter(self._family, self._id)
        super().__init__(device, opened, self._family.ethertype, program)
        self._count = random.getrandbits(16)
        self._out: dict[Check, collections.deque[_Sent]] = {}
        # Until it is asked about, since a late answer counts too.
        self._passed: set[Check] = set()
        self._asked: set[Check] = set()

    def send(self, wanted: Sequence[Any]) -> None:
        typed = [(source, Check(*check), mac) for source, check, mac in wanted]
        for source, check, mac in typed:
            frames.check_probe(source, check.address, mac)
            if not (mac and checks.may_be_probed(check.address)):
                raise ValueError(f"{check} is no check that we send")
        self._require_own(source for source, _, _ in typed)
        self._asked = {check for _, check, _ in typed}
        for source, check, mac in typed:
            self._count = (self._count + 1) & 0xFFFF
            sent = _Sent(self._id << 16 | self._count, source, mac)
            out = self._out.pop(check, collections.deque(maxlen=_MOST_OUT))
            out.append(sent)
            self._out[check] = out
            self._send(check, sent, _SYN)
        # The oldest are of routes that are gone.
        for check in list(self._out)[: -checks.MAX_PER_ROUTER]:
            del self._out[check]

    def answers(self) -> dict[Any, bytes]:
        out = {s.token: (check, s) for check, some in self._out.items() for s in some}
        family = self._family
        for frame in self._received():
            is_tcp = frame[family.protocol_at] == socket.IPPROTO_TCP
            token = frame[family.message_at + (8 if is_tcp else 4) :][:4]
            if found := out.pop(int.from_bytes(token), None):
                check, sent = found
                is_from_there = frame[family.source_at :].startswith(check.address)
                if is_from_there and is_tcp == (check.protocol == checks.TCP):
                    self._passed.add(check)
                    waiting = self._out[check]
                    while sent in waiting:
                        waiting.popleft()
                    if is_tcp:
                        # Or the far end would send its answer again and again.
                        self._send(check, sent, _RESET)
        passed, self._passed = self._passed & self._asked, self._passed - self._asked
        return dict.fromkeys(passed, b"")

    def _send(self, check: Check, sent: _Sent, flags: int) -> None:
        protocol = self._family.icmp
        message = struct.pack("!B3xI", self._family.echo_request, sent.token)
        if check.protocol == checks.TCP:
            protocol = socket.IPPROTO_TCP
            port = checks.SOURCE_PORTS[sent.token % len(checks.SOURCE_PORTS)]
            number = sent.token - (flags == _SYN)
            message = _TCP_HEADER.pack(
                port, check.port, number, 0, _FIVE_WORDS, flags, _WINDOW
            )
        ends = sent.mac + self._mac, sent.source, check.address
        self._sender.send(frames.ip_frame(*ends, protocol, message))
