"""Which sysctls to write."""

from collections.abc import Mapping

from l3_route_agent.model.desired import ALL_FORWARDING_SYSCTL
from l3_route_agent.model.kernel import Observed


def plan_sysctls(wanted: Mapping[str, int], observed: Observed) -> dict[str, int]:
    """A sysctl that does not exist is skipped: its device is away, or lacks IPv6."""
    changes = {
        name: value
        for name, value in wanted.items()
        if observed.sysctls.get(name, value) != value
    }
    if changes.get(ALL_FORWARDING_SYSCTL):
        # That turns it on for each device too, so the exceptions come after it.
        for name in observed.sysctls:
            if name.endswith("/forwarding") and wanted.get(name) == 0:
                changes.pop(name, None)
                changes[name] = 0
    return changes
