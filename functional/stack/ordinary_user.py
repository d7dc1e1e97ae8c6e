"""Runs a command as an ordinary user whom only the given sudoers folder empowers.

    python -m functional.stack.ordinary_user USER SUDOERS_FOLDER COMMAND...

Its mounts are seen by that command alone.
"""

import os
import pwd
import stat
import sys
from pathlib import Path

import l3_route_agent
from functional.sandbox import libc, seal


def _closed_ancestor(path):
    closed = (each for each in path.parents if not each.stat().st_mode & stat.S_IXOTH)
    return min(closed, key=lambda each: len(each.parts), default=None)


def _expose(paths):
    """Covers private folders, such as a home, with ones that hold only these."""
    hidden = {path: top for path in paths if (top := _closed_ancestor(path))}
    handles = {path: os.open(path, os.O_PATH) for path in sorted(hidden)}
    for top in set(hidden.values()):
        libc.mount("tmpfs", top, "tmpfs", options="mode=755")
    for path, handle in handles.items():
        path.mkdir(parents=True, exist_ok=True)
        libc.mount(f"/proc/self/fd/{handle}", path, flags=libc.MS_BIND | libc.MS_REC)


def main(name, sudoers, *command):
    seal.require()
    # /run/netns is the only shared mount, so routers' namespaces still get out.
    libc.unshare(libc.CLONE_NEWNS)
    os.umask(0o022)
    libc.mount(sudoers, "/etc/sudoers.d", flags=libc.MS_BIND)
    needed = (sys.base_prefix, sys.prefix, *l3_route_agent.__path__)
    _expose({Path(each).resolve() for each in needed})
    user = pwd.getpwnam(name)
    os.chdir(seal.STATE)
    os.setgroups([])
    os.setgid(user.pw_gid)
    os.setuid(user.pw_uid)
    os.execve(command[0], command, os.environ | {"HOME": user.pw_dir})


if __name__ == "__main__":
    main(*sys.argv[1:])
