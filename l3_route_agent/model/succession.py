"""Whether the active node of an HA router should give up the role, and to whom."""

from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

from l3_route_agent.model.peers import Hello, Tunnels, Uplink

# Nodes learn of an upstream's death, and of its return, up to this far apart.
_DOWN_SECONDS, _UP_SECONDS = 1.5, 5


class Reason(StrEnum):
    UPLINK = "this node has lost its uplink"
    DRAIN = "this node is drained"
    RETURN = "that node's drain is over"


class Progress(StrEnum):
    ACTIVE = "active"
    STANDBY = "standby"
    WAITING = "waiting"
    MOVING = "moving"
    STUCK = "stuck"


class Peer(NamedTuple):
    hello: Hello
    heard_at: float
    # Since when its uplink has been as it says.
    uplink_since: float


def choose(own: Peer, peers: Mapping[bytes, Peer], now: float) -> dict[bytes, Reason]:
    """The standbys that should have the role rather than this node, the best first."""
    is_cut_off = (
        own.hello.uplink == Uplink.DOWN and now - own.uplink_since >= _DOWN_SECONDS
    )
    found = {}
    for mac, (hello, _, since) in sorted(peers.items(), key=_preference):
        if hello.is_active or not _is_ready(own.hello, hello):
            continue
        if is_cut_off and hello.uplink == Uplink.UP and now - since >= _UP_SECONDS:
            found[mac] = Reason.UPLINK
        elif hello.tunnels == Tunnels.ASKED and not _unfitness(own.hello, hello):
            if own.hello.is_drained:
                found[mac] = Reason.DRAIN
            elif hello.wants_role:
                found[mac] = Reason.RETURN
    return found


def obstacle(own: Hello, peers: Mapping[bytes, Peer]) -> str | None:
    """Why a drain has no node to move the role to, and what to do."""
    if not peers:
        return (
            "no standby is heard. Start the agent on the router's other node, with the "
            "extension, or schedule the router to another node"
        )
    causes = [_unfitness(own, each.hello) for each in peers.values()]
    return "; ".join(filter(None, causes)) if all(causes) else None


def obstacle_to_return(own: Hello, peers: Mapping[bytes, Peer]) -> str | None:
    """Why a standby does not get back the role that its drain has moved."""
    for each in peers.values():
        if each.hello.is_active:
            return _unfitness(each.hello, own)
    return "its active node is not heard. Start the agent there, with the extension"


def _preference(item: tuple[bytes, Peer]) -> tuple[bool, int, bool]:
    hello = item[1].hello
    return hello.is_drained, -hello.uplink, not hello.wants_role


def _is_ready(own: Hello, peer: Hello) -> bool:
    return peer.is_ready and peer.unwired_ports <= own.unwired_ports


def _unfitness(own: Hello, peer: Hello) -> str | None:
    if peer.is_active:
        return f"{peer.host} is active too. Check the HA network"
    if not _is_ready(own, peer):
        return f"{peer.host} is not ready for it. Run `show` there"
    if peer.is_drained:
        return f"{peer.host} is drained too. Undrain it"
    if peer.uplink < own.uplink:
        return f"{peer.host} does not reach the upstream. Mend its uplink"
    if peer.tunnels == Tunnels.CANNOT_ASK:
        return f"{peer.host} cannot ask for its tunnels. Mend its way to the broker"
    return None
