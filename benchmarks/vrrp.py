"""The gap in traffic when an HA router with 250 floating IPs fails over."""

import os
import signal
import sys
import uuid

import psutil

from benchmarks import work
from benchmarks.rpc import wait_for_quiet
from functional.sandbox.cloud import PROJECT, Cloud
from functional.sandbox.cluster import Cluster
from functional.sandbox.stack import EXTENSION
from functional.sandbox.stream import Stream
from functional.sandbox.waiting import side_by_side, wait_until

_COUNT = 250
_CONTENDERS = {"ours": (EXTENSION,), "stock": ()}


def build(cluster, cloud):
    public = cloud.network("public", external=True)
    pool = [{"start": "198.18.1.1", "end": "198.18.2.254"}]
    # Named for each floating IP, which would otherwise use up an IPv6 address too.
    subnet = cloud.subnet(public, "198.18.0.0/16", allocation_pools=pool)
    cloud.subnet(public, "2001:db8:e::/64")
    inside = cloud.network("inside", "10.1.0.0/16", "2001:db8:a::/64")
    router = cloud.router("ha", inside, gateway=public, kind={"is_ha": True})
    vm = cloud.vm("vm", inside, node=cluster.nodes["compute"])
    outside = cloud.physical_host(
        "outside", public, "198.18.0.1/16", "2001:db8:e::1/64"
    )
    outside.run(
        "ip", "route", "add", "2001:db8:a::/64", "via", cloud.gateway_address(router, 6)
    )
    others = cloud.api.create_ports(
        [
            {
                "network_id": inside.id,
                "project_id": PROJECT,
                "fixed_ips": [
                    {"ip_address": f"10.1.1.{n}"} for n in range(start, _COUNT, 5)
                ],
            }
            for start in range(1, 6)
        ]
    )
    for port in others:
        for fixed in port.fixed_ips:
            cloud.floating_ip(
                public,
                subnet_id=subnet.id,
                port_id=port.id,
                fixed_ip_address=fixed["ip_address"],
            )
    # keepalived adds and announces addresses in the order of their text: this is last.
    last = cloud.floating_ip(public, vm, floating_ip_address="198.18.99.99")
    return router, vm, outside, last.floating_ip_address


def ride_out_the_burst(namespace):
    """keepalived's announcements overflow the userspace datapath's queues.

    An ARP request that is lost among them would add a second, by chance.
    """
    for link in namespace.ip("link"):
        if (name := link["ifname"]).startswith(("qg-", "qr-")):
            namespace.run("ip", "link", "set", name, "txqueuelen", "10000")
            namespace.set_sysctls(
                {f"net/ipv{v}/neigh/{name}/retrans_time_ms": 50 for v in (4, 6)}
            )


def stop_keepalived(node):
    """As at a shutdown: its last advertisement spares three missed ones."""
    for process in psutil.Process(node.pid).children():
        if process.name() == "keepalived":
            os.kill(process.pid, signal.SIGTERM)


def samples(runs):
    cluster = Cluster(
        {"net1": "legacy", "net2": "legacy", "compute": "dvr_no_external"}
    ).start()
    cloud, nodes = Cloud(cluster), [cluster.nodes["net1"], cluster.nodes["net2"]]
    for node in cluster.nodes.values():
        node.l3_agent.stop()
    router, vm, outside, address = build(cluster, cloud)
    for contender, extensions in _CONTENDERS.items():
        for node in nodes:
            cluster.restart_agent(node, extensions)
            assert contender == "ours" or node.command("release").returncode == 0
        for _ in range(2 * runs):
            # An update starts the keepalived that was stopped.
            cloud.api.update_router(router.id, description=str(uuid.uuid4()))
            wait_until(
                lambda: all(
                    "keepalived -P" in n.run("ps", "-eo", "args") for n in nodes
                ),
                "keepalived",
                120,
            )
            active = cluster.active_node(router, address)
            for node in nodes:
                ride_out_the_burst(node.namespace("qrouter-" + router.id))
            wait_for_quiet()
            with (
                Stream(outside, vm, address, interval=0.005) as ipv4,
                Stream(outside, vm, vm.address(6), interval=0.005) as ipv6,
            ):
                for stream in (ipv4, ipv6):
                    stream.wait_for_echoes()
                stop_keepalived(active)
                wait_until(
                    lambda a=active: cluster.active_node(router, address) is not a,
                    "a failover",
                )
                for stream in (ipv4, ipv6):
                    stream.wait_for_echoes(50)
                # Each waits seconds for its lost echoes, while the other would run on.
                side_by_side(ipv4.stop, ipv6.stop)
            for name, stream in (("IPv4", ipv4), ("IPv6", ipv6)):
                yield (
                    f"{name} gap at an HA failover with {_COUNT} floating IPs, ms",
                    contender,
                    stream.longest_gap * 1e3,
                )


if __name__ == "__main__":
    work.publish(samples(int(sys.argv[1])))
