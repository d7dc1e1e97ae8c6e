"""Bounded packet probes between test hosts, made from this process's own sockets.

The server always listens on all its addresses, so `destination` may be one that
a router translates.
"""

import contextlib
import errno
import ipaddress
import secrets
import select
import socket
import time

_IP_PKTINFO = 8
_RESEND_INTERVAL = 0.1
_SOCK_DCCP, _IPPROTO_DCCP = 6, 33
_SOCKETS = {
    "udp": (socket.SOCK_DGRAM, 0),
    "tcp": (socket.SOCK_STREAM, 0),
    "sctp": (socket.SOCK_STREAM, socket.IPPROTO_SCTP),
    "dccp": (_SOCK_DCCP, _IPPROTO_DCCP),
}
_NO_PATH = frozenset(
    {
        errno.EACCES,
        errno.ECONNREFUSED,
        errno.ECONNRESET,
        errno.EHOSTUNREACH,
        errno.ENETUNREACH,
        errno.EPIPE,
    }
)


@contextlib.contextmanager
def unless_unreachable():
    """End the block quietly if the network refuses it or stays silent."""
    try:
        yield
    except TimeoutError:
        return
    except OSError as error:
        if error.errno not in _NO_PATH:
            raise


def family_of(address):
    version = ipaddress.ip_address(address).version
    return socket.AF_INET if version == 4 else socket.AF_INET6


def udp_server(host, family, port=0):
    server = host.socket(family, socket.SOCK_DGRAM)
    if family == socket.AF_INET:
        server.setsockopt(socket.IPPROTO_IP, _IP_PKTINFO, 1)
    else:
        server.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_RECVPKTINFO, 1)
    server.bind(("", port))
    return server


def echo(server):
    """Answer one datagram from the address that it came to. Return (data, peer)."""
    data, arrival, _flags, peer = server.recvmsg(65535, 256)
    with unless_unreachable():
        server.sendmsg([data], arrival, 0, peer)
    return data, peer[:2]


def udp_exchange(client, server, destination, *, timeout=1, source="", source_port=0):
    """Return the (address, port) that the server saw, and whether it was heard."""
    family = family_of(destination)
    token = secrets.token_bytes(16)
    deadline = time.monotonic() + timeout
    seen = None
    with (
        udp_server(server, family) as listener,
        client.socket(family, socket.SOCK_DGRAM) as caller,
    ):
        caller.bind((source, source_port))
        target = (destination, listener.getsockname()[1])
        while time.monotonic() < deadline:
            with unless_unreachable():
                caller.sendto(token, target)
            while ready := select.select([listener, caller], [], [], _RESEND_INTERVAL)[
                0
            ]:
                if listener in ready:
                    data, peer = echo(listener)
                    seen = peer if data == token else seen
                if caller in ready:
                    data, sender = caller.recvfrom(65535)
                    if data == token and _same_endpoint(sender, target):
                        return seen, True
                if time.monotonic() >= deadline:
                    break
    return seen, False


def _same_endpoint(one, other):
    same_address = ipaddress.ip_address(one[0]) == ipaddress.ip_address(other[0])
    return same_address and one[1] == other[1]


def source_seen(client, server, destination, protocol="udp", timeout=1, source=""):
    """The source address that the server saw; None unless its reply came back."""
    if protocol == "udp":
        peer, answered = udp_exchange(
            client, server, destination, timeout=timeout, source=source
        )
        return peer[0] if answered else None
    if protocol != "tcp":
        raise ValueError(f"no probe for {protocol!r}")
    with (
        unless_unreachable(),
        TcpSession(client, server, destination, timeout, source) as session,
    ):
        return session.source if session.alive(timeout) else None
    return None


def forwarded_source(client, server, target, server_port, protocol="udp", timeout=1):
    """As `source_seen`, for an address and a port that lead to another port."""
    kind, number = _SOCKETS[protocol]
    with (
        server.socket(kind=kind, protocol=number) as listener,
        client.socket(kind=kind, protocol=number) as caller,
        unless_unreachable(),
    ):
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(("", server_port))
        for end in (listener, caller):
            end.settimeout(timeout)
        if protocol != "udp":
            listener.listen()
        caller.connect(target)
        if protocol == "udp":
            caller.send(b"?")
            _, (source, _port) = echo(listener)
            return source if caller.recv(1) == b"?" else None
        accepted, (source, _port) = listener.accept()
        accepted.close()
        return source
    return None


class TcpSession:
    """An open connection. `source` is the client's address as the server sees it."""

    def __init__(self, client, server, destination, timeout=5, source=""):
        family = family_of(destination)
        with contextlib.ExitStack() as sockets, server.socket(family) as listener:
            listener.bind(("", 0))
            listener.listen()
            listener.settimeout(timeout)
            self._client_end = sockets.enter_context(client.socket(family))
            self._client_end.bind((source, 0))
            self._client_end.settimeout(timeout)
            self._client_end.connect((destination, listener.getsockname()[1]))
            self._server_end, peer = listener.accept()
            sockets.enter_context(self._server_end)
            self.source = peer[0]
            self._sockets = sockets.pop_all()

    def __enter__(self):
        return self

    def __exit__(self, *_exception):
        self.close()

    def close(self):
        self._sockets.close()

    def alive(self, timeout=2):
        """Whether data passes in both directions."""
        with unless_unreachable():
            return self.upload(16, timeout) and self.download(16, timeout)
        return False

    def upload(self, size, timeout=30):
        """Whether that many bytes reach the server intact and in time."""
        return _transfer(self._client_end, self._server_end, size, timeout)

    def download(self, size, timeout=30):
        return _transfer(self._server_end, self._client_end, size, timeout)


def _transfer(sender, receiver, size, timeout):
    data = secrets.token_bytes(size)
    unsent = memoryview(data)
    received = bytearray()
    deadline = time.monotonic() + timeout
    # Bytes that an earlier, timed-out transfer left in flight may come first.
    while not received.endswith(data):
        remaining = deadline - time.monotonic()
        if remaining <= 0:
            return False
        readable, writable, _ = select.select(
            [receiver], [sender] if unsent else [], [], remaining
        )
        if writable:
            unsent = unsent[sender.send(unsent[:65536]) :]
        if readable:
            chunk = receiver.recv(65536)
            if not chunk:
                return False
            received += chunk
    return True
