"""Keeps threads of the privileged daemon free for failovers. It runs in the agent."""

import collections
import contextlib
import threading
from collections.abc import Iterator

# A thread waits while nft runs; with one per core, a large router would delay others.
_ORDINARY_CALLS = 8
# The daemon starts each only when it needs it.
THREADS = 64
# They are brief, and each but those of a failover has one caller.
_NEVER_WAIT = frozenset(
    (
        *("send_probes", "collect_answers", "write_groups", "change_pins"),
        *("changed_namespaces", "announce", "broadcast", "repeat_macs"),
        *("send_health_probes", "collect_heard", "read_usage", "collect_translations"),
        *("tell_peers", "hear_peers", "ask_upstreams", "hear_upstreams", "pass_ports"),
        *("bridge_incarnation", "read_local_vlans", "replace_flows", "renew_flows"),
    )
)


class Admission:
    """Ordinary calls wait here, in order, where others can pass them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running = 0
        # Each with its namespace.
        self._waiting = collections.OrderedDict[threading.Event, object]()
        self._hurried: set[str] = set()

    def hurry(self, namespace: str) -> None:
        """Any call about it may be what its failover waits for, through its lock."""
        with self._lock:
            self._hurried.add(namespace)
            for turn in [t for t, n in self._waiting.items() if n == namespace]:
                self._start(turn)

    def relax(self, namespace: str) -> None:
        with self._lock:
            self._hurried.discard(namespace)

    @contextlib.contextmanager
    def admit(self, entrypoint: str, first_argument: object) -> Iterator[None]:
        if entrypoint in _NEVER_WAIT:
            yield
            return
        namespace = first_argument if isinstance(first_argument, str) else None
        turn = threading.Event()
        with self._lock:
            self._waiting[turn] = namespace
            if self._running < _ORDINARY_CALLS or namespace in self._hurried:
                self._start(turn)
        turn.wait()
        try:
            yield
        finally:
            with self._lock:
                self._running -= 1
                if self._waiting and self._running < _ORDINARY_CALLS:
                    self._start(next(iter(self._waiting)))

    def _start(self, turn: threading.Event) -> None:
        del self._waiting[turn]
        self._running += 1
        turn.set()


calls = Admission()
