"""What the agent would write now, for a process that has only the router's record."""

from collections.abc import Mapping
from typing import Any

from l3_route_agent.model import ip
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
    health: Mapping[Leg, Health],
    verified_iptables: bytes,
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
        "health": sorted((g.device, ip.show(g.nexthop), h) for g, h in health.items()),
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
        Leg(device, ip.parse_address(gateway)): Health(state)
        for device, gateway, state in saved.get("health", ())
    }
    conditions = Conditions(
        rows,
        lambda leg: health.get(leg, Health.UNKNOWN),
        now=0,
        # Equal groups merge in the first pass that finds them idle. That is no fault.
        merge_groups=False,
        verified_iptables=bytes.fromhex(saved.get("iptables", "")),
    )
    memory, progress, steps = _restore(saved), Progress(), list[Step]()
    while True:
        found = plan(desired, observed, memory, conditions, progress)
        steps += found.steps
        if isinstance(found.then, Ending):
            return [*steps, *found.then.follow_up], found.then.result
        memory, progress = found.memory, found.after_stage(found.then)


def _restore(saved: Mapping[str, Any]) -> Memory:
    if not saved:
        return Memory()
    return Memory(
        hash_policy=saved["hash_policy"],
        classic=frozenset(map(ip.parse_prefix, saved["classic"])),
        served={(i, ip.parse_prefix(prefix)) for i, prefix in saved["served"]},
        settles_at=dict.fromkeys(saved["settling"], 1),
    )
