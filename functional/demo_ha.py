"""The demo's --ha: a router on two nodes, one of which loses power under traffic."""

import shlex

from functional.sandbox.cloud import Cloud
from functional.sandbox.cluster import Cluster
from functional.sandbox.stream import Stream
from functional.sandbox.waiting import wait_until

_NODES = {"net1": "legacy", "net2": "legacy"}


def show_failover(say, show_path):
    """Returns commands with which to explore what is left."""
    say("Starting a private Neutron stack with two network nodes, all sealed off")
    cluster = Cluster(_NODES, progress=lambda line: say(f"  {line}")).start()
    cloud = Cloud(cluster)
    say("Building an HA router through openstacksdk")
    public = cloud.network("public", "198.18.0.0/24", external=True)
    inside = cloud.network("inside", "10.0.1.0/24")
    router = cloud.router("demo", inside, gateway=public, kind={"is_ha": True})
    outside = cloud.physical_host("outside", public, "198.18.0.1/24")
    gateway = cloud.gateway_address(router)
    active = cluster.active_node(router, gateway)
    (standby,) = set(cluster.nodes.values()) - {active}
    say(f"keepalived has chosen {active}. Putting a VM with a floating IP on {standby}")
    web = cloud.vm("web", inside, node=standby)
    floating = cloud.floating_ip(public, web).floating_ip_address
    show_path("outside to web", outside, web, floating, outside.address())

    def show_role(node, role):
        wait_until(
            lambda: node.table("list")[0]["Role"] == role, f"{node} to be {role}"
        )
        say(f"{node}$ l3-route-agent list")
        print(
            node.command(
                "list", *(f"-c{c}" for c in ("Name", "Kind", "Role", "State"))
            ).stdout
        )

    show_role(active, "active")
    show_role(standby, "standby")
    with Stream(outside, web, floating) as stream:
        stream.wait_for_echoes()
        say(f"Cutting {active}'s power, under 100 datagrams a second")
        active.crash()
        stream.wait_for_echoes()
    say(f"  ok: traffic was back after {stream.longest_gap:.1f} s, nearly all of it")
    say("  spent by keepalived on waiting for three advertisements")
    show_role(standby, "active")
    show_path("web to outside", web, outside, outside.address(), floating)
    say(f"Giving {active} its power back")
    cluster.start_node(active)
    show_role(active, "standby")
    return (
        *(
            f'{node}() {{ inside {shlex.join(map(str, node.entrance))} "$@"; }}'
            for node in cluster.nodes.values()
        ),
        "openstack network agent list --router demo --long",
        f"{standby} {shlex.join(standby.command_words)} list",
        f"{active} ip netns exec qrouter-{router.id} ip -brief address",
        f"inside ip netns exec {outside} ping -c 3 {floating}",
        f"inside tail {standby.l3_agent.log_path}",
    )
