"""What the nodes of an HA router say to one another on its HA network."""

from enum import IntEnum, StrEnum
from typing import NamedTuple

# So many fit in one frame.
MOST_DEAD_NEXTHOPS = 50


class Uplink(IntEnum):
    """Whether a router's upstream answers a node. From the worst to the best."""

    DOWN = 0
    UNKNOWN = 1
    UP = 2


class Tunnels(IntEnum):
    """How far a node is with asking the server for a router's tunnels."""

    ASKED = 0
    AWAITED = 1
    CANNOT_ASK = 2


class Hello(NamedTuple):
    """How one node stands with one router. A field is never removed, or redefined."""

    host: str = ""
    is_active: bool = False
    # It runs keepalived, and has the router's NAT.
    is_ready: bool = False
    unwired_ports: int = 0
    is_drained: bool = False
    # A drain has moved the role away, and is over.
    wants_role: bool = False
    # It has just lost the role to an election, and may have reported it before.
    was_rival: bool = False
    uplink: int = Uplink.UNKNOWN
    priority: int = 0
    # A standby asks for frequent hellos, and the active node promises them.
    heartbeats: bool = False
    # The active node names the receiver as its successor, and that says it is prepared.
    handover: bool = False
    dead_nexthops: tuple[bytes, ...] = ()
    tunnels: int = Tunnels.ASKED


class Advert(NamedTuple):
    """One of keepalived's."""

    # Empty if this node sent it.
    mac: bytes
    priority: int


class Received(NamedTuple):
    adverts: list[Advert]
    # By the sender's MAC.
    hellos: dict[bytes, Hello]
    is_active_alive: bool


class Signal(StrEnum):
    # An ARP request for the address that only the active node has. Its kernel answers.
    ASK = "ask"
    # An advert of priority 0. A standby's keepalived takes the role 0.8 s after one,
    # unless it hears another advert, and an active one answers it with just that.
    PRIORITY_ZERO = "priority zero"


# To a MAC, or with none to every node of the router, this one too.
Message = tuple[bytes, Hello | Signal]


class HaPort(NamedTuple):
    """What the daemon must know to hear and speak for a router."""

    number: int
    address: bytes
    # For adverts that are authenticated by AH.
    password: str
