"""Tells whether SELinux keeps a process from the sockets that we need."""

import errno
import os
from pathlib import Path

NETFILTER_SOCKET = "netlink_netfilter_socket"
ROUTE_SOCKET = "netlink_route_socket"
REMEDY = (
    "Allow that in a local policy module, or make the domain permissive. "
    "`ausearch -m avc` lists what was denied."
)

_FOLDER = Path("/sys/fs/selinux")
_PROCESSES = Path("/proc")
_NEEDED = ("create", "bind", "setopt", "read", "write")
_PERMISSIVE_DOMAIN = 1


class Denied(PermissionError):
    def __str__(self) -> str:
        return str(self.strerror)


def denial(socket_class: str) -> Denied:
    """For this process, once the kernel has refused it such a socket with EACCES."""
    if label := label_of("self"):
        text = f"SELinux denies {_domain(label)} a {socket_class}"
    else:
        text = f"a security module, such as AppArmor, denies us a {socket_class}"
    return Denied(errno.EACCES, text)


def is_enforcing() -> bool:
    switch = _FOLDER / "enforce"
    return switch.exists() and int(switch.read_text()) == 1


def label_of(process: int | str) -> str | None:
    """None if SELinux has not labelled it, or it has ended."""
    try:
        label = (_PROCESSES / str(process) / "attr/current").read_text().strip("\0\n")
    except OSError as error:
        if error.errno in (errno.EINVAL, errno.ENOENT, errno.ESRCH):
            return None
        raise
    # Other modules use the file too, but not for user:role:type.
    return label if label.count(":") >= 2 and " " not in label else None


def check_policy(label: str) -> None:
    """Raises if the loaded policy would keep a process so labelled from nftables."""
    kind = _FOLDER / "class" / NETFILTER_SOCKET
    answer = _ask(f"{label} {label} {int((kind / 'index').read_text())}").split()
    allowed, flags = int(answer[0], 16), int(answer[-1], 16)
    # Each permission's file has its bit's position, counted from 1.
    lacking = [
        name
        for name in _NEEDED
        if not allowed & (1 << (int((kind / "perms" / name).read_text()) - 1))
    ]
    if lacking and not flags & _PERMISSIVE_DOMAIN:
        raise Denied(
            errno.EACCES,
            f"SELinux denies {_domain(label)} {', '.join(lacking)} "
            f"on a {NETFILTER_SOCKET}",
        )


def _ask(question: str) -> str:
    """The kernel answers on the descriptor that the question was written to."""
    with open(_FOLDER / "access", "r+b", buffering=0) as file:
        file.write(os.fsencode(question))
        return os.fsdecode(file.read(4096))


def _domain(label: str) -> str:
    return label.split(":")[2]
