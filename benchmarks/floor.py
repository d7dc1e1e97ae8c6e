"""The least that the kernel takes for the same objects. Runs in a sandbox."""

import statistics

from pyroute2.netlink import rtnl

from benchmarks import glances, work
from functional.sandbox import hosts
from functional.sandbox.processes import run
from l3_route_agent.dataplane import codec, netlink, nftables
from l3_route_agent.model import ip
from l3_route_agent.model.kernel import Address, Leg, Route
from l3_route_agent.model.nat import Set
from l3_route_agent.plan.nat import TableChange

_TABLE = """
table inet l3_route_agent {
    map floating_to_fixed { type ipv4_addr : ipv4_addr; }
    map fixed_to_floating { type ipv4_addr : ipv4_addr; }
    chain arriving {
        type nat hook prerouting priority -90;
        dnat ip to ip daddr map @floating_to_fixed
    }
    chain leaving {
        type nat hook postrouting priority 110;
        snat ip to ip saddr map @fixed_to_floating
    }
}
"""


class Floor(hosts.Namespace):
    """Every message is made before the clock starts."""

    def __init__(self, name):
        super().__init__(name)
        run("ip", "netns", "add", name)
        self.run("ip", "link", "add", "port", "up", "type", "veth", "peer", "far")
        self.run("ip", "link", "set", "far", "up")
        self.run("ip", "address", "add", "10.1.0.1/16", "dev", "port")
        self.run("nft", "-f", "-", stdin=_TABLE)
        self._indexes = {"port": self.ip("link", "show", "port")[0]["ifindex"]}

    def add_routes(self, count):
        routes, legs = (
            work.routes(count),
            (Leg("port", ip.parse_address(work.NEXTHOP)),),
        )
        bodies = [
            codec.encode_route(
                Route(*ip.parse_prefix(each["destination"]), 0, legs), self._indexes
            )
            for each in routes
        ]
        last = routes[-1]["destination"]
        return self._timed(
            [], rtnl.RTM_NEWROUTE, bodies, lambda: glances.routes_via(self, last)
        )

    def add_floating_ips(self, floating_ips):
        pairs = [
            (
                ip.parse_address(f["floating_ip_address"]),
                ip.parse_address(f["fixed_ip_address"]),
            )
            for f in floating_ips
        ]
        added = {
            Set.FLOATING_TO_FIXED: dict(pairs),
            Set.FIXED_TO_FLOATING: {inside: outside for outside, inside in pairs},
        }
        elements = nftables.element_changes(TableChange(False, [], {}, added))
        bodies = [
            codec.encode_address(Address("port", outside, 32), self._indexes)
            for outside, _ in pairs
        ]
        last = floating_ips[-1]["floating_ip_address"]
        spent = self._timed(
            elements, rtnl.RTM_NEWADDR, bodies, lambda: glances.holds(self, last)
        )
        glances.assert_translated(self, floating_ips)
        return spent

    def _timed(self, elements, kind, bodies, is_done):
        messages = [netlink.Message(kind, netlink.CREATE, body) for body in bodies]

        def apply():
            with hosts.entered(self.namespace), netlink.Netlink() as connection:
                if elements:
                    nftables.transact(elements)
                connection.write(*messages)

        return work.milliseconds(apply, is_done)


def rows():
    for count in (1000, 10_000):
        yield work.routes_row(count), Floor(f"routes{count}").add_routes(count)
    for count in (250, 1000, 10_000):
        floor = Floor(f"floating{count}")
        yield (
            work.floating_ips_row(count),
            floor.add_floating_ips(work.floating_ips(count)),
        )
        if count == 1000:
            more = work.floating_ips(1007)[1000:]
            yield (
                work.ONE_MORE,
                statistics.median(floor.add_floating_ips([f]) for f in more),
            )


if __name__ == "__main__":
    work.publish((row, "floor", value) for row, value in rows())
