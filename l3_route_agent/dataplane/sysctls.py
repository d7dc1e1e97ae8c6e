"""The network sysctls of the current namespace that a router needs."""

import contextlib
import os
import re
from collections.abc import Iterable, Mapping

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


def _path(name: str) -> str:
    if not _ALLOWED.fullmatch(name):
        raise ValueError(f"{name!r} is not a router's sysctl")
    return "/proc/sys/net/" + name


def read(names: Iterable[str]) -> dict[str, int]:
    """Leaves out those that do not exist."""
    values = {}
    for name in names:
        with contextlib.suppress(FileNotFoundError):
            descriptor = os.open(_path(name), os.O_RDONLY)
            try:
                values[name] = int(os.read(descriptor, 32))
            finally:
                os.close(descriptor)
    return values


def write(values: Mapping[str, int]) -> None:
    for name, value in values.items():
        _write(_path(name), value)


def disable_ipv6(device: str) -> None:
    # A kernel booted without IPv6 has no such file.
    with contextlib.suppress(FileNotFoundError):
        _write(f"/proc/sys/net/ipv6/conf/{device}/disable_ipv6", 1)


def _write(path: str, value: int) -> None:
    with open(path, "r+b", buffering=0) as file:
        file.write(b"%d" % value)
