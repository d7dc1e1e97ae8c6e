"""Run a command in its own network, mount and PID namespaces.

    python -m functional.sandbox.seal COMMAND [ARGUMENT...]

An L3 agent deletes every router namespace that its server does not know, so one
started unsealed on a network node would destroy live routers. Inside, /run is
empty, there is no route out, and everything ends when the command does.
"""

import os
import select
import signal
import socket
import subprocess
import sys
from pathlib import Path

from functional.sandbox import libc

STATE = Path("/run/sandbox")
HOSTNAME = "sandbox"

_OUTER_NETWORK = STATE / "outer-network"
_OUTER_PID = STATE / "outer-pid"
_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_SYSTEM_PATH = ("/usr/local/sbin", "/usr/sbin", "/sbin")
_CANNOT_RUN = 127


class NotSealed(RuntimeError):
    pass


def require():
    """Raise unless this process is inside a sandbox."""
    if not _inside():
        raise NotSealed(
            "this would change the machine's own network; run it as root through "
            "`python -m functional.sandbox.seal COMMAND...`"
        )


def join_command():
    """The words that, put before a command, run it in here from outside."""
    pid = _OUTER_PID.read_text()
    return ["nsenter", "--target", pid, "--net", "--mount", "--pid", "--uts"]


def _inside():
    if not _OUTER_NETWORK.exists():
        return False
    # Any other network will do: this thread may be visiting a test host's.
    return _current_network() != _OUTER_NETWORK.read_text()


def _current_network():
    return os.readlink("/proc/thread-self/ns/net")


def _furnish(outer_network):
    outer_pid = os.readlink("/proc/self")
    libc.mount("none", "/", flags=libc.MS_REC | libc.MS_PRIVATE)
    libc.mount("proc", "/proc", "proc")
    libc.mount("sysfs", "/sys", "sysfs")
    libc.mount("tmpfs", "/run", "tmpfs", options="mode=755")
    for folder in (Path("/run/netns"), Path("/run/lock"), STATE, STATE / "tmp"):
        folder.mkdir()
    (STATE / "tmp").chmod(0o1777)
    libc.mount("tmpfs", "/run/netns", "tmpfs", options="mode=755")
    libc.mount("none", "/run/netns", flags=libc.MS_SHARED)

    # sudo and Erlang look the host's name up, and no name server is in reach.
    socket.sethostname(HOSTNAME)
    hosts = STATE / "hosts"
    hosts.write_text(f"127.0.0.1 localhost\n127.0.0.1 {HOSTNAME}\n::1 ip6-localhost\n")
    libc.mount(hosts, "/etc/hosts", flags=libc.MS_BIND)

    subprocess.run(["ip", "link", "set", "lo", "up"], check=True, env=_environment())
    _OUTER_PID.write_text(outer_pid)
    _OUTER_NETWORK.write_text(outer_network)


def _environment():
    # A proxy is out of reach, and would be given the requests meant for the API.
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.lower().endswith("_proxy")
    }
    path = [os.path.dirname(sys.executable), *os.get_exec_path(), *_SYSTEM_PATH]
    environment["PATH"] = os.pathsep.join(dict.fromkeys(path))
    environment["TMPDIR"] = str(STATE / "tmp")
    return environment


def _exit_code(status):
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code


def _first_process(command, lifeline, outer_network):
    libc.signal_when_parent_dies(signal.SIGKILL)
    parent_died_already, _, _ = select.select([lifeline], [], [], 0)
    if parent_died_already:
        return _CANNOT_RUN
    # The kernel spares a namespace's first process the signals it does not handle.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    _furnish(outer_network)
    try:
        child = subprocess.Popen(command, env=_environment())
    except OSError as error:
        print(f"seal: {error}", file=sys.stderr)
        return _CANNOT_RUN
    while True:
        pid, status = os.wait()
        if pid == child.pid:
            return _exit_code(status)


def _supervise(first_pid):
    received = []

    def end_sandbox(number, _frame):
        received.append(number)
        os.kill(first_pid, signal.SIGKILL)

    for number in _ENDING_SIGNALS:
        signal.signal(number, end_sandbox)
    _, status = os.waitpid(first_pid, 0)
    return 128 + received[0] if received else _exit_code(status)


def main(command):
    if not command:
        return __doc__
    if os.geteuid() != 0:
        return "seal: making namespaces needs root"
    outer_network = _current_network()
    libc.unshare(
        libc.CLONE_NEWNET
        | libc.CLONE_NEWNS
        | libc.CLONE_NEWPID
        | libc.CLONE_NEWUTS
        | libc.CLONE_NEWIPC
    )
    lifeline, held_by_parent = os.pipe()
    first_pid = os.fork()
    if first_pid:
        return _supervise(first_pid)
    os.close(held_by_parent)
    return _first_process(command, lifeline, outer_network)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
