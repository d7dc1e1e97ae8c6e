"""What the prober asks of the privileged daemon, and what it hears back."""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple


class Manner(IntEnum):
    # A probe is a source, a nexthop, and its MAC if known. Heard: its MAC, by address.
    ASK = 0
    # The same, for a port whose address and MAC are on many hosts. A probe also has
    # its subnet's own address. If the nexthop is on this host, (its address,) is heard.
    ASK_APART = 1
    # A probe is a source, a Check, and the nexthop's MAC. Heard: each that has passed.
    CHECK = 2
    # A probe is the key of a check that fails. Heard: those that other hosts have sent.
    TELL = 3


class Wire(NamedTuple):
    namespace: str
    device: str
    version: int
    manner: int = Manner.ASK


Probes = Mapping[Wire, Sequence[Any]]
Answers = dict[Wire, dict[Any, bytes]]
