"""Steady traffic on many paths: a UDP flow, a TCP session and ever new connections."""

import collections
import concurrent.futures
import contextlib
import itertools
import selectors
import socket
import threading
import time
import typing

from functional.sandbox import probes
from functional.sandbox.waiting import wait_until

# Below the kernel's own range, and not used again until conntrack has forgotten them.
_FRESH_PORTS = itertools.cycle(range(2000, 32000))
_ECHO_SECONDS = 5


class Path(typing.NamedTuple):
    """`source` is the address that the server must see. `port` is for port forwards."""

    name: str
    client: object
    server: object
    address: str
    source: str
    port: int = 0


def wait_for_paths(paths, timeout=60):
    for path in paths:
        wait_until(lambda path=path: _answers(path), f"the path {path.name!r}", timeout)


def _answers(path):
    family = probes.family_of(path.address)
    with (
        probes.udp_server(path.server, family, path.port) as server,
        path.client.socket(family, server.type) as caller,
        probes.unless_unreachable(),
    ):
        server.settimeout(0.5)
        caller.settimeout(0.5)
        caller.sendto(b"?", (path.address, server.getsockname()[1]))
        _, (source, _port) = probes.echo(server)
        return caller.recv(1) == b"?" and source == path.source
    return False


def _longest_run(numbers):
    runs = itertools.groupby(number - place for place, number in enumerate(numbers))
    return max((len(list(run)) for _, run in runs), default=0)


class _Flows:
    """Each round sends one datagram on the old flow, and one that opens a new flow."""

    def __init__(self, path, selector):
        self.path = path
        self.rounds = 0
        self.echoed = {"old": {}, "new": {}}
        self.sources = set()
        self._selector = selector
        self._family = probes.family_of(path.address)
        self._server = probes.udp_server(path.server, self._family, path.port)
        self._target = (path.address, self._server.getsockname()[1])
        selector.register(self._server, selectors.EVENT_READ, self._echo)
        self._old = self._open("old")
        self._new = collections.deque()

    def send(self):
        now = time.monotonic()
        while self._new and self._new[0][0] < now - _ECHO_SECONDS:
            self._close(self._new.popleft()[1])
        new = self._open("new")
        self._new.append((now, new))
        for caller in (self._old, new):
            with probes.unless_unreachable():
                caller.sendto(self.rounds.to_bytes(8), self._target)
        self.rounds += 1

    def lost(self, kind):
        return [n for n in range(self.rounds) if n not in self.echoed[kind]]

    def _open(self, kind):
        caller = self.path.client.socket(self._family, socket.SOCK_DGRAM)
        caller.bind(("", next(_FRESH_PORTS) if kind == "new" else 0))
        self._selector.register(
            caller, selectors.EVENT_READ, lambda: self._hear(caller, kind)
        )
        return caller

    def _close(self, caller):
        if caller.fileno() >= 0:
            self._selector.unregister(caller)
            caller.close()

    def _echo(self):
        _, (source, _port) = probes.echo(self._server)
        self.sources.add(source)

    def _hear(self, caller, kind):
        self.echoed[kind].setdefault(int.from_bytes(caller.recv(8)), time.monotonic())
        if kind == "new":
            self._close(caller)


class Traffic:
    """A context. Nothing is sent twice, so `faults()` afterwards is exact.

    Nothing may arrive on a `forbidden` path. Give a path that crosses no router too:
    what is lost on it was lost by the switch or the machine.
    """

    def __init__(self, paths, forbidden=(), *, interval=0.05, limit=600):
        self._paths, self._forbidden = paths, forbidden
        self._interval, self._limit = interval, limit
        self._stopping = threading.Event()

    def __enter__(self):
        with contextlib.ExitStack() as resources:
            keep = resources.enter_context
            self._selector = keep(selectors.DefaultSelector())
            resources.callback(self._close_sockets)
            self._open = [_Flows(path, self._selector) for path in self._paths]
            self._closed = [_Flows(path, self._selector) for path in self._forbidden]
            self._sessions = {
                path.name: keep(probes.TcpSession(*path[1:4]))
                for path in self._paths
                if not path.port
            }
            thread = keep(concurrent.futures.ThreadPoolExecutor(1))
            self._outcome = thread.submit(self._run)
            resources.callback(self._outcome.result)
            resources.callback(self._stopping.set)
            self.wait_for_echoes()
            self._resources = resources.pop_all()
        return self

    def __exit__(self, failure, *_details):
        with self._resources:
            if failure is None:
                self.wait_for_echoes()
                self.broken_sessions = [
                    name for name, each in self._sessions.items() if not each.alive(30)
                ]

    @property
    def sent(self):
        return sum(2 * flows.rounds for flows in self._open)

    def wait_for_echoes(self, timeout=60):
        """Wait until old and new flows on every path answer what is sent from now."""
        first = max(flows.rounds for flows in self._open)

        def silent():
            if self._outcome.done():
                self._outcome.result()
            return [
                f"{flows.path.name} ({kind})"
                for flows in self._open
                for kind, echoed in flows.echoed.items()
                if not any(n in echoed for n in range(first, flows.rounds))
            ]

        wait_until(lambda: not silent(), lambda: f"echoes on {silent()}", timeout)

    def longest_gaps(self):
        """For each path, the most seconds between two answered new connections."""
        return {
            flows.path.name: max(
                b - a for a, b in itertools.pairwise(flows.echoed["new"].values())
            )
            for flows in self._open
        }

    def most_lost_in_a_row(self):
        """For each path, of the old flow's datagrams."""
        return {
            flows.path.name: max(
                b - a - 1 for a, b in itertools.pairwise(sorted(flows.echoed["old"]))
            )
            for flows in self._open
        }

    def leaks(self):
        return [
            f"{flows.path.name}: arrived from {sorted(flows.sources)}"
            for flows in self._closed
            if flows.sources
        ]

    @property
    def lost(self):
        """How many datagrams, by path."""
        return collections.Counter(
            {
                f.path.name: sum(len(f.lost(kind)) for kind in f.echoed)
                for f in self._open
            }
        )

    def faults(self, most_in_a_row=0):
        found = self.leaks()
        found += (f"{name}: its TCP session broke" for name in self.broken_sessions)
        for flows in self._open:
            name = flows.path.name
            if flows.sources != {flows.path.source}:
                found.append(f"{name}: arrived from {sorted(flows.sources)}")
            found += (
                f"{name}: {kind} flows lost {len(lost)} of {flows.rounds}: {lost[:20]}"
                for kind in flows.echoed
                if _longest_run(lost := flows.lost(kind)) > most_in_a_row
            )
        return found

    def _run(self):
        deadline = time.monotonic() + self._limit
        while not self._stopping.is_set():
            if time.monotonic() > deadline:
                raise TimeoutError(f"the traffic outlived its {self._limit} s")
            for flows in (*self._open, *self._closed):
                flows.send()
            self._serve(self._interval)
        self._serve(_ECHO_SECONDS, until=self._last_round_answered)

    def _last_round_answered(self):
        return all(
            flows.rounds - 1 in echoed
            for flows in self._open
            for echoed in flows.echoed.values()
        )

    def _serve(self, seconds, until=lambda: False):
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0 and not until():
            for key, _events in self._selector.select(left):
                key.data()

    def _close_sockets(self):
        for key in self._selector.get_map().values():
            key.fileobj.close()
