"""What the soak breaks: routers, by hand, and the agent's processes."""

import psutil

from functional.sandbox.stack import EXTENSION
from functional.sandbox.waiting import wait_until
from functional.stack import agent_process
from functional.stack.test_router import device_of
from l3_route_agent.dataplane.context import privileged

_STRAY = "172.22.0.1"


def privileged_daemon():
    """Ours, in this sandbox. After a kill there may be none, or two, for a moment."""

    def only_one():
        processes = psutil.process_iter(["cmdline"])
        ours = [p for p in processes if privileged.pypath in (p.info["cmdline"] or ())]
        return ours[0] if len(ours) == 1 and ours[0].num_threads() > 1 else None

    return wait_until(only_one, "our privileged daemon to serve the agent", 90)


def kill_agent(stack):
    agent_process.crash(stack)
    stack.start_l3_agent()


def kill_daemon(_stack):
    privileged_daemon().kill()


def harmless_edits(churn):
    """{name: command}, for a settled router. None touches a steady flow."""
    device = device_of(churn.port)
    gateway = device_of(churn.cloud.router_port(churn.router, churn.external))
    nexthop = churn.vms[0].address()
    edits = {
        "add a route": f"ip route add {_STRAY} via {nexthop} proto static",
        "add an address": f"ip address add {_STRAY}/32 dev {device}",
        "flush an interface's addresses": f"ip -4 address flush dev {device}",
        "set an interface down": f"ip link set {device} down",
        "delete an interface": f"ip link delete {device}",
    }
    if churn.routes:
        prefix, _ = churn.random.choice(sorted(churn.routes))
        family = "-6" if ":" in prefix else "-4"
        edits["delete a route"] = f"ip {family} route flush exact {prefix}"
    if mapped := [each for each in churn.floating_ips if churn.targets[each.id]]:
        address = churn.random.choice(mapped).floating_ip_address
        edits["delete an alias"] = f"ip address delete {address}/32 dev {gateway}"
        edits["delete a NAT element"] = (
            f"nft delete element inet {EXTENSION} floating_to_fixed {{ {address} }}"
        )
    return edits


def drastic_edits(churn):
    gateway = device_of(churn.cloud.router_port(churn.router, churn.external))
    return {
        "flush the ruleset": "nft flush ruleset",
        "delete our table": f"nft delete table inet {EXTENSION}",
        "flush iptables' NAT": "iptables --table nat --flush",
        "flush the routes": "ip route flush table main",
        "set the gateway down": f"ip link set {gateway} down",
        "take the gateway off the bridge": f"ovs-vsctl del-port {gateway}",
        "delete the namespace": f"ip netns delete {churn.namespace}",
    }
