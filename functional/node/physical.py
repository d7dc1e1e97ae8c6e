"""Stands in for what the L2 agent does on a physical bridge."""

import uuid

from functional.node import agent
from functional.sandbox.processes import run
from l3_route_agent.model.uplink import Pair

BRIDGE = "br-ex"
GATEWAY_BRIDGE = Pair(BRIDGE, "").bridge
_INNER, _OUTER = "int-br-ex", "phy-br-ex"


def connect(ovs, vlans):
    """`vlans` has each network's VLAN on the wire, or 0 for a flat one."""
    for bridge, name, peer in (
        (agent.BRIDGE, _INNER, _OUTER),
        (BRIDGE, _OUTER, _INNER),
    ):
        patch = "set", "Interface", name, "type=patch", f"options:peer={peer}"
        ovs.vsctl("--may-exist", "add-port", bridge, name, "--", *patch)
        flows = [f"priority=2,in_port={name},actions=drop"]
        for network, vlan in vlans.items():
            match = f"dl_vlan={vlan or 0xFFFF}"
            action = f"mod_vlan_vid:{network}"
            if bridge == BRIDGE:
                match = f"dl_vlan={network}"
                action = f"mod_vlan_vid:{vlan}" if vlan else "strip_vlan"
            flows.append(f"priority=4,in_port={name},{match},actions={action},NORMAL")
        run("ovs-ofctl", "add-flows", bridge, "-", stdin="\n".join(flows))


def notes(port, vlans):
    """What the L2 agent writes on a Port row, as arguments of ovs-vsctl."""
    network = uuid.UUID(port["network_id"]).int
    values = {"physical_network": "physnet", "tag": network, "network_type": "flat"}
    if vlans[network]:
        values |= {"network_type": "vlan", "segmentation_id": vlans[network]}
    return [f"other_config:{key}={value}" for key, value in values.items()]


def label(ovs, port, vlans):
    ovs.vsctl("set", "Port", "qg-" + port["id"][:11], *notes(port, vlans))


def remove(ovs):
    if _INNER in ovs.ports(agent.BRIDGE):
        run("ovs-ofctl", "del-flows", agent.BRIDGE, f"in_port={_INNER}")
        ovs.vsctl("del-port", _INNER)
    ovs.vsctl("--if-exists", "del-br", BRIDGE)
    ovs.vsctl("--if-exists", "del-br", GATEWAY_BRIDGE)


def flows(*match):
    return run("ovs-ofctl", "--no-stats", "dump-flows", GATEWAY_BRIDGE, *match)
