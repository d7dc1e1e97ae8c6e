"""What a router has carried, read in its namespace."""

from typing import NamedTuple

from l3_route_agent.dataplane import conntrack, links, netlink, nftables
from l3_route_agent.dataplane.netlink import Netlink
from l3_route_agent.model.nat import Set


class Counters(NamedTuple):
    connections: int
    # By device: packets received and sent, then bytes received and sent.
    devices: dict[str, tuple[int, int, int, int]]
    # By floating IP: packets, bytes.
    received: dict[bytes, tuple[int, int]]
    sent: dict[bytes, tuple[int, int]]

    def plus(self, other: "Counters | None") -> "Counters":
        """With those of the router's other namespace."""
        if other is None:
            return self
        return Counters(
            self.connections + other.connections,
            self.devices | other.devices,
            self.received | other.received,
            self.sent | other.sent,
        )


def read(per_floating_ip: bool) -> Counters:
    with Netlink() as rtnl:
        counters = Counters(conntrack.count(), links.read_traffic(rtnl), {}, {})
    if per_floating_ip:
        with Netlink(netlink.NETFILTER) as netfilter:
            counters.received.update(
                nftables.read_counters(netfilter, Set.COUNT_RECEIVED)
            )
            counters.sent.update(nftables.read_counters(netfilter, Set.COUNT_SENT))
    return counters
