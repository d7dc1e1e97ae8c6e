"""Follows a packet through each of a router's namespaces that it crosses here."""

from collections.abc import Sequence

from l3_route_agent.diagnosis.steps import Passage, Step, Trace
from l3_route_agent.diagnosis.trace import Tracer
from l3_route_agent.model import ip, names
from l3_route_agent.model.kernel import Leg, Packet

# Out by the fip namespace and in again is the longest way; more is a loop.
_MOST_CROSSINGS = 6


def follow(tracers: Sequence[Tracer], packet: Packet) -> Trace:
    """The request, and then its reply. The qrouter namespace's tracer comes first."""
    tracer, ingress = _entrance(tracers, packet)
    is_plain = not tracer.desired.distributed and len(tracers) == 1
    whole, passages = Trace(), list[tuple[Tracer, Passage]]()
    for _ in range(_MOST_CROSSINGS):
        trace = tracer.trace(packet, ingress)
        whole.steps += [Step("namespace", tracer.desired.namespace)] * (not is_plain)
        whole.steps += trace.steps
        whole.doubts += trace.doubts
        whole.dropped = trace.dropped
        whole.is_unsound |= trace.is_unsound
        if trace.passage is None:
            return whole
        passages.append((tracer, trace.passage))
        onward = None if is_plain or not trace.leg else _onward(tracers, trace.leg)
        if not (trace.packet and onward):
            break
        (tracer, ingress), packet = onward, trace.packet
    if trace.leg and _is_snat_redirect(tracer, trace.leg):
        whole.note("onward", "in the snat namespace; trace on its node")
    else:
        _follow_reply(tracers, passages, whole)
    return whole


def _follow_reply(
    tracers: Sequence[Tracer], passages: list[tuple[Tracer, Passage]], whole: Trace
) -> None:
    reply = Trace()
    with reply.until_dropped():
        while passages:
            tracer, passage = passages.pop()
            leg = tracer.trace_reply(passage, reply)
            onward = _onward(tracers, leg)
            # An snat namespace sends it straight to the VM.
            if not (onward and passages and onward[0] is passages[-1][0]):
                break
    whole.steps += (Step(f"reply {name}", result) for name, result in reply.steps)
    whole.doubts += (f"the reply: {each}" for each in reply.doubts)
    whole.dropped = reply.dropped and f"the reply: {reply.dropped}"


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
