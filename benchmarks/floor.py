"""The least that the kernel and nft take for the same objects. Runs in a sandbox."""

import statistics

from pyroute2.netlink import rtnl

from benchmarks import glances, work
from functional.sandbox import hosts
from functional.sandbox.processes import run
from l3_route_agent.dataplane import codec, netlink
from l3_route_agent.model import ip
from l3_route_agent.model.kernel import Address, Leg, Route

_TABLE = """
table ip floor {
    map inward { type ipv4_addr : ipv4_addr; }
    map outward { type ipv4_addr : ipv4_addr; }
    chain arriving {
        type nat hook prerouting priority -90; dnat to ip daddr map @inward
    }
    chain leaving {
        type nat hook postrouting priority 110; snat to ip saddr map @outward
    }
}
"""


class Floor(hosts.Namespace):
    """Every message and every line of text is made before the clock starts."""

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
            "", rtnl.RTM_NEWROUTE, bodies, lambda: glances.routes_via(self, last)
        )

    def add_floating_ips(self, floating_ips):
        pairs = [
            (each["floating_ip_address"], each["fixed_ip_address"])
            for each in floating_ips
        ]
        inward = ", ".join(f"{outside} : {inside}" for outside, inside in pairs)
        outward = ", ".join(f"{inside} : {outside}" for outside, inside in pairs)
        text = f"add element ip floor inward {{ {inward} }}\n"
        text += f"add element ip floor outward {{ {outward} }}\n"
        bodies = [
            codec.encode_address(
                Address("port", ip.parse_address(outside), 32), self._indexes
            )
            for outside, _ in pairs
        ]
        return self._timed(
            text, rtnl.RTM_NEWADDR, bodies, lambda: glances.holds(self, pairs[-1][0])
        )

    def _timed(self, text, kind, bodies, is_done):
        messages = [netlink.Message(kind, netlink.CREATE, body) for body in bodies]

        def apply():
            with hosts.entered(self.namespace), netlink.Netlink() as connection:
                if text:
                    run("nft", "-f", "-", stdin=text)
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
