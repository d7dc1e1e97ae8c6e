"""What the agent would write now, for a process that has only the router's record."""

from collections.abc import Mapping
from typing import Any

from l3_route_agent.model import ip
from l3_route_agent.model.checks import HealthCheck, Target, target_of
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.health import Health
from l3_route_agent.model.kernel import BridgePort, Leg, Observed
from l3_route_agent.plan.memory import Memory
from l3_route_agent.plan.planner import plan
from l3_route_agent.plan.result import PassResult
from l3_route_agent.plan.rounds import Conditions, Ending, Progress
from l3_route_agent.plan.steps import Step


def save(
    desired: Desired,
    memory: Memory,
    health: Mapping[Target, Health],
    verified_iptables: bytes,
    macs: Mapping[Leg, bytes],
) -> dict[str, Any]:
    """As JSON, all that decides a write. Empty until the routes have been planned."""
    if memory.classic is None:
        return {}
    waiting = desired.selection.waiting
    served = (memory.served or ()) if waiting else ()
    return {
        "hash_policy": memory.hash_policy,
        "classic": sorted(map(str, memory.classic)),
        "served": sorted((i, str(prefix)) for i, prefix in served if prefix in waiting),
        "settling": sorted(memory.settles_at),
        "health": sorted(
            (each.device, ip.show(each.nexthop), state, *_saved_check(each))
            for each, state in health.items()
        ),
        "macs": sorted(
            (g.device, ip.show(g.nexthop), m.hex()) for g, m in macs.items()
        ),
        "iptables": verified_iptables.hex(),
    }


def preview(
    desired: Desired,
    observed: Observed | None,
    rows: Mapping[str, BridgePort],
    saved: Mapping[str, Any],
) -> tuple[list[Step], PassResult]:
    """The steps of all rounds of a repair, each planned for the kernel as it is.

    With nothing ``saved``, they are a newly started agent's.
    """
    health = {
        _target(device, nexthop, *check): Health(state)
        for device, nexthop, state, *check in saved.get("health", ())
    }
    conditions = Conditions(
        rows,
        lambda leg: health.get(leg, Health.UNKNOWN),
        now=0,
        # Equal groups merge in the first pass that finds them idle. That is no fault.
        merge_groups=False,
        verified_iptables=bytes.fromhex(saved.get("iptables", "")),
        macs={
            Leg(device, ip.parse_address(nexthop)): bytes.fromhex(mac)
            for device, nexthop, mac in saved.get("macs", ())
        },
    )
    memory, progress, steps = _restore(saved), Progress(), list[Step]()
    while True:
        found = plan(desired, observed, memory, conditions, progress)
        steps += found.steps
        if isinstance(found.then, Ending):
            return [*steps, *found.then.follow_up], found.then.result
        memory, progress = found.memory, found.after_stage(found.then)


def _saved_check(target: Target) -> tuple[int | str, ...]:
    if isinstance(target, Leg):
        return ()
    return target.protocol, target.port, ip.show(target.address)


def _target(
    device: str, nexthop: str, protocol: int = 0, port: int = 0, address: str = ""
) -> Target:
    check = HealthCheck(protocol, port, ip.parse_address(address or nexthop))
    return target_of(Leg(device, ip.parse_address(nexthop)), check)


def _restore(saved: Mapping[str, Any]) -> Memory:
    if not saved:
        return Memory()
    return Memory(
        hash_policy=saved["hash_policy"],
        classic=frozenset(map(ip.parse_prefix, saved["classic"])),
        served={(i, ip.parse_prefix(prefix)) for i, prefix in saved["served"]},
        settles_at=dict.fromkeys(saved["settling"], 1),
    )
