"""The part of a trace that is about other hosts: the next one, and rivals."""

from collections.abc import Sequence

from l3_route_agent.diagnosis.steps import Dropped, Kernel, Trace
from l3_route_agent.model import ip, routes, surroundings, watches
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.kernel import Leg, Neighbour


class Links:
    def __init__(self, desired: Desired, kernel: Kernel) -> None:
        self._desired = desired
        self._kernel = kernel
        self._ports = {port.device: port for port in desired.router.ports}
        found = routes.upstream_legs(desired.router, desired.settings).values()
        self._upstreams = {leg.nexthop for legs in found for leg in legs}

    def word(self, legs: Sequence[Leg], destination: bytes) -> str:
        described = [
            self._name(leg.device, leg.nexthop or destination)
            + ", on-link" * (not leg.nexthop)
            for leg in legs
        ]
        return described[0] if len(legs) == 1 else "one of: " + "; or ".join(described)

    def check_unclaimed(self, device: str, address: bytes) -> None:
        """For a packet from outside, to an address of the router's."""
        watch = watches.watches_of(self._desired, [device]).get(
            (self._desired.namespace, device)
        )
        if not (watch and watch.is_outside and address in watch.own):
            return
        source = watches.source_for(watch.port, address)
        mac = self._kernel.rival(device, source, address) if source else None
        if mac is not None:
            upstreams = self._kernel.neighbours(device, dict.fromkeys(watch.upstreams))
            if all(each.mac != mac for each in upstreams.values()):
                raise Dropped(surroundings.claimed(address, mac))

    def check_next(self, legs: Sequence[Leg], destination: bytes, trace: Trace) -> None:
        found: dict[tuple[str, bytes], Neighbour] = {}
        for device in dict.fromkeys(
            leg.device for leg in legs if leg.device in self._ports
        ):
            targets = (
                leg.nexthop or destination for leg in legs if leg.device == device
            )
            sources = {each: self._source(device, each) for each in targets}
            asked = self._kernel.neighbours(device, sources)
            found |= {(device, address): each for address, each in asked.items()}
        silent = [key for key, each in found.items() if each.answers is False]
        if silent and len(silent) == len(found):
            raise Dropped("; ".join(self._word_silence(*key) for key in silent))
        for key, (mac, _, answers) in found.items():
            if answers is False:
                trace.doubt("neighbour", self._word_silence(*key))
            elif mac:
                state = "answers at" if answers else "is not asked; Neutron has it at"
                trace.note("neighbour", f"{ip.show(key[1])} {state} {mac.hex(':')}")
            else:
                trace.doubt("neighbour", f"Neutron has no port with {ip.show(key[1])}")

    def _source(self, device: str, target: bytes) -> bytes | None:
        """A VM on another host would answer the distributed router there."""
        desired = self._desired
        is_everywhere = desired.distributed and not desired.is_shared
        if is_everywhere and target not in watches.served_addresses(desired):
            return None
        return watches.source_for(self._ports[device], target)

    def _word_silence(self, device: str, address: bytes) -> str:
        what = "the upstream " * (address in self._upstreams) + self._name(
            device, address
        )
        return f"{what} {surroundings.unanswered(address)} on {device}"

    def _name(self, device: str, address: bytes) -> str:
        port = self._ports.get(device)
        is_asked = port and address not in self._upstreams
        what = (
            self._kernel.describe(port.network_id, address) if port and is_asked else ""
        )
        return ip.show(address) + f" ({what})" * bool(what)
