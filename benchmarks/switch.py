"""Gives a node a gateway bridge, so that our flows are kept while the clock runs."""

import uuid

from functional.node import base, physical
from functional.sandbox.processes import run
from functional.sandbox.waiting import wait_until

_UPLINK = "uplink"
UPLINKS = f"{physical.BRIDGE}:{_UPLINK}"
# Those of work.two_port_router.
_VLANS = {network: network for network in range(2000, 2500)}


def add_uplink():
    run("ip", "link", "add", _UPLINK, "type", "veth", "peer", "beyond")
    run("ip", "link", "set", "beyond", "up")


def prepare(ovs):
    """For a node that has no L2 agent."""
    add_uplink()
    ovs.add_bridge(physical.BRIDGE)
    physical.connect(ovs, _VLANS)


def wire(ovs, routers):
    """As the L2 agent would, but in one transaction."""
    ports = {}
    for router in routers:
        inner, outer = router["_interfaces"][0], router["gw_port"]
        ports[base.device_of(inner)] = inner
        if router["distributed"]:
            (outer,) = router["_floatingip_agent_interfaces"]
        ports[base.device_of(outer, "fg-" if router["distributed"] else "qg-")] = outer
    command = []
    for name, port in ports.items():
        tag = uuid.UUID(port["network_id"]).int
        notes = physical.notes(port, _VLANS) if tag in _VLANS else ()
        command += "--", "set", "Port", name, f"tag={tag}", *notes
        command += "--", "clear", "Port", name, "vlan_mode", "trunks"
    ovs.vsctl(*command)


def wait_for_flow(address):
    wait_until(
        lambda: f"arp_tpa={address} " in physical.flows(), f"a flow for {address}", 120
    )
