"""Commands that run to their end, and daemons that are ended by their own pid."""

import contextlib
import os
import shlex
import signal
import socket
import subprocess

import psutil

from functional.sandbox import machine, seal
from functional.sandbox.waiting import wait_until

LOGS = seal.STATE / "logs"


def terminate(processes):
    """Some may have ended meanwhile, as a child does with its parent."""
    for each in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            each.terminate()


class CommandFailed(RuntimeError):
    pass


class DaemonDied(RuntimeError):
    pass


def run(*command, stdin=None, timeout=120):
    """Return the command's output, or raise with what it complained of."""
    seal.require()
    words = [str(word) for word in command]
    result = subprocess.run(
        words,
        input=stdin or "",
        capture_output=True,
        text=True,
        timeout=timeout * machine.SLOWNESS,
        check=False,
    )
    if result.returncode != 0:
        raise CommandFailed(
            f"{shlex.join(words)} exited with {result.returncode}:\n"
            f"{result.stdout}{result.stderr}"
        )
    return result.stdout


def listens(family, address):
    with socket.socket(family) as client:
        try:
            client.connect(address)
        except (FileNotFoundError, ConnectionRefusedError):
            return False
    return True


class Daemon:
    """A foreground program whose output is appended to a log in the state folder.

    `ready` is a predicate that `start` waits for. With a `node`, it runs there.
    """

    def __init__(self, name, command, *, environment=None, ready=None, node=None):
        self.name = name = f"{node.name}-{name}" if node else name
        self._node = node
        self.command = command
        self.environment = environment or {}
        self.log_path = LOGS / f"{name}.log"
        self._ready = ready
        self._process = None
        self._log_size_at_start = 0

    @property
    def pid(self):
        if self._node:
            # nsenter waits for it, and passes no signal on.
            (child,) = psutil.Process(self._process.pid).children()
            return child.pid
        return self._process.pid

    @property
    def running(self):
        return self._process is not None and self._process.poll() is None

    def start(self, timeout=120):
        seal.require()
        if self.running:
            raise RuntimeError(f"{self.name} is running already")
        LOGS.mkdir(exist_ok=True)
        entrance = self._node.entrance if self._node else ()
        self._log_size_at_start = self.log_size()
        with self.log_path.open("ab") as log:
            self._process = subprocess.Popen(
                [str(word) for word in (*entrance, *self.command)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                env=os.environ | {k: str(v) for k, v in self.environment.items()},
                cwd=seal.STATE,
                start_new_session=True,
            )
        if self._ready:
            self.wait_for(self._ready, f"{self.name} to be ready", timeout)

    def wait_for(self, predicate, what, timeout=30):
        """Like `wait_until`, but give up at once if the daemon exits."""

        def holds():
            if not self.running:
                raise DaemonDied(
                    f"{self.name} exited with {self._process.returncode}:\n"
                    f"{self.log_tail()}"
                )
            return predicate()

        return wait_until(holds, lambda: f"{what}:\n{self.log_tail()}", timeout)

    def stop(self, timeout=60):
        self._end(signal.SIGTERM, timeout)

    def kill(self):
        """Crash it. Its children are left to notice, as after a real crash."""
        self._end(signal.SIGKILL, timeout=10)

    def kill_group(self):
        """Crash it together with the workers that it forked."""
        if self.running:
            # On a node, it may have left nsenter's group.
            os.killpg(os.getpgid(self.pid), signal.SIGKILL)
            self._process.wait(10)

    def restart(self):
        self.stop()
        self.start()

    def _end(self, number, timeout):
        if self.running:
            os.kill(self.pid, number)
            self._process.wait(timeout * machine.SLOWNESS)

    def log_size(self):
        return self.log_path.stat().st_size if self.log_path.exists() else 0

    def log(self, since=None):
        """The log from an earlier `log_size()`, or else from the latest start."""
        with self.log_path.open("rb") as log:
            log.seek(self._log_size_at_start if since is None else since)
            return log.read().decode(errors="replace")

    def log_tail(self, lines=30):
        return "\n".join(self.log().splitlines()[-lines:])
