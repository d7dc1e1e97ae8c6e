"""Makes a move that an operator asked for, and keeps it only if the host is online."""

from collections.abc import Callable, Iterable

from l3_route_agent.model import ip
from l3_route_agent.model.uplink import GatewayError, Move
from l3_route_agent.ovs.uplink import GatewayBridges
from l3_route_agent.uplink import guard, host, moves, neighbours

_SECONDS_BEFORE, _SECONDS_AFTER = 2, 10


def change_over(
    bridges: GatewayBridges,
    move: Move,
    carried: host.Host | None,
    say: Callable[[str], None],
) -> None:
    pair, before, after = move
    if before.wiring.uplink_in == after.wiring.uplink_in == pair.bridge:
        # As after a reboot. There is no working state to go back to.
        moves.carry_out(bridges, move, carried)
        return
    gateways = carried.gateways if carried else set()
    worked = set()
    if gateways:
        worked = neighbours.answering(before.holder, gateways, _SECONDS_BEFORE)
    with guard.guarded(bridges.endpoint, move, carried):
        moves.carry_out(bridges, move, carried)
        if gateways:
            # A host that was cut off already must at least be better off.
            asked = worked or gateways
            works = neighbours.answering(after.holder, asked, _SECONDS_AFTER)
            if not works or worked - works:
                raise GatewayError(
                    f"the host's gateway {_show(asked - works)} does not answer "
                    f"on {after.holder}"
                )
    if gateways:
        say(f"the host's gateway {_show(works)} answers on {after.holder}")
    elif carried:
        say("the host has no gateway on this uplink, so nothing was confirmed")


def _show(addresses: Iterable[bytes]) -> str:
    return ", ".join(sorted(map(ip.show, addresses)))
