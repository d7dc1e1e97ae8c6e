"""Runs a program as a process that SELinux denies netfilter's sockets.

    confined.py PROGRAM [ARGUMENT...]

The tests' kernel has no SELinux, so the refusal and the label are made up here.
"""

import errno
import runpy
import shutil
import socket
import sys

from l3_route_agent.dataplane import netlink, selinux

LABEL = "system_u:system_r:neutron_t:s0"
COMMAND = [sys.executable, "-P", __file__]


class _Socket(socket.socket):
    def __init__(self, family=-1, type=-1, proto=-1, fileno=None):
        if (family, proto) == (socket.AF_NETLINK, netlink.NETFILTER):
            raise OSError(errno.EACCES, "Permission denied")
        super().__init__(family, type, proto, fileno)


if __name__ == "__main__":
    socket.socket = _Socket
    selinux.label_of = lambda process: LABEL
    del sys.argv[0]
    runpy.run_path(shutil.which(sys.argv[0]), run_name="__main__")
