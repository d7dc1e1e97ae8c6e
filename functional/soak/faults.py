"""What the soak breaks: routers, by hand, and the agent's processes."""

from functional.sandbox.privsep import privileged_daemon
from functional.sandbox.stack import EXTENSION
from functional.stack import agent_process
from functional.stack.routers import device_of

_STRAY = "172.22.0.1"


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
