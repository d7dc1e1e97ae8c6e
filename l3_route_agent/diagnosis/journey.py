"""Follows a packet through each of a router's namespaces that it crosses here."""

from collections.abc import Sequence

from l3_route_agent.diagnosis.trace import Step, Trace, Tracer
from l3_route_agent.model import ip, names
from l3_route_agent.model.kernel import Leg, Packet

# Out by the fip namespace and in again is the longest way; more is a loop.
_MOST_CROSSINGS = 6


def follow(tracers: Sequence[Tracer], packet: Packet) -> Trace:
    """The qrouter namespace's tracer comes first."""
    tracer, ingress = _entrance(tracers, packet)
    if not tracer.desired.distributed and len(tracers) == 1:
        return tracer.trace(packet)
    steps: list[Step] = []
    uncertain = False
    for _ in range(_MOST_CROSSINGS):
        trace = tracer.trace(packet, ingress)
        steps += Step("namespace", tracer.desired.namespace), *trace.steps
        uncertain |= trace.uncertain
        if not (trace.packet and trace.leg and (onward := _onward(tracers, trace.leg))):
            break
        (tracer, ingress), packet = onward, trace.packet
    if trace.leg and _is_snat_redirect(tracer, trace.leg):
        steps.append(Step("onward", "in the snat namespace; trace on its node"))
    trace.steps, trace.uncertain = steps, uncertain
    return trace


def _entrance(tracers: Sequence[Tracer], packet: Packet) -> tuple[Tracer, str | None]:
    local, *others = tracers
    inside = ip.PrefixTable(
        (prefix, True) for prefix in local.desired.selection.routes if prefix.length
    )
    if not inside.get(packet.source):
        for tracer in sorted(others, key=lambda each: not each.desired.is_shared):
            desired, gateway = tracer.desired, tracer.desired.router.gateway
            routed = ip.PrefixTable(
                (route.prefix, True) for route in desired.policy.routes
            )
            if gateway and (not desired.is_shared or routed.get(packet.destination)):
                return tracer, gateway.device
    return local, None


def _onward(tracers: Sequence[Tracer], leg: Leg) -> tuple[Tracer, str] | None:
    for tracer in tracers:
        if (
            names.is_pair_end(leg.device)
            and names.veth_peer(leg.device) in tracer.desired.devices
        ):
            return tracer, names.veth_peer(leg.device)
        for port in () if tracer.desired.standby else tracer.desired.router.interfaces:
            if any(fixed.address == leg.nexthop for fixed in port.fixed_ips):
                return tracer, port.device
    return None


def _is_snat_redirect(tracer: Tracer, leg: Leg) -> bool:
    routes = tracer.desired.policy.routes
    return leg.device.startswith(names.INTERNAL_PREFIX) and any(
        leg in r.legs for r in routes
    )
