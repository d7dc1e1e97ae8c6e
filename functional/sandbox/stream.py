"""Steady traffic that tells exactly which packets were lost."""

import concurrent.futures
import contextlib
import itertools
import select
import socket
import threading
import time
import typing

from functional.sandbox import probes
from functional.sandbox.waiting import wait_until

_TIME_FOR_LAST_ECHOES = 5


class Arrival(typing.NamedTuple):
    number: int
    host: object
    source: str


class Stream:
    """One UDP flow of numbered datagrams, echoed, sent from a background thread.

        with Stream(vm, outside, outside.address()) as stream:
            stream.wait_for_echoes()
            ...
            stream.wait_for_echoes()
        assert stream.lost == []

    Hosts in `also` listen on the same port, for a flow that may move to them.
    A stream that is still running after `limit` seconds ends with an error.
    """

    def __init__(
        self, client, server, destination, *, also=(), interval=0.01, limit=600
    ):
        self.sent = 0
        self.arrivals = []
        self._echo_times = {}
        self._interval = interval
        self._limit = limit
        self._stopping = threading.Event()
        self._resources = contextlib.ExitStack()
        keep = self._resources.enter_context
        family = probes.family_of(destination)
        self._caller = keep(client.socket(family, socket.SOCK_DGRAM))
        first = keep(probes.udp_server(server, family))
        self.port = port = first.getsockname()[1]
        self._listeners = {first: server} | {
            keep(probes.udp_server(host, family, port)): host for host in also
        }
        self._target = (destination, port)
        self._thread = keep(concurrent.futures.ThreadPoolExecutor(1))

    def __enter__(self):
        return self.start()

    def __exit__(self, *_exception):
        self.stop()

    def start(self):
        self._outcome = self._thread.submit(self._run)
        return self

    def stop(self):
        self._stopping.set()
        with self._resources:
            self._outcome.result()

    @property
    def lost(self):
        """The numbers that were never echoed. Exact once the stream has stopped."""
        return [number for number in range(self.sent) if number not in self._echo_times]

    @property
    def sources(self):
        return {arrival.source for arrival in self.arrivals}

    @property
    def longest_gap(self):
        """The most seconds without an echo, from start to stop."""
        moments = [self._began, *self._echo_times.values(), self._ended]
        return max(b - a for a, b in itertools.pairwise(sorted(moments)))

    def wait_for_echoes(self, count=10, timeout=30):
        """Wait until that many datagrams, all sent from now on, have come back."""
        first = self.sent

        def echoed():
            if self._outcome.done():
                self._outcome.result()
            return sum(n in self._echo_times for n in range(first, self.sent)) >= count

        wait_until(echoed, f"{count} echoes from {self._target[0]}", timeout)

    def _run(self):
        self._began = time.monotonic()
        while not self._stopping.is_set():
            if time.monotonic() - self._began > self._limit:
                raise TimeoutError(f"the stream outlived its {self._limit} s")
            with probes.unless_unreachable():
                self._caller.sendto(self.sent.to_bytes(8), self._target)
            self.sent += 1
            next_send = time.monotonic() + self._interval
            while time.monotonic() < next_send:
                self._serve(until=next_send)
        self._ended = time.monotonic()
        deadline = self._ended + _TIME_FOR_LAST_ECHOES
        while len(self._echo_times) < self.sent and time.monotonic() < deadline:
            self._serve(until=deadline)

    def _serve(self, until):
        timeout = max(until - time.monotonic(), 0)
        ready, _, _ = select.select([*self._listeners, self._caller], [], [], timeout)
        for end in ready:
            if end is self._caller:
                number = int.from_bytes(end.recv(8))
                self._echo_times.setdefault(number, time.monotonic())
            else:
                data, (source, _port) = probes.echo(end)
                number = int.from_bytes(data)
                self.arrivals.append(Arrival(number, self._listeners[end], source))
