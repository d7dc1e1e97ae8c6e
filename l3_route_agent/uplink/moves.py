"""Carries a move out. Each step can be repeated, so an undo may start from anywhere."""

from l3_route_agent.dataplane import links, uplinks
from l3_route_agent.model.uplink import Move
from l3_route_agent.ovs.uplink import GatewayBridges
from l3_route_agent.uplink import host


def carry_out(bridges: GatewayBridges, move: Move, carried: host.Host | None) -> None:
    pair, before, after = move
    # The host never lacks its addresses, which is why its sessions survive.
    if carried and links.exists(after.holder):
        host.hold(after.holder, carried)
    try:
        bridges.wire(pair, after.wiring)
    finally:
        # An undo must bring them back even if OVS has stopped answering.
        if carried and links.exists(after.holder):
            host.hold(after.holder, carried)
            if links.exists(before.holder):
                host.give_up(before.holder, carried)
            host.route(after.holder, carried)
    newly_ours = before.wiring.uplink_in != pair.physical
    if after.wiring.uplink_in == pair.bridge and newly_ours:
        uplinks.ready(pair.uplink)
