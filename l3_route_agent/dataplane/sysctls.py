"""The network sysctls of the current namespace that a router needs."""

import contextlib
import functools
import os
import re
from collections.abc import Iterable, Mapping

_ROOT = "/proc/sys/net/"
_PORT = r"(qr|qg|sg|fg)-[0-9a-f-]{11}"
_ALLOWED = re.compile(
    r"netfilter/nf_conntrack_(tcp_be_liberal|tcp_loose|count|events|timestamp)"
    r"|ipv4/(ip_forward|ip_nonlocal_bind|nexthop_compat_mode)"
    r"|ipv[46]/fib_multipath_hash_policy"
    r"|ipv4/conf/all/(arp_ignore|arp_announce|promote_secondaries)"
    rf"|ipv4/conf/(all|{_PORT})/(send_redirects|proxy_arp|rp_filter|src_valid_mark)"
    rf"|ipv4/neigh/{_PORT}/proxy_delay"
    rf"|ipv6/conf/(all|default|{_PORT})/(forwarding|accept_ra|addr_gen_mode)"
)


def _require_allowed(name: str) -> str:
    if not _ALLOWED.fullmatch(name):
        raise ValueError(f"{name!r} is not a router's sysctl")
    return name


def read(names: Iterable[str]) -> dict[str, int]:
    """Leaves out those that do not exist."""
    values = {}
    with contextlib.ExitStack() as opened:
        # Finding a top folder takes a walk over those of all namespaces.
        @functools.cache
        def folder(name: str) -> int:
            descriptor = os.open(_ROOT + name, os.O_PATH)
            opened.callback(os.close, descriptor)
            return descriptor

        for name in names:
            top, _, rest = _require_allowed(name).partition("/")
            with contextlib.suppress(FileNotFoundError):
                descriptor = os.open(rest, os.O_RDONLY, dir_fd=folder(top))
                try:
                    values[name] = int(os.read(descriptor, 32))
                finally:
                    os.close(descriptor)
    return values


def write(values: Mapping[str, int]) -> None:
    for name, value in values.items():
        _write(_ROOT + _require_allowed(name), value)


def disable_ipv6(device: str) -> None:
    # A kernel booted without IPv6 has no such file.
    with contextlib.suppress(FileNotFoundError):
        _write(f"{_ROOT}ipv6/conf/{device}/disable_ipv6", 1)


def _write(path: str, value: int) -> None:
    with open(path, "r+b", buffering=0) as file:
        file.write(b"%d" % value)
