"""A test host plays an IPv6 router."""

import socket
import struct

from functional.sandbox import hosts

ROUTER_SOLICITATION, ROUTER_ADVERTISEMENT = 133, 134
_PREFIX_OPTION, _ON_LINK_AND_AUTONOMOUS = 3, 0xC0


def advertise_default_route(host, lifetime=1800, network=None):
    """With a /64 `network`, listeners make themselves an address in it."""
    message = struct.pack(
        "!BBHBBHII", ROUTER_ADVERTISEMENT, 0, 0, 64, 0, lifetime, 0, 0
    )
    if network:
        flags = _ON_LINK_AND_AUTONOMOUS
        message += struct.pack("!BBBBII4x", _PREFIX_OPTION, 4, 64, flags, 1800, 1800)
        message += socket.inet_pton(socket.AF_INET6, network)
    (link,) = host.ip("link", "show", hosts.DEVICE)
    # Or its next neighbour advertisement would say that it is a router no longer.
    host.run("sysctl", "-q", f"net.ipv6.conf.{hosts.DEVICE}.forwarding=1")
    with host.socket(socket.AF_INET6, socket.SOCK_RAW, socket.IPPROTO_ICMPV6) as raw:
        raw.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_MULTICAST_HOPS, 255)
        raw.sendto(message, ("ff02::1", 0, 0, link["ifindex"]))
