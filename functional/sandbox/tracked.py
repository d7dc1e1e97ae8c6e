"""Fills a router's conntrack table, with datagrams from its own address to itself."""

import socket

_PORTS = range(10_000, 30_000)


def fill(namespace, own_address, count):
    namespace.set_sysctls({"net/netfilter/nf_conntrack_udp_timeout": 900})
    for number, done in enumerate(range(0, count, len(_PORTS))):
        with namespace.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
            sender.bind((own_address, _PORTS.stop + number))
            for port in _PORTS[: count - done]:
                sender.sendto(b"", (own_address, port))
    found = int(namespace.sysctl("net/netfilter/nf_conntrack_count"))
    assert found >= count, found
