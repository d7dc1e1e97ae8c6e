"""Which nodes have held an HA router's active role, from the kernel's own events."""

import contextlib
import subprocess
import tempfile

from functional.sandbox.waiting import wait_until

_MARK = "127.9.9.9"


class Promotions:
    """A context. `count` is how often that namespace has been given the address."""

    def __init__(self, node, namespace, address):
        self._node, self._namespace, self._address = node, namespace, address

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self._events = stack.enter_context(tempfile.NamedTemporaryFile("r"))
            path = f"/proc/{self._node.pid}/root/run/netns/{self._namespace}"
            with open(self._events.name, "w") as output:
                monitor = subprocess.Popen(
                    [
                        "nsenter",
                        f"--net={path}",
                        "ip",
                        "-oneline",
                        "monitor",
                        "address",
                    ],
                    stdout=output,
                )
            stack.enter_context(monitor)
            stack.callback(monitor.terminate)
            self._lines = []
            wait_until(self._has_heard_all, "ip to listen")
            self._close = stack.pop_all().close
        return self

    def __exit__(self, *_exception):
        self._close()

    @property
    def count(self):
        wait_until(self._has_heard_all, "ip to catch up")
        return sum(
            f" {self._address}/" in line and not line.startswith("Deleted")
            for line in self._lines
        )

    def _has_heard_all(self):
        namespace = self._node.namespace(self._namespace)
        for verb in ("add", "delete"):
            namespace.run("ip", "address", verb, f"{_MARK}/32", "dev", "lo")
        self._lines += (new := self._events.readlines())
        return any(_MARK in line for line in new)
