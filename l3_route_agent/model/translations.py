"""Who had a public address and port, and when: the content of the NAT log."""

import datetime
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from l3_route_agent.model import ip
from l3_route_agent.model.forwards import PROTOCOL_NAMES
from l3_route_agent.model.payload import project_of

_LINK_LOCAL = b"\xa9\xfe"
SEPARATOR = ";"


class End(NamedTuple):
    address: bytes
    # For ICMP, the id.
    port: int


class Tracked(NamedTuple):
    """A connection, with its ends as the caller and as the callee see them."""

    protocol: int
    source: End
    destination: End
    new_source: End
    new_destination: End
    # Seconds since 1970. 0 if the kernel does not know, or it has not ended.
    began: int
    ended: int


class Translation(NamedTuple):
    protocol: str
    public: str
    fixed: str
    remote: str
    direction: str
    began: int
    ended: int

    @classmethod
    def parse(cls, text: str) -> "Translation":
        protocol, public, fixed, remote, direction, began, ended = text.split()
        return cls(protocol, public, fixed, remote, direction, int(began), int(ended))

    def __str__(self) -> str:
        return " ".join(map(str, self))

    @property
    def fixed_address(self) -> str:
        return self.fixed.partition(":")[0]

    def was_open(self, first: float, last: float) -> bool:
        """Its times are cut to whole seconds."""
        return self.began <= last and (not self.ended or first < self.ended + 1)


class Holder(NamedTuple):
    """A port that has had a fixed address from some time on."""

    since: int
    port_id: str
    name: str
    project_id: str


def show_end(end: End) -> str:
    return f"{ip.show(end.address)}:{end.port}"


def translations(tracked: Tracked) -> Iterator[Translation]:
    """Two for a hairpin, and none for the redirection to the metadata proxy."""
    number, source, destination, new_source, new_destination, began, ended = tracked
    protocol = PROTOCOL_NAMES.get(number) or str(number)
    if new_source.address != source.address:
        ends = map(show_end, (new_source, source, destination))
        yield Translation(
            protocol, next(ends), next(ends), next(ends), "out", began, ended
        )
    is_public = not destination.address.startswith(_LINK_LOCAL)
    if is_public and new_destination.address != destination.address:
        ends = map(show_end, (destination, new_destination, source))
        yield Translation(
            protocol, next(ends), next(ends), next(ends), "in", began, ended
        )


def _time_of(port: Mapping[str, Any], key: str) -> int:
    """0 for a port that is older than Neutron's timestamps."""
    if not port.get(key):
        return 0
    moment = datetime.datetime.fromisoformat(port[key])
    return int(moment.replace(tzinfo=datetime.UTC).timestamp())


def holder_of(
    port: Mapping[str, Any], earlier: Sequence[Holder], is_familiar: bool, now: int
) -> Holder:
    """Since its creation, or since its update if it cannot have had the address then.

    It cannot if it was known before, or if one of the earlier holders came after that.
    """
    since = _time_of(port, "created_at")
    if is_familiar or any(each.port_id and since <= each.since for each in earlier):
        since = _time_of(port, "updated_at") or now
    return Holder(since, port["id"], port.get("name") or "", project_of(port))


def holder_at(holders: Sequence[Holder], began: int) -> Holder | None:
    """The one port that had the address in that second, or None rather than a guess.

    The latest holder comes last. Times are cut to whole seconds, so one that took
    over in that very second may have come after the connection.
    """
    found = {}
    for each in reversed(holders):
        if each.port_id and each.since <= began:
            found[each.port_id] = each
        if each.since < began:
            break
    return found.popitem()[1] if len(found) == 1 else None
