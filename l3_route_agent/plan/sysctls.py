"""Which sysctls to write."""

from collections.abc import Mapping

from l3_route_agent.model.kernel import Observed


def plan_sysctls(wanted: Mapping[str, int], observed: Observed) -> dict[str, int]:
    """A sysctl that does not exist is skipped: its device is away, or lacks IPv6."""
    return {
        name: value
        for name, value in wanted.items()
        if observed.sysctls.get(name, value) != value
    }
