"""A netlink socket that sends batches and reads dumps, in the current namespace."""

import ctypes
import errno
import itertools
import os
import socket
import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self

from pyroute2 import netlink as constants

from l3_route_agent.dataplane import selinux

ROUTE: int = constants.NETLINK_ROUTE
NETFILTER: int = constants.NETLINK_NETFILTER
CREATE: int = constants.NLM_F_CREATE
REPLACE: int = constants.NLM_F_REPLACE
EXCLUSIVE: int = constants.NLM_F_EXCL
NESTED: int = constants.NLA_F_NESTED
SO_SNDBUFFORCE, SO_RCVBUFFORCE = 32, 33
# The upper half of our sockets' port ids, which the events that they cause repeat.
# The kernel hands out none like it.
OWN_PORTS = 0x4C4C

_SO_ATTACH_FILTER = 26
_SOL_NETLINK = 270
_NETLINK_CAP_ACK = 10
_NETLINK_EXT_ACK = 11
_NETLINK_GET_STRICT_CHK = 12
_DUMP_INTERRUPTED = 0x10
_ERROR_TEXT = 1
_ATTRIBUTE_TYPE_MASK = 0x3FFF

# A chunk fits the send buffer, and an error for each message fits the receive buffer.
_CHUNK_BYTES = 48 * 1024
_RECEIVE_BUFFER_BYTES = 8 * 1024 * 1024
_READ_BYTES = 64 * 1024
DUMP_ATTEMPTS = 20

_HEADER = struct.Struct("=IHHII")
_ATTRIBUTE = struct.Struct("=HH")
u32 = struct.Struct("=I").pack
_ports = itertools.count()


class Message(NamedTuple):
    kind: int
    flags: int
    body: bytes


class Refusal(NamedTuple):
    code: int
    text: str


def attribute(kind: int, value: bytes) -> bytes:
    return _ATTRIBUTE.pack(len(value) + 4, kind) + value + bytes(-len(value) % 4)


def each_attribute(data: bytes, offset: int = 0) -> Iterator[tuple[int, bytes]]:
    end = len(data)
    while offset < end:
        length, kind = _ATTRIBUTE.unpack_from(data, offset)
        yield kind & _ATTRIBUTE_TYPE_MASK, data[offset + 4 : offset + length]
        offset += (length + 3) & ~3


def attributes(data: bytes, offset: int = 0) -> dict[int, bytes]:
    return dict(each_attribute(data, offset))


def text(value: bytes) -> str:
    return os.fsdecode(value.partition(b"\0")[0])


def number(value: bytes) -> int:
    result: int = struct.unpack("=I", value)[0]
    return result


def attach_filter(listener: socket.socket, instructions: bytes) -> None:
    """A classic BPF program, of eight bytes an instruction."""
    program = ctypes.create_string_buffer(instructions)
    pointer = struct.pack("HP", len(instructions) // 8, ctypes.addressof(program))
    listener.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, pointer)


def _open(protocol: int) -> socket.socket:
    try:
        return socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol)
    except PermissionError as error:
        # Opening one takes no privilege, so only a security module answers this.
        if error.errno != errno.EACCES:
            raise
        kind = (
            selinux.NETFILTER_SOCKET if protocol == NETFILTER else selinux.ROUTE_SOCKET
        )
        raise selinux.denial(kind) from error


def _bind(handle: socket.socket) -> None:
    while True:
        try:
            return handle.bind((OWN_PORTS << 16 | next(_ports) & 0xFFFF, 0))
        except OSError as error:
            # A command of ours may have that one.
            if error.errno != errno.EADDRINUSE:
                raise


class Netlink:
    """Bound for life to the namespace that it was opened in, which it keeps alive."""

    def __init__(self, protocol: int = ROUTE) -> None:
        self._socket = _open(protocol)
        _bind(self._socket)
        self._socket.setsockopt(_SOL_NETLINK, _NETLINK_CAP_ACK, 1)
        self._socket.setsockopt(_SOL_NETLINK, _NETLINK_EXT_ACK, 1)
        self._socket.setsockopt(
            socket.SOL_SOCKET, SO_RCVBUFFORCE, _RECEIVE_BUFFER_BYTES
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()

    def batch(self, messages: Sequence[Message]) -> dict[int, Refusal]:
        """Sends all, and returns what was refused, by index. It is not atomic."""
        refusals: dict[int, Refusal] = {}
        chunk = bytearray()
        request, pack = constants.NLM_F_REQUEST, _HEADER.pack
        for index, (kind, flags, body) in enumerate(messages):
            ends_chunk = len(chunk) > _CHUNK_BYTES or index == len(messages) - 1
            if ends_chunk:
                # Errors come unasked, so one acknowledgement closes the chunk.
                flags |= constants.NLM_F_ACK
            chunk += pack(_HEADER.size + len(body), kind, flags | request, index, 0)
            chunk += body
            if ends_chunk:
                self._socket.send(chunk)
                chunk.clear()
                for _, _, sequence, reply in self._replies():
                    if refusal := _refusal(reply):
                        refusals[sequence] = refusal
                    if sequence == index:
                        break
        return refusals

    def transact(
        self, begin: Message, messages: Sequence[Message], end: Message
    ) -> None:
        """For netfilter, which applies all that come in one send, or none."""
        data = bytearray()
        for index, (kind, flags, body) in enumerate((begin, *messages, end)):
            flags |= constants.NLM_F_REQUEST | constants.NLM_F_ACK * (
                index == len(messages)
            )
            data += _HEADER.pack(_HEADER.size + len(body), kind, flags, index, 0) + body
        self._socket.setsockopt(
            socket.SOL_SOCKET, SO_SNDBUFFORCE, len(data) + _READ_BYTES
        )
        self._socket.send(data)
        # Errors come in order, and before the one acknowledgement.
        _, _, _, reply = next(self._replies())
        if refusal := _refusal(reply):
            raise OSError(*refusal)

    def write(self, *messages: Message) -> None:
        for refusal in self.batch(messages).values():
            raise OSError(*refusal)

    def get(self, kind: int, body: bytes) -> bytes:
        self._send(kind, 0, body)
        reply_kind, _, _, reply = next(self._replies())
        if reply_kind == constants.NLMSG_ERROR and (refusal := _refusal(reply)):
            raise OSError(*refusal)
        return reply

    def stream(self, kind: int, body: bytes) -> Iterator[bytes]:
        """Yields a dump. Raises InterruptedError at its end if it was inconsistent."""
        self._send(kind, constants.NLM_F_DUMP, body)
        interrupted = 0
        ends = (constants.NLMSG_DONE, constants.NLMSG_ERROR)
        for reply_kind, flags, _, reply in self._replies():
            interrupted |= flags & _DUMP_INTERRUPTED
            if reply_kind in ends:
                if code := -struct.unpack_from("=i", reply)[0]:
                    raise OSError(code, os.strerror(code))
                break
            yield reply
        if interrupted:
            raise InterruptedError(errno.EINTR, "the kernel's state kept changing")

    def dump(self, kind: int, body: bytes) -> list[bytes]:
        for _ in range(DUMP_ATTEMPTS - 1):
            try:
                return list(self.stream(kind, body))
            except InterruptedError:
                continue
        return list(self.stream(kind, body))

    def dump_matching(self, kind: int, body: bytes) -> list[bytes]:
        """The kernel takes the request's fields for a filter."""
        self._socket.setsockopt(_SOL_NETLINK, _NETLINK_GET_STRICT_CHK, 1)
        try:
            return self.dump(kind, body)
        finally:
            self._socket.setsockopt(_SOL_NETLINK, _NETLINK_GET_STRICT_CHK, 0)

    def dump_each(self, kind: int, queries: Iterable[bytes]) -> list[bytes]:
        """What matches any of those filters, once. One may name a device that went."""
        bodies: dict[bytes, None] = {}
        for query in queries:
            try:
                bodies |= dict.fromkeys(self.dump_matching(kind, query))
            except OSError as error:
                if error.errno != errno.ENODEV:
                    raise
        return list(bodies)

    def _send(self, kind: int, flags: int, body: bytes) -> None:
        flags |= constants.NLM_F_REQUEST
        self._socket.send(
            _HEADER.pack(_HEADER.size + len(body), kind, flags, 0, 0) + body
        )

    def _replies(self) -> Iterator[tuple[int, int, int, bytes]]:
        while True:
            data = self._socket.recv(_READ_BYTES)
            offset = 0
            while offset < len(data):
                length, kind, flags, sequence, _ = _HEADER.unpack_from(data, offset)
                yield kind, flags, sequence, data[offset + 16 : offset + length]
                offset += (length + 3) & ~3


def _refusal(acknowledgement: bytes) -> Refusal | None:
    code = -struct.unpack_from("=i", acknowledgement)[0]
    if not code:
        return None
    explanation = attributes(acknowledgement, 4 + _HEADER.size).get(_ERROR_TEXT)
    return Refusal(code, text(explanation) if explanation else os.strerror(code))
