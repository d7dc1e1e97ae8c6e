"""Asks hosts on a link of the current namespace whether they are there, and waits."""

import contextlib
import select
import socket
import time
from collections.abc import Collection, Iterator, Mapping, Sequence

from l3_route_agent.dataplane import policy
from l3_route_agent.dataplane.listening import HealthSockets
from l3_route_agent.dataplane.netlink import Netlink
from l3_route_agent.model.kernel import Neighbour
from l3_route_agent.model.watches import Listening, Probe, covering_ranges

_WAIT_SECONDS = 0.3
_TRIES = 3


def find(device: str, sources: Mapping[bytes, bytes | None]) -> dict[bytes, Neighbour]:
    """Each target has the address to ask it from, or None if it cannot be asked."""
    with Netlink() as connection:
        entries = policy.read_entries(
            connection, {socket.if_nametoindex(device): device}
        )
        known = {a: Neighbour(mac, fixed, None) for _, a, mac, fixed in entries}
    found = {each: known.get(each, Neighbour(b"", False, None)) for each in sources}
    silent = {target: source for target, source in sources.items() if source}
    macs = {target: found[target].mac for target in silent}
    with _opened(device, silent) as port:
        for _ in range(_TRIES):
            # OVS answers a broadcast for a dead VM, so that only tells the MAC.
            if asked := [Probe(s, t, macs[t]) for t, s in silent.items() if macs[t]]:
                for target in _ask(port, asked):
                    found[target] = Neighbour(macs[target], found[target][1], True)
                    del silent[target]
            lost = [Probe(s, t, b"") for t, s in silent.items() if not found[t][1]]
            macs |= _ask(port, lost) if lost else {}
    return found | {t: Neighbour(macs[t], found[t][1], False) for t in silent}


def rival(device: str, source: bytes, address: bytes) -> bytes | None:
    """The MAC of another host that has an address of ours, if one answers."""
    with _opened(device, [address]) as port:
        return _ask(port, [Probe(source, address, b"", True)]).get(address)


@contextlib.contextmanager
def _opened(device: str, addresses: Collection[bytes]) -> Iterator[HealthSockets]:
    has_v6 = any(len(each) == 16 for each in addresses)
    listening = Listening(covering_ranges(addresses), False, has_v6)
    with contextlib.closing(HealthSockets(device, listening)) as port:
        yield port


def _ask(port: HealthSockets, probes: Sequence[Probe]) -> dict[bytes, bytes]:
    port.read()
    port.send(probes)
    targets, answers = {each.target for each in probes}, dict[bytes, bytes]()
    deadline = time.monotonic() + _WAIT_SECONDS
    while targets - answers.keys() and (left := deadline - time.monotonic()) > 0:
        select.select(port.sockets, [], [], left)
        answers |= {a: mac for a, mac in port.read().senders.items() if a in targets}
    return answers
