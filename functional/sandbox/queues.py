"""The queues in which frames wait for the userspace datapath."""

import contextlib
import os
import socket
from pathlib import Path

import psutil

from functional.sandbox import libc
from l3_route_agent.dataplane.netlink import SO_RCVBUFFORCE

_BYTES = 32 << 20


def deepen(receiver):
    """By default a packet socket holds about a hundred frames."""
    receiver.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, _BYTES)


def deepen_ports(ovs):
    """Those that it has now. OVS has no setting for this, so we borrow its sockets."""
    started = psutil.Process(ovs.vswitchd.pid)
    # On a node, it is a child of nsenter.
    (switch,) = started.children() or (started,)
    table = Path(f"/proc/{switch.pid}/net/packet").read_text().splitlines()[1:]
    wanted = {f"socket:[{row.split()[-1]}]" for row in table}
    with contextlib.ExitStack() as stack:
        process = os.pidfd_open(switch.pid)
        stack.callback(os.close, process)
        for link in Path(f"/proc/{switch.pid}/fd").iterdir():
            # It opens and closes others all the time.
            with contextlib.suppress(FileNotFoundError):
                if os.readlink(link) in wanted:
                    borrowed = libc.pidfd_getfd(process, int(link.name))
                    deepen(stack.enter_context(socket.socket(fileno=borrowed)))


def deepen_all(cluster):
    """keepalived and conntrackd send hundreds of frames at once, on shared cables."""
    for machine in (cluster, *cluster.nodes.values()):
        deepen_ports(machine.ovs)
