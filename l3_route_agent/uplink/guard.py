"""A process that undoes a move, unless the command that makes it confirms it.

It has a session of its own, so it outlives a killed command and a lost terminal.
"""

import contextlib
import os
import pickle
import select
import signal
import subprocess
import sys
import syslog
from collections.abc import Iterator

from l3_route_agent.model.uplink import GatewayError, Move
from l3_route_agent.ovs.database import Endpoint
from l3_route_agent.ovs.uplink import GatewayBridges
from l3_route_agent.uplink import host, moves

_READY, _CONFIRMED = b"r", b"c"
# For a command that is stopped or stuck, and not killed.
_PATIENCE_SECONDS = 90


@contextlib.contextmanager
def guarded(
    endpoint: Endpoint, move: Move, carried: host.Host | None
) -> Iterator[None]:
    """The move is undone unless the block runs to its end."""
    pipe = subprocess.PIPE
    guard = subprocess.Popen(
        [sys.executable, "-W", "ignore", "-P", "-m", __name__],
        stdin=pipe,
        stdout=pipe,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    assert guard.stdin and guard.stdout
    pickle.dump((endpoint, move, carried), guard.stdin)
    guard.stdin.flush()
    if guard.stdout.read(1) != _READY:
        raise GatewayError("the process that would roll back did not start")
    try:
        yield
    except Exception as error:
        failure, _ = guard.communicate()
        result = "all is as it was"
        if guard.returncode:
            result = f"rolling back failed too: {failure.decode()}"
        raise GatewayError(f"{error}; {result}") from error
    guard.communicate(_CONFIRMED)


def _stand_guard() -> int:
    # A service manager sends these to the command and to us alike.
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
    orders = sys.stdin.buffer
    endpoint, move, carried = pickle.load(orders)
    command = os.pidfd_open(os.getppid())
    bridges = GatewayBridges(endpoint)
    bridges.read()
    os.write(sys.stdout.fileno(), _READY)
    if not select.select([orders], [], [], _PATIENCE_SECONDS)[0]:
        signal.pidfd_send_signal(command, signal.SIGKILL)
    if orders.read(1) == _CONFIRMED:
        return 0
    try:
        moves.carry_out(bridges, move.undone(), carried)
    except Exception as error:
        syslog.syslog(syslog.LOG_ERR, f"l3-route-agent: cannot roll back: {error}")
        print(error, end="")
        return 1
    syslog.syslog(syslog.LOG_WARNING, f"l3-route-agent: rolled {move.pair} back")
    return 0


if __name__ == "__main__":
    sys.exit(_stand_guard())
