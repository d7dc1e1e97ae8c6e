"""Gives router namespaces the rp_filter of another distribution."""

import concurrent.futures
import threading
from pathlib import Path

import fixtures
import psutil

from functional.sandbox.hosts import NAMESPACES, entered

_SETTINGS = Path("/proc/sys/net/ipv4/conf")
_ROUND_SECONDS = 0.1


class ReversePathFilter(fixtures.Fixture):
    """A new namespace copies the machine's own value, which is not ours to change.

    So each gets this one just after it is made. `set_in` has the names of those.
    """

    def __init__(self, nodes, value):
        super().__init__()
        self._nodes, self._value = nodes, value
        self._ending = threading.Event()
        self.set_in = set()

    def _setUp(self):
        thread = concurrent.futures.ThreadPoolExecutor(1)
        self.addCleanup(thread.shutdown)
        self.addCleanup(thread.submit(self._keep).result)
        self.addCleanup(self._ending.set)

    def _keep(self):
        while not self._ending.wait(_ROUND_SECONDS):
            # A test may add a node meanwhile.
            for node in list(self._nodes):
                try:
                    self._set_on(node)
                except (OSError, psutil.NoSuchProcess, ValueError):
                    # The node has crashed, or a namespace is half made or half gone.
                    continue

    def _set_on(self, node):
        for path in Path(f"/proc/{node.pid}/root{NAMESPACES}").iterdir():
            with entered(path):
                # The kernel takes the higher of `all` and the device's own.
                for setting in _SETTINGS.glob("*/rp_filter"):
                    wanted = self._value if setting.parent.name == "all" else 0
                    if int(setting.read_text()) != wanted:
                        setting.write_text(str(wanted))
            self.set_in.add(path.name)
