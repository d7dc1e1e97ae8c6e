"""Plans a node's health probes, round by round, and draws faults from what is heard."""

import collections
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial

from l3_route_agent.model import ip
from l3_route_agent.model.claims import Claims, Key
from l3_route_agent.model.faults import OPERATOR, TENANT, Cause, Fault
from l3_route_agent.model.health import Tracker
from l3_route_agent.model.roll_calls import ROUNDS_BETWEEN_CALLS, RollCalls
from l3_route_agent.model.upstreams import Upstream
from l3_route_agent.model.vms import Vms
from l3_route_agent.model.watches import Heard, Place, Probe, Watch, source_for

# For a rival whose frames we missed. Every host on the network hears each search.
ROUNDS_PER_ROUTINE_SEARCH = 6
# An address that is new to us is searched sooner, as after a restart.
_FIRST_SEARCHES_PER_ROUND, _MOST_UNSEARCHED = 3, 100_000

_NOTHING = Heard({}, [])
# By namespace. Each has the address that it is about, if only that one's user suffers.
Findings = dict[str, list[tuple[bytes | None, Fault]]]


class Surroundings:
    def __init__(self) -> None:
        self._now = 0
        self._watches: dict[Place, Watch] = {}
        self._upstreams: dict[tuple[str | None, bytes], Upstream] = {}
        self._vms = Vms()
        self._claims = Claims()
        self._roll_calls = RollCalls()
        self._unsearched = collections.deque[Key](maxlen=_MOST_UNSEARCHED)
        self._routine = collections.deque[Key]()
        # The probes that are out, each with what takes its answer.
        self._out: list[tuple[Key, Tracker, Callable[[int, bytes | None], None]]] = []

    def watch(self, place: Place, watch: Watch | None) -> None:
        """None ends it. What is known of an address that stays is kept."""
        old = self._watches.pop(place, None)
        if watch:
            self._watches[place] = watch
        before, after = _upstream_keys(old), _upstream_keys(watch)
        for key in before - after:
            self._upstreams[key].discard(place)
            if not self._upstreams[key]:
                del self._upstreams[key]
        for key in after - before:
            self._upstreams.setdefault(key, Upstream()).add(place)
        vms = watch.vms if watch else {}
        for address in old.vms.keys() - vms.keys() if old else ():
            self._vms.remove((place, address))
        for address in vms:
            self._vms.add((place, address))
        if watch and watch.is_outside:
            new = watch.own - old.own if old else watch.own
            self._unsearched.extend((place, each) for each in new)
        if old:
            self._claims.keep_only(place, watch.own if watch else ())

    def conclude(self, heard: Mapping[Place, Heard], unsent: Collection[Place]) -> None:
        """Takes what came since the last probes. ``unsent`` ports prove nothing."""
        self._now += 1
        out, self._out = self._out, []
        for (place, address), tracker, take in out:
            senders, _, is_partial, _ = heard.get(place, _NOTHING)
            if place in unsent or (is_partial and address not in senders):
                tracker.postpone(self._now)
            else:
                take(self._now, senders.get(address))
        self._vms.conclude(self._now)
        present = {
            p for p, each in heard.items() if each.has_roll_call or each.is_partial
        }
        absent = self._roll_calls.absent(present, unsent)
        for upstream in self._upstreams.values() if present or absent else ():
            upstream.hear_roll(present, absent)
        for place, (senders, asked, *_) in heard.items():
            if (senders or asked) and (watch := self._watches.get(place)):
                # With local proxy ARP, an upstream answers for every address.
                proxies = {self._upstreams[key].mac for key in _upstream_keys(watch)}
                for address in watch.own.intersection(senders):
                    if senders[address] not in proxies:
                        self._claims.hear((place, address), senders[address], self._now)
                for address in watch.own.intersection(asked):
                    self._claims.search((place, address))

    def next_probes(self) -> dict[Place, list[Probe]]:
        probes: dict[Place, list[Probe]] = {}
        for (place, target), mac, seeks_rival in self._due():
            if source := source_for(self._watches[place].port, target):
                probe = Probe(source, target, mac, seeks_rival)
                probes.setdefault(place, []).append(probe)
        if self._now % ROUNDS_BETWEEN_CALLS == 0:
            for place, own in self._roll_callers():
                probes.setdefault(place, []).append(Probe(own, own, b"", True, True))
        return probes

    def _roll_callers(self) -> Iterator[tuple[Place, bytes]]:
        """Each with its IPv4 address."""
        networks: dict[str | None, set[Place]] = {}
        for (network, _), upstream in self._upstreams.items():
            networks.setdefault(network, set()).update(upstream.ports)
        addresses = {
            place: address
            for ports in networks.values()
            for place in ports
            for address, _ in self._watches[place].port.fixed_ips
            if ip.version(address) == 4
        }
        return (
            (p, addresses[p]) for p in self._roll_calls.callers(networks, addresses)
        )

    def findings(self, is_overlay: Callable[[str], bool]) -> Findings:
        """An external network that is an overlay is one that a tenant may have made."""
        found: Findings = {}
        for place, address, fault in self._faults():
            if is_overlay(place[1]):
                fault = fault._replace(owner=TENANT)
            found.setdefault(place[0], []).append((address, fault))
        return found

    def _due(self) -> Iterator[tuple[Key, bytes, bool]]:
        now = self._now
        for (_, address), upstream in self._upstreams.items():
            for place, tracker in upstream.due(now):
                take = partial(upstream.conclude, place, tracker)
                self._out.append(((place, address), tracker, take))
                yield (place, address), tracker.destination, False
        for key, tracker in self._vms.due(now):
            self._out.append((key, tracker, tracker.conclude))
            yield key, self._watches[key[0]].vms[key[1]] or tracker.destination, False
        for _ in range(_FIRST_SEARCHES_PER_ROUND):
            self._search_next(self._unsearched)
        if now % ROUNDS_PER_ROUTINE_SEARCH == 0:
            if not self._routine:
                outside = ((p, w) for p, w in self._watches.items() if w.is_outside)
                self._routine.extend((p, each) for p, w in outside for each in w.own)
            self._search_next(self._routine)
        yield from ((key, mac, True) for key, mac in self._claims.due(now))

    def _search_next(self, waiting: collections.deque[Key]) -> None:
        while waiting:
            place, address = key = waiting.popleft()
            if place in self._watches and address in self._watches[place].own:
                self._claims.search(key)
                return

    def _faults(self) -> Iterator[tuple[Place, bytes | None, Fault]]:
        for (_, address), upstream in self._upstreams.items():
            is_silent, places = upstream.unanswered()
            for place in places:
                what = f"answers other routers, but not on {place[1]}"
                reason = f"the upstream {ip.show(address)} " + (
                    unanswered(address) if is_silent else what
                )
                yield place, None, Fault(Cause.UPSTREAM_SILENT, OPERATOR, reason)
        for (place, address), mac in self._claims.believed().items():
            owner = OPERATOR if self._watches[place].is_outside else TENANT
            fault = Fault(Cause.ADDRESS_CLAIMED, owner, claimed(address, mac))
            yield place, address, fault
        for place, address in self._vms.silent:
            reason = f"the VM at {ip.show(address)} {unanswered(address)}"
            yield place, None, Fault(Cause.VM_SILENT, TENANT, reason)


def unanswered(address: bytes) -> str:
    return f"does not answer {'ARP' if len(address) == 4 else 'ND'}"


def claimed(address: bytes, mac: bytes) -> str:
    rival = mac.hex(":") or "another host"
    return f"{rival} also answers for {ip.show(address)}"


def _upstream_keys(watch: Watch | None) -> set[tuple[str | None, bytes]]:
    return {(watch.port.network_id, a) for a in watch.upstreams} if watch else set()
