"""Making, entering and deleting network namespaces, without forking."""

import collections
import contextlib
import ctypes
import errno
import os
from collections.abc import Iterator
from pathlib import Path

from l3_route_agent.dataplane import libc
from l3_route_agent.model import names

_FOLDER = Path("/run/netns")
_THIS_THREADS = "/proc/thread-self/ns/net"
_CLONE_NEWNET = 0x4000_0000
_MS_BIND = 0x1000
_MS_REC = 0x4000
_MS_SHARED = 0x10_0000
_MNT_DETACH = 2


class NamespaceMissing(Exception):
    pass


def _path(name: str) -> str:
    if not isinstance(name, str) or not names.is_router_namespace(name):
        raise ValueError(f"{name!r} is not a router's namespace")
    return f"{_FOLDER}/{name}"


def list_routers() -> list[str]:
    paths = _FOLDER.glob(names.NAMESPACE_PREFIX + "*")
    return sorted(path.name for path in paths if names.is_router_namespace(path.name))


def identity(name: str) -> int | None:
    """Tells a namespace from a later one of the same name. None if there is none."""
    try:
        return os.lstat(_path(name)).st_ino
    except FileNotFoundError:
        return None


class Names:
    """Spares a look at each namespace's identity while none gets or loses a name."""

    def __init__(self) -> None:
        # Two, because a change within the same clock tick leaves the stamp as it was.
        self._stamps = collections.deque([-1], maxlen=2)

    def may_have_changed(self) -> bool:
        """Since the last call."""
        try:
            stamp = _FOLDER.stat().st_mtime_ns
        except FileNotFoundError:
            stamp = 0
        has_changed = set(self._stamps) != {stamp}
        self._stamps.append(stamp)
        return has_changed


@contextlib.contextmanager
def opened(name: str) -> Iterator[int]:
    """A descriptor for a router's namespace, and for no other. Call from the host's."""
    try:
        descriptor = os.open(_path(name), os.O_RDONLY | os.O_NOFOLLOW)
    except FileNotFoundError:
        raise NamespaceMissing(f"{name} does not exist") from None
    try:
        found, host = os.fstat(descriptor), os.stat(_THIS_THREADS)
        if found.st_dev != host.st_dev:
            raise NamespaceMissing(f"{name} is a file with no namespace behind it")
        if found.st_ino == host.st_ino:
            raise ValueError(f"{name} is the host's own namespace")
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _returning() -> Iterator[None]:
    """Privsep reuses its threads, so each must come home."""
    home = os.open(_THIS_THREADS, os.O_RDONLY)
    try:
        yield
    finally:
        if libc.library.setns(home, _CLONE_NEWNET) < 0:
            # Going on would apply the next router's changes to this one.
            os.abort()
        os.close(home)


@contextlib.contextmanager
def entered(name: str) -> Iterator[None]:
    """Moves this thread, and the sockets and processes that it starts."""
    with opened(name) as descriptor, _returning():
        libc.check(libc.library.setns(descriptor, _CLONE_NEWNET), f"enter {name}")
        yield


@contextlib.contextmanager
def scratch() -> Iterator[None]:
    """Moves this thread to a new namespace that has no name."""
    with _returning():
        libc.check(libc.library.unshare(_CLONE_NEWNET), "make a network namespace")
        yield


@contextlib.contextmanager
def created(name: str) -> Iterator[None]:
    """The name appears only once the block is done: a crash leaves no half."""
    path = _path(name)
    with contextlib.suppress(NamespaceMissing), opened(name):
        raise FileExistsError(errno.EEXIST, f"{name} exists")
    _share_folder()
    with scratch():
        yield
        os.close(os.open(path, os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o444))
        libc.check(_mount(_THIS_THREADS, path, _MS_BIND), f"mount {path}")


def delete(name: str) -> None:
    path = _path(name)
    with contextlib.suppress(NamespaceMissing), opened(name):
        libc.check(
            libc.library.umount2(os.fsencode(path), _MNT_DETACH), f"unmount {path}"
        )
    Path(path).unlink(missing_ok=True)


def _share_folder() -> None:
    """Lets other mount namespaces see ours come and go, as ``ip netns`` does."""
    _FOLDER.mkdir(mode=0o755, exist_ok=True)
    folder = str(_FOLDER)
    if _mount("", folder, _MS_SHARED | _MS_REC) < 0:
        # Only a mount point can be shared.
        libc.check(_mount(folder, folder, _MS_BIND | _MS_REC), f"mount {folder}")
        libc.check(_mount("", folder, _MS_SHARED | _MS_REC), f"share {folder}")


def _mount(source: str, target: str, flags: int) -> int:
    paths = os.fsencode(source), os.fsencode(target)
    return int(libc.library.mount(*paths, b"none", ctypes.c_ulong(flags), None))
